"""The ledger as users read and edit it."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, Literal

from msgspec.structs import replace

from snapguard._engine import refusals
from snapguard._journal.jobs import Draft
from snapguard._journal.journal import Journal
from snapguard._model import records as r
from snapguard._model.entries import BUCKETS, MOST_TARGETS_AT_ONCE, Bucket, Entry, NewEntry
from snapguard._model.errors import LimitExceeded, UsageError
from snapguard._model.ledger import TargetState
from snapguard._model.state import RunState
from snapguard._tools.call import target_text, whole_number
from snapguard._values import hints
from snapguard._values.show import quoted

Target = str | int
_LONGEST_REASON = 500


class LedgerView:
    """Reads where each target stands. Every read is fresh."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    def _known(self, state: RunState, target: str) -> TargetState:
        if target not in state.ledger:
            raise refusals.unknown_target(self._journal, target)
        return state.ledger[target]

    def __getitem__(self, target: Target) -> Entry:
        """A target's entry. Raises `UnknownTarget` if it was never added."""
        text = target_text(target)
        return self._journal.read(lambda state: self._known(state, text).entry())

    def __contains__(self, target: object) -> bool:
        text = str(target) if type(target) is int else target
        return self._journal.read(lambda state: text in state.ledger)

    def __iter__(self) -> Iterator[Entry]:
        return iter(self.entries())

    def __len__(self) -> int:
        return self._journal.read(lambda state: len(state.ledger))

    def counts(self) -> dict[Bucket, int]:
        """How many targets are open, tried, passed and blocked."""
        return self._journal.read(lambda state: dict(state.ledger.counts))

    def entries(self, bucket: Bucket | None = None) -> list[Entry]:
        """The entries, or one bucket's, in the order added. An unknown bucket is a `UsageError`."""
        if bucket is not None and bucket not in BUCKETS:
            raise UsageError(f"There is no bucket {bucket!r}. There are {', '.join(BUCKETS)}.")
        return self._journal.read(lambda state: [t.entry() for t in state.ledger.in_bucket(bucket)])

    def pending(self, limit: int | None = None) -> list[Entry]:
        """The open entries, then the tried, in the order added, without those in flight."""
        most = None if limit is None else whole_number(limit, "limit", 0)
        return self._journal.read(
            lambda state: [t.entry() for t in itertools.islice(state.ledger.pending(), most)]
        )


class Ledger(LedgerView):
    """Where each of a run's targets stands. A tool with `target=` advances them.

    A wrong argument raises `UsageError`, and a target that was never added `UnknownTarget`.

    >>> patch = snapguard.guard(lambda host: None, name="patch", target="host")
    >>> with snapguard.run("wave") as run:
    ...     added = run.ledger.add(["web-01", "web-02"])
    ...     patch("web-01")
    ...     run.ledger["web-01"].bucket, [entry.target for entry in run.ledger.pending()]
    ('passed', ['web-02'])
    """

    def add(
        self,
        targets: Iterable[Target] | Target,
        length: int = 1,
        reached: Mapping[Any, int] | None = None,
    ) -> int:
        """Add the targets that are new, and return how many were.

        `length` is the number of positions in each one's sequence. `reached` maps targets to the
        positions that are already behind them. Raises `LimitExceeded` for over a million at once.
        """
        length = whole_number(length, "length", 1)
        # Bytes would be taken for a list of integers.
        is_one = isinstance(targets, (str, bytes, bytearray))
        given = targets if isinstance(targets, Iterable) and not is_one else [targets]
        names = [target_text(t) for t in itertools.islice(given, MOST_TARGETS_AT_ONCE + 1)]
        behind = {target_text(target): position for target, position in (reached or {}).items()}
        if strangers := behind.keys() - set(names):
            raise UsageError(f"reached names {quoted(min(strangers))}, which is not in targets.")
        entries = [
            NewEntry(name, length, whole_number(behind[name], "A reached position", 0))
            if name in behind
            else NewEntry(name, length)
            for name in names
        ]
        return len(add_entries(self._journal, entries))

    def block(self, target: Target, reason: str) -> None:
        """Keep a target out of `pending`, and refuse its calls. A passed one is a `UsageError`."""
        self._mark(target, "block", reason)

    def unblock(self, target: Target) -> None:
        """Free a target and reset its attempts."""
        self._mark(target, "unblock", None)

    def close(self, target: Target, reason: str) -> None:
        """Pass a target early: no more of its sequence is wanted."""
        self._mark(target, "close", reason)

    def _mark(
        self, target: Target, action: Literal["block", "unblock", "close"], reason: str | None
    ) -> None:
        record = r.Marked(target_text(target), action, _clean(reason, self._journal.secrets))

        def build(draft: Draft) -> None:
            if self._known(draft.state, record.target).bucket != "passed":
                draft.add(record)
            elif action == "block":
                raise UsageError(f"{quoted(record.target)} has passed, so it cannot be blocked.")

        self._journal.transact(build)

    def lap(self, stale_after: int = 3) -> list[Entry]:
        """End one pass of a loop. Blocks and returns what was left untouched for that many."""
        laps = whole_number(stale_after, "stale_after", 1)

        def build(draft: Draft) -> list[str]:
            stale = draft.state.ledger.stale(laps)
            draft.add(r.Lapped(stale, f"untouched for {laps} lap{'s' * (laps != 1)}"))
            return stale

        blocked = self._journal.transact(build)
        return self._journal.read(lambda state: [state.ledger[t].entry() for t in blocked])


def _clean(text: object, secrets: Collection[str] = ()) -> str | None:
    return None if text is None else hints.clean(str(text), secrets, most=_LONGEST_REASON)


def checked_entries(entries: list[NewEntry]) -> dict[str, NewEntry]:
    """By target, the first of any repeats."""
    if len(entries) > MOST_TARGETS_AT_ONCE:
        raise LimitExceeded(f"At most {MOST_TARGETS_AT_ONCE:,} targets can be added at once.")
    checked: dict[str, NewEntry] = {}
    for entry in entries:
        if entry.position > entry.length:
            raise UsageError(
                f"{quoted(entry.target)} cannot be at position {entry.position} of a sequence "
                f"of length {entry.length}. Nothing was added."
            )
        if entry.last_error or entry.reason:
            entry = replace(entry, last_error=_clean(entry.last_error), reason=_clean(entry.reason))
        checked.setdefault(target_text(entry.target), entry)
    return checked


def add_entries(journal: Journal, entries: list[NewEntry]) -> list[NewEntry]:
    """Add the new ones in one record, and return them."""
    checked = checked_entries(entries)

    def build(draft: Draft) -> list[NewEntry]:
        known = draft.state.ledger
        new = [entry for target, entry in checked.items() if target not in known]
        if new:
            draft.add(r.Added(new))
        return new

    return journal.transact(build)
