"""Comparing a run's index with the fold of all its records."""

from msgspec.msgpack import decode, encode

from snapguard._admin.audit import Audit
from snapguard._journal.follower import Follower
from snapguard._journal.index import Root
from snapguard._journal.seal import Unsealable
from snapguard._model.tables import Contents


class IndexCheck:
    """Reads a whole index at once, before a live run can move on from it."""

    def __init__(self, journal: Follower) -> None:
        self._journal = journal
        self._root: Root | None = None
        self._fault: str | None = None
        if (pages := journal.pages) is not None:
            self._sealed_root = pages.store.read(0)
            try:
                self._root = pages.root_in(self._sealed_root)
                self._contents = pages.contents(self._root or Root())
            except Unsealable as error:
                self._root = None
                if pages.store.read(0) == self._sealed_root:
                    self._fault = str(error)

    def compare(self, audit: Audit) -> None:
        """Call it after each record. An index of another history is never used, and is no fault."""
        if self._root is not None and audit.tip == self._root.tip:
            folded = _plain(encode(audit.state), audit.state.changes())
            if folded != _plain(self._root.state, self._contents):
                self._fault = f"it differs from records 1 to {audit.tip.seq}"

    def verdict(self) -> str | None:
        """What is wrong with the index of a run whose records are whole. It is then removed."""
        journal = self._journal
        if self._fault is None or journal.pages is None:
            return None
        is_gone = journal.pages.discard(self._sealed_root)
        then = "It was removed, and" if is_gone else "Once a role that can write has checked it,"
        return (
            f"The index of run {journal.run_id!r} in {journal.where} is damaged: {self._fault}. "
            f"Its records are whole. {then} the next process to open the run makes a new one."
        )


def _plain(fields: bytes, tables: Contents) -> object:
    """Decoded, because a writer may have had 5 where a reader has 5.0."""
    chunks = {key: decode(chunk) for key, chunk in tables.chunks.items()}
    return decode(fields), chunks, tables.values
