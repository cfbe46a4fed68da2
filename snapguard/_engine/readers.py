"""The blocks that generators held open beside some code, and that the code may count on.

Such a block does not cover the generator's reader, although in 1.0 it did. These notes leak from a
generator just as the block then did, so they show which calls are doubtful. They never place one.
"""

import threading
from contextvars import ContextVar
from typing import NamedTuple

from snapguard._engine import streams
from snapguard._engine.streams import StreamBlock

_ABANDONED = 8  # blocks that are remembered after another context has closed them


class _Note(NamedTuple):
    block: StreamBlock
    under: StreamBlock | None  # the block that its reader was in
    run: object  # its reader's session, if any
    reader: tuple[int, int]

    @property
    def counts(self) -> bool:
        """A task or thread that was started beside a block may outlast it."""
        return self.block.is_open or self.reader != _this_reader()


notes: ContextVar[tuple[_Note, ...]] = ContextVar("snapguard notes", default=())


def _this_reader() -> tuple[int, int]:
    return threading.get_ident(), id(streams.running_task())


def note(block: StreamBlock, under: StreamBlock | None, run: object) -> None:
    earlier = notes.get()
    kept = (one for at, one in enumerate(earlier) if one.counts or at >= len(earlier) - _ABANDONED)
    notes.set((*kept, _Note(block, under, run, _this_reader())))


def forget(block: StreamBlock) -> None:
    rest = tuple(one for one in notes.get() if one.block is not block)
    if len(rest) < len(notes.get()):  # the collector closes a generator in anyone's context
        notes.set(rest)


def leaked() -> list[StreamBlock]:
    """All that reached this context, oldest first. One that was closed elsewhere stayed in 1.0."""
    return [one.block for one in notes.get() if one.block.value.session.is_open]


def being_read(run: object) -> list[StreamBlock]:
    """Those of the generators that this code reads, unless it has entered another run since."""
    found = [streams.current()]
    if (suspected := streams.suspected()) and suspected is not found[0]:
        return [suspected]
    for one in notes.get():
        is_read = any(one.under is block for block in found)
        if is_read and one.counts and run in (one.run, one.block.value.session):
            found.append(one.block)
    return list(filter(None, found[1:]))
