"""Keeping what a signal handler raises out of the engine's own bookkeeping.

Python runs a handler in the main thread between any two bytecodes, so Ctrl-C or a soft time limit
could land between a lock and its release, or inside an `except Exception`. While the engine works
there, the program's handlers are set aside and their signals wait. The handlers are put back, and
run, before the program's own code or a long wait begins, and when the engine is done.
"""

import _signal  # type: ignore[import-not-found]  # `signal` makes an enum of each answer
import functools
import os
import sys
import threading
import types
from collections.abc import Awaitable, Callable, Coroutine, Generator
from itertools import compress
from typing import Any, TypeVar

from msgspec import Struct

from snapguard._os.clock import steady

T = TypeVar("T")
_SIGNALS = sorted(_signal.valid_signals())
_PATIENCE = 2  # seconds after which a second signal goes through a stalled engine

_main = threading.main_thread().ident
_is_shielded = False
_set_aside: dict[int, Callable[..., Any]] = {}
_waiting: dict[int, tuple[Callable[..., Any], float]] = {}


def shielded(work: Callable[..., T], *arguments: Any) -> T:
    """Do the engine's work, and only then let signal handlers run."""
    if _is_shielded or threading.get_ident() != _main:
        return work(*arguments)
    try:
        _raise_shield()
        return work(*arguments)
    finally:
        _lower_shield()


def exposed(work: Callable[..., T], *arguments: Any) -> T:
    """From shielded work, run the program's own code or a long wait with its handlers in place."""
    if not _is_shielded or threading.get_ident() != _main:
        return work(*arguments)
    try:
        _lower_shield()
        return work(*arguments)
    finally:
        try:
            _raise_shield()
        except BaseException:  # a handler that was still in place
            _raise_shield()
            raise


def deliver() -> None:
    """Run the handlers that are waiting, at a point where their exceptions do no harm."""
    if _waiting:
        exposed(bool)


async def ashielded(work: Coroutine[Any, Any, T]) -> T:
    """`shielded`, for each stretch of a coroutine between its waits."""
    is_needless = _is_shielded or threading.get_ident() != _main
    has_begun = getattr(work, "cr_suspended", False)  # `await` would refuse it
    result: T = await (work if is_needless and not has_begun else _step_through(work))
    return result


async def aexposed(start: Callable[[], Awaitable[T]]) -> T:
    """`exposed`, for something to await."""
    is_needless = not _is_shielded or threading.get_ident() != _main
    result: T = await (start() if is_needless else _hand_over(start))
    return result


def came_from_a_handler(error: BaseException) -> bool:
    """Whether a signal handler raised this, which is told by the arguments that handlers get."""
    import traceback  # slow to load in Python 3.14, and a hook seldom gets here

    for raised in filter(None, (error, error.__cause__)):
        caller = None
        for frame, _ in traceback.walk_tb(raised.__traceback__):
            names = frame.f_code.co_varnames[: frame.f_code.co_argcount + 1]
            given = [frame.f_locals.get(name) for name in names]
            given += [item for value in given if type(value) is tuple for item in value[:3]]
            if caller and any(v is caller for v in given) and int in map(type, given):
                return True
            caller = frame
    return False


class _HandOver(Struct, frozen=True):
    start: Callable[[], Awaitable[Any]]


@types.coroutine
def _hand_over(start: Callable[[], Awaitable[Any]]) -> Generator[Any, Any, Any]:
    return (yield _HandOver(start))


async def _awaited(start: Callable[[], Awaitable[T]]) -> T:
    return await start()


@types.coroutine
def _step_through(work: Any) -> Generator[Any, Any, Any]:
    resume, value = work.send, None
    try:
        while True:
            try:
                request = shielded(resume, value)
                if type(request) is _HandOver:
                    resume, value = work.send, (yield from _awaited(request.start))
                else:
                    resume, value = work.send, (yield request)
            except StopIteration as end:
                return end.value
            except BaseException as error:
                if work.cr_frame is None:
                    raise
                resume, value = work.throw, error
    finally:
        if work.cr_frame is not None:
            shielded(work.close)


def _raise_shield() -> None:
    global _is_shielded
    _is_shielded = True
    for number in compress(_SIGNALS, map(callable, map(_signal.getsignal, _SIGNALS))):
        if (handler := _signal.getsignal(number)) is not _postpone:
            _set_aside[number] = handler
            _swap(number, _postpone)


def _lower_shield() -> None:
    global _is_shielded
    _is_shielded = False
    try:
        for number, handler in _set_aside.items():
            if _signal.getsignal(number) is _postpone:
                _swap(number, handler)
    finally:
        if _waiting:
            _run_waiting()


def _run_waiting() -> None:
    number = next(iter(_waiting))
    try:
        _waiting.pop(number)[0](number, sys._getframe())
    finally:
        if _waiting:
            _run_waiting()


def _postpone(number: int, frame: types.FrameType | None) -> None:
    handler = _set_aside[number]
    if not _is_shielded:  # another handler raised before this one was put back
        _swap(number, handler)
        handler(number, sys._getframe())
    elif steady() - _waiting.setdefault(number, (handler, steady()))[1] > _PATIENCE:
        _waiting.pop(number)[0](number, sys._getframe())


def _swap(number: int, handler: Callable[..., Any]) -> None:
    """Change only Python's half: the system's may have flags, or a native library's handler."""
    sigaction, action = _sigaction()
    sigaction(number, None, action := action())
    try:
        _signal.signal(number, handler)
    except ValueError:
        pass  # an embedded interpreter, whose main thread gets no signals
    finally:
        sigaction(number, action, None)


@functools.cache
def _sigaction() -> tuple[Any, Any]:
    import ctypes

    return ctypes.PyDLL(None).sigaction, ctypes.c_longlong * 32


def _after_fork() -> None:
    global _main
    if (forker := threading.get_ident()) != _main:
        _main = forker
        _waiting.clear()
        _lower_shield()


os.register_at_fork(after_in_child=_after_fork)
