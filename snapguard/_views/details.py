"""The intents and outcomes of many steps, fetched in a few reads of the store."""

from collections.abc import Iterable, Iterator

from snapguard._journal.journal import Journal
from snapguard._journal.stored import StoredStep
from snapguard._model import records as r
from snapguard._model.step_state import StepState
from snapguard._stores.protocol import Row

_LONGEST_READ, _WIDEST_GAP = 128, 4  # in records
_LARGEST_KEPT = 16 * 1024


def fetch(journal: Journal, steps: Iterable[StepState]) -> dict[int, Row]:
    """By seq, the small rows that these steps' lines need. Call it while the state holds still."""
    wanted = {seq for step in steps for seq in (step.intent_record, step.result_record) if seq}
    return {
        row.seq: row
        for first, last in _stretches(sorted(wanted))
        for row in journal.log.rows(first, last)
        if row.seq in wanted and type(row.payload) is bytes and len(row.payload) <= _LARGEST_KEPT
    }


def _stretches(seqs: list[int]) -> Iterator[tuple[int, int]]:
    first = last = 0
    for seq in seqs:
        if first and (seq - last > _WIDEST_GAP or seq - first >= _LONGEST_READ):
            yield first, last
            first = 0
        first, last = first or seq, seq
    if first:
        yield first, last


class FetchedStep(StoredStep):
    """A step that asks the store only for what `rows` lacks, and for its intent only once."""

    def __init__(self, journal: Journal, state: StepState, rows: dict[int, Row]) -> None:
        super().__init__(journal, state)
        self._rows = rows
        seq = state.intent_record
        self._intent = journal.detail(seq, r.Intent, journal.payload(seq, rows.get(seq)))

    def intent(self) -> r.Intent:
        return self._intent

    def outcome(self, seq: int) -> r.Outcome:
        if seq not in self._rows:
            return super().outcome(seq)
        return self._chain.detail(seq, r.Outcome, self._chain.payload(seq, self._rows[seq]))
