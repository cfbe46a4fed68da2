"""A `with` block that a signal handler's exception cannot leave half entered or half left."""

import functools
import sys
import weakref
from collections.abc import Callable
from types import FrameType
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from snapguard._engine import streams
from snapguard._os import signals

T = TypeVar("T", covariant=True)
Leave = Callable[[BaseException | None], None]


class _WatchedExit:
    """Stands in for `__exit__`, so that a block is left even if its exit is interrupted.

    A handler can raise at the first bytecode of `__exit__`, where nothing shields it. So each
    `with` statement gets an exit of its own, and dropping that unused leaves the block.
    """

    def __get__(self, block: "Block[Any] | None", cls: "type[Block[Any]]") -> Any:
        if block is None:
            return cls._exit
        exit = functools.partial(block._exit)
        block._offered = weakref.ref(exit)
        return exit


class Block(Generic[T]):
    """A context manager that is safe from signals. A subclass says how to enter in `step_in`."""

    def __init__(self) -> None:
        self._offered: Callable[[], object] = lambda: None
        self._entered: list[tuple[Leave, object]] = []

    def step_in(self, generator: FrameType | None) -> tuple[T, Leave]:
        """What `as` gets, and how to leave. `generator` is the generator that holds the block."""
        raise NotImplementedError

    def __enter__(self) -> T:
        depth = len(self._entered)
        try:
            return signals.shielded(self._enter, sys._getframe(1))
        except BaseException as error:
            if len(self._entered) > depth:
                self._exit(None, error, None)
            raise

    def _enter(self, caller: FrameType) -> T:
        value, leave = self.step_in(streams.generator_around(caller))
        exit, self._offered = self._offered(), lambda: None
        watch = exit and weakref.ref(exit, lambda _: self._exit(None, KeyboardInterrupt(), None))
        self._entered.append((leave, watch))
        return value

    def _exit(self, kind: object, error: BaseException | None, traceback: object) -> None:
        signals.shielded(lambda: self._entered.pop()[0](error))

    if TYPE_CHECKING:

        def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None: ...

    else:
        __exit__ = _WatchedExit()
