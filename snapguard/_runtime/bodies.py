"""Running a body inside its step, with or without a timeout."""

import contextvars
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, Self

from snapguard._journal import background, probes
from snapguard._model.errors import SimulatedCrash, ToolTimeout
from snapguard._model.step import NO_RESULT
from snapguard._runtime import tracing
from snapguard._runtime.attempt import Attempt
from snapguard._runtime.context import Frame, Inside
from snapguard._runtime.outcomes import Kept, keep_error

Body = Callable[[], Any]


class Ending(NamedTuple):
    """Errors travel as values, because a coroutine would turn StopIteration into another error."""

    result: Any = None
    error: BaseException | None = None

    def unwrap(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.result


class _Running:
    """The surroundings of a body: its frame, its span and the test kit's probes."""

    def __init__(self, attempt: Attempt) -> None:
        frame = attempt.frame
        self._attempt = attempt
        self._inside = Inside(Frame(frame.session, frame.scope, attempt, frame.outer))
        self._span = tracing.span(attempt)
        self.result: Any = NO_RESULT

    def __enter__(self) -> Self:
        for probe in probes.installed:
            probe.before_body(self._attempt.step)
        self._inside.__enter__()
        if self._span is not None:
            self._span.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._span is not None:
            self._span.end(error)
        self._inside.__exit__()
        if not isinstance(error, (SimulatedCrash, GeneratorExit)):
            for probe in probes.installed:
                probe.after_body(self._attempt.step, self.result)


def _timeout_error(attempt: Attempt) -> ToolTimeout:
    return ToolTimeout(
        f"Step {attempt.number} ({attempt.call.tool.name}) ran past its timeout of "
        f"{attempt.timeout:g} s. It may or may not take effect: check before trying again."
    )


def run_here(attempt: Attempt, body: Body) -> Ending:
    try:
        with _Running(attempt) as running:
            running.result = body()
        return Ending(running.result)
    except BaseException as error:
        return Ending(error=error)


def run_in_thread(attempt: Attempt, body: Body, finish_late: Callable[[Ending], object]) -> Ending:
    """A thread cannot be stopped, so past its timeout the step lingers until the body ends."""
    handover = threading.Lock()
    ended = threading.Event()
    endings: list[Ending] = []

    def work() -> None:
        ending = run_here(attempt, body)
        with handover:
            endings.append(ending)
            ended.set()
        if attempt.lingering:
            try:
                finish_late(ending)
            finally:
                attempt.session.let_go()

    context = contextvars.copy_context()
    error: BaseException = _timeout_error(attempt)
    background.in_thread(lambda: context.run(work), f"snapguard-step-{attempt.number}")
    try:
        ended.wait(min(attempt.timeout or 0, threading.TIMEOUT_MAX))
    except BaseException as interruption:
        error = interruption
    with handover:
        if endings and isinstance(error, ToolTimeout):
            return endings[0]
        if not endings:
            attempt.session.hold(from_a_body=True)
            attempt.lingering = True
            summary, detail = keep_error(error, attempt.journal.secrets)
            job = attempt.report("dirty", Kept(detail, {}), summary, "lingering")
            attempt.time_out()
    if endings and not attempt.lingering:
        finish_late(endings[0])
    else:
        with suppress(Exception):  # it is owed, and is written when the store is back
            attempt.journal.wait(job)
    return Ending(error=error)


async def run_async(attempt: Attempt, body: Body) -> Ending:
    try:
        with _Running(attempt) as running:
            running.result = await (body() if attempt.timeout is None else _timed(attempt, body))
        return Ending(running.result)
    except GeneratorExit:
        raise
    except BaseException as error:
        return Ending(error=error)


async def _timed(attempt: Attempt, body: Body) -> Any:
    import asyncio

    loop = asyncio.get_running_loop()
    finished = False

    def expire() -> None:
        if not finished:
            attempt.time_out()
            limit.reschedule(loop.time())

    def ring() -> None:
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(expire)

    # A thread keeps the time, because a test may have frozen the loop's clock.
    timer = threading.Timer(min(attempt.timeout or 0, threading.TIMEOUT_MAX), ring)
    timer.daemon = True
    try:
        async with asyncio.timeout(None) as limit:
            timer.start()
            return await body()
    except TimeoutError:
        if limit.expired():
            raise _timeout_error(attempt) from None
        raise
    finally:
        finished = True
        timer.cancel()
