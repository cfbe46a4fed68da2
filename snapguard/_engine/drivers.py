"""Waiting, in the two ways there are.

A call's logic is written once, as a coroutine over a `Driver`. The blocking driver never
suspends, so `drive` runs such a coroutine to its end without an event loop.
"""

import contextvars
import inspect
import threading
import types
from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from snapguard._journal.jobs import Job
from snapguard._journal.journal import Journal
from snapguard._model.errors import ToolTimeout, UsageError
from snapguard._os import signals, threads

if TYPE_CHECKING:
    from concurrent.futures import Future

T = TypeVar("T")


class Driver(Protocol):
    is_async: bool

    async def commit(self, journal: Journal, job: Job[T]) -> T:
        """Wait for a job that is already in line."""

    async def offload(self, work: Callable[[], T]) -> T:
        """Do something that reads the store."""

    async def wait(self, future: "Future[Any]") -> None: ...

    async def sleep(self, seconds: float, unless: "Future[Any] | None" = None) -> None:
        """Wait by a clock that no test can freeze, or until `unless` is done."""

    async def call(self, callback: Callable[[], Any], timeout: float | None = None) -> Any:
        """A user's callback's answer, awaited if need be. Raises `ToolTimeout` past the time."""


class _Blocking:
    is_async = False

    async def commit(self, journal: Journal, job: Job[T]) -> T:
        return journal.wait(job)

    async def offload(self, work: Callable[[], T]) -> T:
        return work()

    async def wait(self, future: "Future[Any]") -> None:
        wait_for(future)

    async def sleep(self, seconds: float, unless: "Future[Any] | None" = None) -> None:
        wait_for(unless or threads.promise(), seconds)

    async def call(self, callback: Callable[[], Any], timeout: float | None = None) -> Any:
        answer = signals.exposed(callback) if timeout is None else _aside(callback, timeout)
        if not inspect.isawaitable(answer):
            return answer
        import asyncio

        # In a thread, because the caller's may already have a loop.
        return _aside(lambda: asyncio.run(ASYNCIO.call(lambda: answer, timeout)), None)


class _Asyncio:
    is_async = True

    async def commit(self, journal: Journal, job: Job[T]) -> T:
        import asyncio

        loop = asyncio.get_running_loop()
        finished = loop.create_future()

        def wake() -> None:
            if not finished.done():
                finished.set_result(None)

        def notify() -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(wake)

        job.notify = notify
        if not job.finished:
            journal.pump()
            await finished
        return job.result()

    async def offload(self, work: Callable[[], T]) -> T:
        import asyncio

        return await asyncio.wrap_future(threads.submit(work))

    async def wait(self, future: "Future[Any]") -> None:
        import asyncio

        await asyncio.wrap_future(future)

    async def sleep(self, seconds: float, unless: "Future[Any] | None" = None) -> None:
        over: Future[None] = threads.promise()
        timer = threading.Timer(seconds, over.set_result, [None])
        timer.daemon = True
        timer.start()
        try:
            await self.wait(threads.first_of(filter(None, (over, unless))))
        finally:
            timer.cancel()

    async def call(self, callback: Callable[[], Any], timeout: float | None = None) -> Any:
        async def answer() -> Any:
            if timeout is None or inspect.iscoroutinefunction(callback):
                given = callback()
            else:
                await self.wait(ended := _start_aside(callback))
                given = ended.result()
            return await given if inspect.isawaitable(given) else given

        return await signals.aexposed(lambda: within(timeout, answer, lambda: _too_slow(timeout)))


BLOCKING: Driver = _Blocking()
ASYNCIO: Driver = _Asyncio()


def drive(work: Coroutine[Any, Any, T]) -> T:
    try:
        signals.shielded(work.send, None)
    except StopIteration as end:
        result: T = end.value
        return result
    raise TurnedAsync


class TurnedAsync(Exception):
    """From `drive`: the rest of the work is for `on_loop`."""


@types.coroutine
def turn_async() -> Generator[None, None, Driver]:
    yield
    return ASYNCIO


async def run_job(driver: Driver, journal: Journal, job: Job[T]) -> T:
    journal.enqueue(job)
    return await driver.commit(journal, job)


async def on_loop(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine over the asyncio driver."""
    import asyncio

    if asyncio._get_running_loop() is None:
        work.close()
        raise UsageError(
            "snapguard's async calls need asyncio, and another event loop, such as trio's, is "
            "running, so nothing was done. Use asyncio, or a blocking tool in a thread."
        )
    return await signals.ashielded(work)


def wait_for(future: "Future[Any]", timeout: float | None = None) -> bool:
    """False if the time ran out. A future's own wait can keep its lock when it is interrupted."""
    unfinished = threading.Lock()
    unfinished.acquire()
    future.add_done_callback(lambda _: unfinished.release())
    seconds = -1 if timeout is None else min(timeout, threading.TIMEOUT_MAX)
    return signals.exposed(unfinished.acquire, True, seconds)


async def within(
    timeout: float | None, start: Callable[[], Awaitable[T]], too_slow: Callable[[], Exception]
) -> T:
    """Cancel the work past `timeout`, and raise what `too_slow` made at that moment."""
    if timeout is None:
        return await start()
    import asyncio

    loop = asyncio.get_running_loop()
    finished, error = False, None

    def expire() -> None:
        nonlocal error
        if not finished:
            error = too_slow()
            limit.reschedule(loop.time())

    def ring() -> None:
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(expire)

    # A thread keeps the time, because a test may have frozen the loop's clock.
    timer = threading.Timer(min(timeout, threading.TIMEOUT_MAX), ring)
    timer.daemon = True
    try:
        async with asyncio.timeout(None) as limit:
            timer.start()
            return await start()
    except TimeoutError:
        if error is not None and limit.expired():
            raise error from None
        raise
    finally:
        finished = True
        timer.cancel()


def _start_aside(callback: Callable[[], T]) -> "Future[T]":
    """A callback only looks, so the process need not wait for one that hangs."""
    context = contextvars.copy_context()
    return threads.in_thread(lambda: context.run(callback), "snapguard-callback", daemon=True)


def _aside(callback: Callable[[], T], timeout: float | None) -> T:
    if not wait_for(ended := _start_aside(callback), timeout):
        raise _too_slow(timeout)
    return ended.result()


def _too_slow(timeout: float | None) -> ToolTimeout:
    return ToolTimeout(f"It gave no answer within the tool's timeout of {timeout:g} s.")
