"""The ledger, derived from the steps and the few records that edit it."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from msgspec import Struct

from snapguard._model.entries import BUCKETS, Bucket, Entry, NewEntry
from snapguard._model.records import Lapped, Marked
from snapguard._model.step_state import StepState

_CODES = {bucket: code for code, bucket in enumerate(BUCKETS)}
_IN_FLIGHT = len(BUCKETS)


class TargetState(Struct, eq=False, gc=False):
    """Where one target stands. The last five fields are derived from the others."""

    given: NewEntry
    index: int
    created_at: float
    updated_at: float
    idle_since: int  # the lap from which it has been left alone
    max_attempts: int  # the limit when it was last tried: raising it frees nothing by surprise
    steps: Sequence[StepState] = ()
    counted_from: int = -1  # how many steps were forgiven by an unblock; -1 if there was none
    closed: bool = False
    is_set_aside: bool = False
    given_reason: str | None = None
    bucket: Bucket = "open"
    position: int = 0
    attempts: int = 0
    last_error: str | None = None
    reason: str | None = None

    @property
    def target(self) -> str:
        return self.given.target

    def entry(self) -> Entry:
        return Entry(
            self.target,
            self.bucket,
            self.position,
            None if self.bucket == "passed" else self.position + 1,
            self.given.length,
            self.attempts,
            self.last_error,
            self.reason,
            datetime.fromtimestamp(self.created_at, UTC),
            datetime.fromtimestamp(self.updated_at, UTC),
        )

    def derive(self) -> None:
        given = self.given
        self.position, self.attempts, self.last_error = given.position, 0, None
        failures: list[StepState] = []
        if self.steps:
            reached = (s.began.position or 0 for s in self.steps if s.status == "done")
            self.position = max(given.position, max(reached, default=0))
            failures = [
                step
                for step in self.steps[max(self.counted_from, 0) :]
                if step.failed and step.began.position == self.position + 1
            ]
        as_given = self.position == given.position and self.counted_from < 0
        if as_given:
            self.attempts, self.last_error = given.attempts, given.last_error
        if failures:
            self.attempts += len(failures)
            self.last_error = failures[-1].error
        stopping = [step for step in self.steps if step.stopped_a_call and step.status == "dirty"]

        self.reason = self.given_reason
        if self.closed or self.position >= given.length:
            self.bucket = "passed"
        elif self.is_set_aside:
            self.bucket = "blocked"
        elif stopping:
            self.bucket, self.reason = "blocked", f"step {stopping[0].number} is dirty"
        elif failures and self.attempts >= self.max_attempts:
            self.bucket = "blocked"
            self.reason = f"failed {self.attempts} time" + "s" * (self.attempts != 1)
        elif self.attempts or (as_given and given.bucket == "tried"):
            self.bucket = "tried"
        else:
            self.bucket = "tried" if any(s.status == "dirty" for s in self.steps) else "open"


class LedgerState:
    """A run's targets by name. Iterating gives the names, in the order added."""

    def __init__(self) -> None:
        self._targets: dict[str, TargetState] = {}
        self.counts: dict[Bucket, int] = dict.fromkeys(BUCKETS, 0)
        self.max_attempts = 3
        self.laps = 0
        self._in_order: list[TargetState] = []
        # One byte a target, so that finding the next pending ones is a memory scan.
        self._codes = bytearray()

    def __len__(self) -> int:
        return len(self._targets)

    def __iter__(self) -> Iterator[str]:
        return iter(self._targets)

    def __contains__(self, target: object) -> bool:
        return target in self._targets

    def __getitem__(self, target: str) -> TargetState:
        return self._targets[target]

    def _with_code(self, code: int) -> Iterator[TargetState]:
        index = -1
        while (index := self._codes.find(code, index + 1)) >= 0:
            yield self._in_order[index]

    def in_bucket(self, bucket: Bucket | None) -> Iterator[TargetState]:
        if bucket == "blocked" or bucket == "passed":
            return self._with_code(_CODES[bucket])
        return (state for state in self._in_order if bucket is None or state.bucket == bucket)

    def pending(self) -> Iterator[TargetState]:
        yield from self._with_code(_CODES["open"])
        yield from self._with_code(_CODES["tried"])

    def stale(self, laps: int) -> list[str]:
        """The pending targets that the end of this lap leaves untouched for `laps` laps."""
        return [s.target for s in self.pending() if self.laps + 1 - s.idle_since >= laps]

    def add(self, entries: list[NewEntry], at: float) -> None:
        for given in entries:
            state = TargetState(given, len(self._codes), at, at, self.laps, self.max_attempts)
            state.closed = given.bucket == "passed" and given.position < given.length
            state.is_set_aside = given.bucket == "blocked"
            state.given_reason = given.reason
            state.derive()
            self._targets[given.target] = state
            self._in_order.append(state)
            self._codes.append(_CODES[state.bucket])
            self.counts[state.bucket] += 1

    def mark(self, record: Marked, at: float) -> None:
        state = self._targets[record.target]
        state.given_reason = record.reason
        state.is_set_aside = record.action == "block"
        if record.action == "close":
            state.closed = True
        elif record.action == "unblock":
            state.counted_from = len(state.steps) - sum(s.status == "running" for s in state.steps)
            state.idle_since = self.laps
            for step in state.steps:
                step.stopped_a_call = False
        self._update(state, at)

    def lap(self, record: Lapped, at: float) -> None:
        self.laps += 1
        for target in record.blocked:
            self.mark(Marked(target, "block", record.reason), at)

    def follow(self, step: StepState, at: float, *, is_new: bool = False) -> None:
        """Bring a step's target up to date."""
        state = self._targets.get(step.began.target or "")
        if state is not None:
            if is_new:
                state.steps = [*state.steps, step]
                state.max_attempts = self.max_attempts
            state.idle_since = self.laps + 1
            self._update(state, at)

    def _update(self, state: TargetState, at: float) -> None:
        self.counts[state.bucket] -= 1
        state.derive()
        state.updated_at = at
        self.counts[state.bucket] += 1
        busy = state.bucket in ("open", "tried") and any(step.in_flight for step in state.steps)
        self._codes[state.index] = _IN_FLIGHT if busy else _CODES[state.bucket]
