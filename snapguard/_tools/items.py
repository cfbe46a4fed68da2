"""A guarded generator's items, frozen one by one before its reader or its body can change them."""

from typing import Any

import msgspec

from snapguard._journal.settings import Settings
from snapguard._tools import clients
from snapguard._tools.options import Options
from snapguard._values import tree
from snapguard._values.encode import TooBig, Unstorable, dump

_LIST_HEADER = 5  # bytes, at most


class Items:
    """Collects a stream's result. Past the result limit it holds only what callbacks will need."""

    def __init__(self, options: Options, limits: Settings) -> None:
        self.live: list[Any] = []
        self.has_any = False
        self.returned: Any = None
        self.failure: Any = None  # the first item that "auto" takes for one
        self._limits = limits
        self._is_needed = any((options.verify, callable(options.outcome), options.compensation))
        self._is_read = options.outcome == "auto"
        self._stored: list[msgspec.Raw] = []
        self._size = _LIST_HEADER
        self._loss: Exception | None = None

    def add(self, item: Any) -> None:
        self.has_any = True
        if self._is_read and (reading := clients.of_result(item)) and reading.shows != "success":
            self.failure, self._is_read = item, False
        if self._loss is None or self._is_needed:
            self.live.append(item)
        if self._loss is None:
            limits = self._limits
            try:
                stored = dump(item, limits.nesting_limit - 1, limits.result_limit)
                self._size += len(stored)
                if self._size > limits.result_limit:
                    raise TooBig(f"items past the limit of {limits.result_limit:,} bytes")
            except Exception as error:
                self._lose(error)
            else:
                self._stored.append(msgspec.Raw(stored))

    def note_input(self) -> None:
        """The same call could be given other input, and then its items would be wrong."""
        self._lose(Unstorable("answers to what its reader sent or threw into it"))

    def _lose(self, why: Exception) -> None:
        self._loss = self._loss or why
        self._stored.clear()
        if not self._is_needed:
            self.live.clear()

    def dump(self) -> bytes:
        """The stored form of the list. Raises what kept an item out of it."""
        if self._loss is not None:
            raise self._loss
        return tree.pack(self._stored)
