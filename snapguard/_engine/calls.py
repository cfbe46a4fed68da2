"""A guarded call from start to end, for blocking and async tools alike."""

import inspect
import logging
import os
from collections.abc import AsyncIterator, Generator
from concurrent.futures import Future
from typing import Any

from snapguard._engine import admission, bodies, context, settling
from snapguard._engine.bodies import Body, Ending
from snapguard._engine.context import Frame
from snapguard._engine.drivers import BLOCKING, Driver, drive, run_job, turn_async
from snapguard._engine.runner import Attempt
from snapguard._engine.session import Session
from snapguard._journal.jobs import Job
from snapguard._model import errors
from snapguard._model import records as r
from snapguard._model.step import NO_RESULT
from snapguard._os import signals
from snapguard._tools import frameworks
from snapguard._tools.call import Call
from snapguard._tools.outcomes import Kept, keep_error, keep_raised, keep_result
from snapguard._tools.tool import Bound, Tool
from snapguard._values.optional_fields import Shapes

log = logging.getLogger("snapguard")


class Suspended(Exception):
    """From a body that may have done part of its work. Only a call with `token` continues it."""

    def __init__(self, token: str) -> None:
        super().__init__("it asked for input, and may have done part of its work first")
        self.token = token


async def perform(
    frame: Frame, tool: Tool, bound: Bound, body: Body, driver: Driver, undoes: tuple[int, ...] = ()
) -> Ending:
    """Guard one call. With the async driver, `body` returns an awaitable."""
    session = frame.session
    attempt = None
    session.add_user(
        from_a_body=frame.attempt is not None and frame.attempt.number in session.active
    )
    try:
        try:
            session.check_name(tool)
            call = Call(session.journal, tool, bound, frame.scope, frame.ancestors)
            context.share_secrets(frame, call.secrets)
            if call.has_optional_fields:
                call.also_as(await _earlier_shapes(session, tool.name, driver))
            if (recalled := admission.recall(session, call)) is not NO_RESULT:
                return Ending(recalled)
            call.undoes = undoes
            call.stored  # noqa: B018 - templates read the arguments, which is for this thread to do
            attempt = Attempt(frame, call)
            if session.replayer is not None:
                if (ending := await session.replayer.admit(attempt, driver)) is not None:
                    return ending
            elif (answer := await admission.admit(attempt, driver)) is not None:
                return Ending(answer.result)
            await _store_first_hint(attempt, driver)
        except errors.SnapguardError as refusal:
            if observer := context.observer.get():
                observer(refusal)
            raise
        return await _execute(attempt, body, driver)
    finally:
        if attempt is not None:
            attempt.close()
        session.drop_user()


async def _earlier_shapes(session: Session, tool: str, driver: Driver) -> list[Shapes]:
    if tool not in session.shapes:
        journal = session.replayer.original if session.replayer else session.journal
        session.shapes[tool] = await driver.offload(lambda: admission.earlier_shapes(journal, tool))
    return session.shapes[tool]


async def _store_first_hint(attempt: Attempt, driver: Driver) -> None:
    """A hint function needs the step's number and key, so it can only follow the intent."""
    options = attempt.call.tool.options
    if callable(options.compensation):
        step = await driver.offload(attempt.step.preload) if driver.is_async else attempt.step
        if hint := await settling.hint_from(options, step, driver, attempt.call.secrets):
            await run_job(driver, attempt.journal, attempt.hint_job(hint, provisional=True))


async def _execute(attempt: Attempt, body: Body, driver: Driver) -> Ending:
    signals.deliver()  # the last moment at which nothing has happened
    attempt.start()
    if driver.is_async:
        ending = await bodies.run_async(attempt, body)
    elif attempt.timeout is None:
        ending = bodies.run_here(attempt, body)
    else:
        ending = bodies.run_in_thread(attempt, body, lambda late: drive(_finish(attempt, late)))
        if attempt.reported:
            return ending
    tool, result = attempt.call.tool, ending.result
    if tool.wraps_async and not driver.is_async and inspect.iscoroutine(result):
        driver = await turn_async()
        ending = await bodies.run_async(attempt, lambda: result)
    if ending.error is not None and driver.is_async and (work := _work_left(attempt, ending.error)):
        # What its threads return is lost, so it stays dirty whatever `safe_errors` lists.
        is_plain = isinstance(ending.error, Exception)
        late = Ending(error=errors.ToolTimeout(str(ending.error))) if is_plain else ending
        job = bodies.linger(attempt, ending.error, work, lambda: drive(_finish(attempt, late)))
        await _commit_outcome(attempt, job, driver)
        return ending
    return await _finish(attempt, ending, driver)


def _work_left(attempt: Attempt, error: BaseException) -> "list[Future[Any]]":
    """Only `reconcile` would take "nothing there" at its word while a thread is still at work."""
    options = attempt.call.tool.options
    if options.reconcile is None or options.idempotent or not _was_cut_short(attempt, error):
        return []
    return bodies.work_left_in_threads(attempt)


async def _finish(attempt: Attempt, ending: Ending, driver: Driver = BLOCKING) -> Ending:
    if attempt.journal.pid != os.getpid():
        return ending  # the body forked, and the step is the parent's to record
    if isinstance(ending.error, errors.SimulatedCrash):
        attempt.session.crash()
    if attempt.session.crashed:
        return Ending(error=ending.error or attempt.journal.refuse_writes)
    if ending.error is not None:
        job = _report_error(attempt, ending.error)
    elif _is_unfinished(ending.result):
        ending = Ending(error=_unfinished_error(attempt, ending.result))
        job = _report_error(attempt, ending.error or errors.UsageError())
    else:
        job, ending = await _report_result(attempt, ending, driver)
    await _commit_outcome(attempt, job, driver)
    return ending


async def _commit_outcome(attempt: Attempt, job: Job[None], driver: Driver) -> None:
    try:
        await driver.commit(attempt.journal, job)
    except Exception as error:
        if signals.came_from_a_handler(error):
            raise
        log.warning(
            "The outcome of step %d is not recorded yet, and will be before anything else. %s",
            attempt.number,
            error,
        )


async def _report_result(
    attempt: Attempt, ending: Ending, driver: Driver
) -> tuple[Job[None], Ending]:
    call, options = attempt.call, attempt.call.tool.options
    kept = keep_result(call.journal, call.tool.name, call.stored[0], ending.result, call.secrets)
    if options.verify is None and not callable(options.compensation):
        return attempt.report("done", kept), ending

    step = attempt.step.with_result(ending.result)
    error: BaseException | None = None
    verified = options.verify is None
    try:
        try:
            verified = await settling.is_verified(options, step, driver)
        except Exception as failure:
            if signals.came_from_a_handler(failure):
                raise
            error = failure
        kept = await settling.with_hint(kept, options, step, driver, call.secrets)
    except BaseException as interruption:
        if isinstance(interruption, errors.SimulatedCrash):
            attempt.session.crash()
        elif verified:
            attempt.report("done", kept)
        else:
            _report_error(attempt, interruption, kept)
        attempt.journal.pump()
        raise
    if verified:
        return attempt.report("done", kept), ending
    why = "did not confirm it" if error is None else f"raised {type(error).__name__}"
    refusal = errors.NotVerified(
        f"Step {attempt.number} ({call.tool.name}) returned, but its verify {why}. "
        "Check the provider; the same call asks again before it does anything else."
    )
    refusal.__cause__ = error
    return _report_error(attempt, refusal, kept), Ending(error=refusal)


def _report_error(
    attempt: Attempt, error: BaseException, returned: Kept | None = None
) -> Job[None]:
    context.share_secrets(attempt.frame, attempt.call.secrets)  # a long call's may be forgotten
    summary, detail = keep_error(error, attempt.journal.secrets)
    if isinstance(error, Suspended):
        digest = attempt.call.token_digest(error.token)
        detail.result = r.Value(lost="the call is waiting for input", digest=digest)
        return attempt.report("dirty", Kept(detail, {}), summary, "pause")
    if frameworks.is_pause(error):
        return attempt.report("not_applied", Kept(detail, {}), summary, "pause")
    if attempt.call.tool.options.errors_finish and not _was_cut_short(attempt, error):
        return attempt.report("done", keep_raised(detail), summary, "error")
    if _is_safe(attempt, error) and (returned is None or _distrusts_its_body(attempt, error)):
        return attempt.report("not_applied", Kept(detail, {}), summary, "error")
    if returned is not None:
        both = r.Outcome(
            returned.outcome.result, returned.outcome.hint, detail.error_class, detail.error_message
        )
        return attempt.report("dirty", Kept(both, returned.blobs), summary, "unverified")
    timed_out = isinstance(error, errors.ToolTimeout)
    return attempt.report("dirty", Kept(detail, {}), summary, "timeout" if timed_out else "error")


def _was_cut_short(attempt: Attempt, error: BaseException) -> bool:
    if attempt.timed_out and not attempt.lingering:
        return True
    return _is_interruption(error) or isinstance(error, (TimeoutError, _Unfinished))


def _is_interruption(error: BaseException) -> bool:
    return not isinstance(error, Exception) or signals.came_from_a_handler(error)


def _is_safe(attempt: Attempt, error: BaseException) -> bool:
    """Being cut short proves nothing, whatever `safe_errors` lists."""
    if _is_interruption(error) or isinstance(error, (errors.ToolTimeout, _Unfinished)):
        return False
    if attempt.timed_out and not attempt.lingering:
        return False
    safe = attempt.call.tool.options.safe_errors
    try:
        verdict = isinstance(error, safe) if isinstance(safe, tuple) else safe(error)
        if inspect.iscoroutine(verdict):
            verdict.close()
        return not _is_unfinished(verdict) and bool(verdict)
    except Exception:
        return False


def _distrusts_its_body(attempt: Attempt, error: BaseException) -> bool:
    """The body returned, so it takes a clear no from `verify`, and more than a catch-all."""
    return error.__cause__ is None and not _is_safe(attempt, Exception())


class _Unfinished(errors.UsageError):
    pass


def _is_unfinished(result: object) -> bool:
    return type(result) not in _PLAIN and (
        inspect.isawaitable(result) or isinstance(result, (Generator, AsyncIterator))
    )


_PLAIN = {dict, list, str, int, bool, bytes, tuple, type(None)}


def _unfinished_error(attempt: Attempt, result: object) -> _Unfinished:
    if inspect.iscoroutine(result):
        result.close()
    return _Unfinished(
        f"{attempt.call.tool.name} returned a {type(result).__name__}, whose work would happen "
        f"outside the guard, so step {attempt.number} is dirty. Make the tool `async def` and "
        "await it there, or return a list."
    )
