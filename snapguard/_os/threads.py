"""Threads for store I/O. The event loop's own executor may be full of tools that wait for it."""

import functools
import os
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

T = TypeVar("T")
_THREADS = 64


@functools.cache
def _pool() -> "Executor":
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(_THREADS, "snapguard-io")


os.register_at_fork(after_in_child=_pool.cache_clear)


def submit(work: Callable[[], T]) -> "Future[T]":
    try:
        return _pool().submit(work)
    except RuntimeError:  # pools stop with the main thread, though other threads go on
        return in_thread(work, "snapguard-io")


def in_thread(work: Callable[[], T], name: str, *, daemon: bool = False) -> "Future[T]":
    """For work that may take long. Unless it is a daemon, the process waits for it at exit."""
    future: Future[T] = promise()
    try:
        threading.Thread(target=_run, args=(work, future), name=name, daemon=daemon).start()
    except RuntimeError:  # no thread can start while the interpreter shuts down
        _run(work, future)
    return future


@functools.cache
def _future_class() -> "type[Future[Any]]":
    """Kept, since a finalizer may want a promise when nothing can be imported any more."""
    from concurrent.futures import Future

    return Future


def promise() -> "Future[T]":
    """A future that a cancelled waiter cannot cancel."""
    future: Future[T] = _future_class()()
    future.set_running_or_notify_cancel()
    return future


def first_of(futures: "Iterable[Future[Any]]") -> "Future[None]":
    """Done as soon as any of them is."""
    from concurrent.futures import InvalidStateError

    first: Future[None] = promise()

    def end(_: object) -> None:
        with suppress(InvalidStateError):  # another was first
            first.set_result(None)

    for future in futures:
        future.add_done_callback(end)
    return first


def _run(work: Callable[[], T], future: "Future[T]") -> None:
    try:
        future.set_result(work())
    except BaseException as error:
        future.set_exception(error)


class OwnThread:
    """One daemon thread that does its work in order. Unlike a pool, a finalizer may use it."""

    def __init__(self, name: str) -> None:
        from queue import SimpleQueue

        self._queue: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name=name, daemon=True)
        self._thread.start()

    def _serve(self) -> None:
        while work := self._queue.get():
            work()
            del work

    def submit(self, work: Callable[[], T]) -> "Future[T]":
        """It is done at once if this is that thread, or there is none, as after a fork."""
        future: Future[T] = promise()
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._queue.put(functools.partial(_run, work, future))
        else:
            _run(work, future)
        return future

    def end(self) -> None:
        self._queue.put(None)
