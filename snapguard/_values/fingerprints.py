"""A cheap way to see that a field of memory is unchanged."""

import mmap
import pickle
import sys
from typing import Any

import msgspec

from snapguard._values.encode import DEEPEST

_MOST_ROOM = 1 << 28
_OFTEN_EMPTY = frozenset({list, dict, type(None)})


class Fingerprinter(pickle.Pickler):
    """Spells built-in values in C, for one thread at a time. What it gives is only ever compared.

    It tells 1 from 1.0 and a list from a tuple, and refuses every other type. It writes to a buffer
    of fixed size, so a value that shares its parts costs no more than one that fills the buffer.
    marshal has no such bound: it spells each member of a set once more to sort them.
    """

    def __init__(self, size_limit: int) -> None:
        # A pickle is longer than the stored form. Pages that are never written take no memory.
        self._buffer = mmap.mmap(-1, min(4 * size_limit + 4096, _MOST_ROOM), mmap.MAP_PRIVATE)
        super().__init__(self._buffer, protocol=5)
        self.fast = True  # no memo, so equal values are spelled alike

    def reducer_override(self, value: Any) -> Any:
        raise TypeError("not a built-in value")

    def of(self, struct: msgspec.Struct) -> list[object]:
        """For each field, its fingerprint, or None where a change cannot be told."""
        names, buffer = struct.__struct_fields__, self._buffer
        if sys.getrecursionlimit() > DEEPEST:  # which is all that keeps pickle within the C stack
            return [None] * len(names)
        marks: list[object] = []
        for name in names:
            try:
                kind = type(value := getattr(struct, name))
                if kind is str:
                    marks.append(value)
                elif kind in _OFTEN_EMPTY and not value:
                    marks.append(kind)
                else:
                    buffer.seek(0)
                    self.dump(value)
                    marks.append((buffer[: buffer.tell()],))
            except Exception:  # too large, too deep or of another type: the encoder will say
                marks.append(None)
        return marks
