"""What goes wrong. A pair of numbers is a range of seconds, from which each episode draws."""

from dataclasses import dataclass

BOUND, TWO_HOURS = 120, 7200


@dataclass(frozen=True)
class Fault:
    label: str
    # What the first write gets: an HTTP status, "silence", or a "kill" of its sender.
    reply: int | str = 201
    commits: bool = True
    delay: tuple[float, float] = (0, 0)  # from that write's arrival to its commit
    lag: tuple[float, float] = (0, 0)  # from any commit until the search shows it
    # What every request gets, searches too, for the first seconds: a status, or "refused".
    outage: int | str | None = None
    is_batch: bool = False  # then `reply` comes once some of the recipients are committed
    is_redelivered: bool = False
    honours_keys: bool = False
    bound: float = BOUND  # what the recipe gives as `settle_after`


# Past the client's timeout and the bound together, so that no draw is within the bound.
_HOURS_LATE = (180, TWO_HOURS)

WITHIN_THE_BOUND = [
    Fault("No fault"),
    Fault("Timeout before the commit", "silence", commits=False),
    Fault("Timeout after the commit", "silence"),
    Fault("500 before the commit", 500, commits=False),
    Fault("500 after the commit", 500),
    Fault("Timeout, commit 90 s late", "silence", delay=(90, 90)),
    Fault("500, commit 110 to 120 s late", 500, delay=(110, BOUND)),
    Fault(
        "Timeout, commit up to 2 h late, bound 2 h", "silence", delay=_HOURS_LATE, bound=TWO_HOURS
    ),
    Fault("500 after the commit, search lags up to 120 s", 500, lag=(0, BOUND)),
    Fault("429", outage=429),
    Fault("503", outage=503),
    Fault("Refused connection", outage="refused"),
    Fault("SIGKILL before the commit", "kill", commits=False),
    Fault("SIGKILL after the commit", "kill"),
    Fault("SIGKILL, commit up to 120 s late", "kill", delay=(0, BOUND)),
    Fault("Delivered twice, keys honoured", is_redelivered=True, honours_keys=True),
    Fault("Delivered twice and 500, keys honoured", 500, is_redelivered=True, honours_keys=True),
]
BEYOND_IT = [
    Fault("Timeout, commit up to 2 h late, bound 120 s", "silence", delay=_HOURS_LATE),
    Fault("Delivered twice, keys ignored", is_redelivered=True),
]
BATCHES = [
    Fault("Half a batch, 500", 500, is_batch=True),
    Fault("Half a batch, SIGKILL", "kill", is_batch=True),
    Fault("Half a batch, 500, search lags up to 120 s", 500, lag=(0, BOUND), is_batch=True),
]
