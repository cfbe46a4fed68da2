"""Running a body inside its step, with or without a timeout."""

import contextvars
import sys
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NamedTuple, Self

from snapguard._engine import tracing
from snapguard._engine.context import Frame, Inside, steps_around
from snapguard._engine.drivers import wait_for, within
from snapguard._engine.runner import Attempt
from snapguard._journal import probes
from snapguard._journal.jobs import Job
from snapguard._model.errors import SimulatedCrash, ToolTimeout
from snapguard._model.step import NO_RESULT
from snapguard._os import signals, threads
from snapguard._tools.outcomes import Kept, keep_error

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
            running.result = signals.exposed(body)
        return Ending(running.result)
    except BaseException as error:
        return Ending(error=error)


def run_in_thread(attempt: Attempt, body: Body, finish_late: Callable[[Ending], object]) -> Ending:
    """A thread cannot be stopped, so past its timeout the step lingers until the body ends."""
    context = contextvars.copy_context()
    ended = threads.in_thread(
        lambda: context.run(run_here, attempt, body), f"snapguard-step-{attempt.number}"
    )
    try:
        if wait_for(ended, attempt.timeout):
            return ended.result()
        error: BaseException = _timeout_error(attempt)
    except BaseException as interruption:
        error = interruption
    job = linger(attempt, error, [ended], lambda: finish_late(ended.result()))
    attempt.time_out()
    with suppress(Exception):  # it is owed, and is written when the store is back
        attempt.journal.wait(job)
    return Ending(error=error)


def linger(
    attempt: Attempt, error: BaseException, work: "list[Future[Any]]", finish: Callable[[], object]
) -> Job[None]:
    """Report a step as dirty and still at work, and `finish` it once that work has ended."""
    attempt.session.add_user(from_a_body=True)
    attempt.lingering = True
    summary, detail = keep_error(error, attempt.journal.secrets)
    job = attempt.report("dirty", Kept(detail, {}), summary, "lingering")

    def finish_later() -> None:
        try:
            for part in work:
                wait_for(part)
            finish()
        finally:
            attempt.session.drop_user()

    threads.in_thread(finish_later, f"snapguard-step-{attempt.number}-end")
    return job


async def run_async(attempt: Attempt, body: Body) -> Ending:
    def too_slow() -> ToolTimeout:
        attempt.time_out()
        return _timeout_error(attempt)

    start = body if attempt.timeout is None else lambda: within(attempt.timeout, body, too_slow)
    try:
        with _Running(attempt) as running:
            running.result = await signals.aexposed(start)
        return Ending(running.result)
    except GeneratorExit:
        raise
    except BaseException as error:
        return Ending(error=error)


def work_left_in_threads(attempt: Attempt) -> "list[Future[Any]]":
    """What an async body gave to `asyncio.to_thread` and the like, which no cancellation stops.

    Nothing public lists it, so it is read from the executors' threads, by the context it runs in.
    """
    found = []
    for top in sys._current_frames().values():
        for frame, _ in traceback.walk_stack(top):
            if frame.f_code.co_qualname == "_WorkItem.run" and (item := frame.f_locals.get("self")):
                function = item.task[0] if hasattr(item, "task") else item.fn
                copied = getattr(getattr(function, "func", function), "__self__", None)
                if type(copied) is contextvars.Context and attempt.number in steps_around(
                    copied, attempt.session
                ):
                    found.append(item.future)
    return found
