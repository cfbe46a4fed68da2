"""Settling a dirty step, by evidence or by a person."""

from __future__ import annotations

import logging
from collections.abc import Collection
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from snapguard._engine.drivers import Driver, run_job
from snapguard._journal.jobs import Draft, Job
from snapguard._journal.journal import Journal
from snapguard._journal.stored import StoredStep, step_state
from snapguard._model import records as r
from snapguard._model.errors import UsageError
from snapguard._model.step import NO_RESULT, Applied, Missing, NotApplied
from snapguard._os import signals
from snapguard._tools import callers, hints
from snapguard._tools.options import Options
from snapguard._tools.outcomes import Kept, keep_error, keep_result
from snapguard._tools.tool import Tool, only_tool

if TYPE_CHECKING:
    from snapguard._engine.session import Session

log = logging.getLogger("snapguard")
_NOTHING_KEPT = Missing("The step was settled without a result.")


def tool_for(journal: Journal, step: StoredStep, session: Session | None = None) -> Tool | None:
    """The tool whose callbacks know about this step, if this process has it."""
    caller = (session.callers if session else callers.callers(journal)).get(step.number)
    tool = caller and caller.tool()
    return tool or only_tool(step.tool, journal.state.module_of(step.tool))


async def is_verified(options: Options, step: StoredStep, driver: Driver) -> bool:
    verify = options.verify
    return verify is None or bool(await driver.call(partial(verify, step), options.timeout))


async def hint_from(
    options: Options, step: StoredStep, driver: Driver, secrets: Collection[str]
) -> str | None:
    """What a `compensation` function makes of the step, if anything."""
    if not callable(options.compensation):
        return None
    try:
        text = await driver.call(partial(options.compensation, step))
    except Exception as error:
        if signals.came_from_a_handler(error):
            raise
        log.debug("No hint for step %d yet: %s.", step.number, type(error).__name__)
        return None
    return hints.clean(text, secrets) if isinstance(text, str) else None


async def with_hint(
    kept: Kept, options: Options, step: StoredStep, driver: Driver, secrets: Collection[str]
) -> Kept:
    """Complete a function's hint, now that `step` has its result."""
    if not options.store_result:
        step = step.with_result(Missing("The tool has store_result=False."))
    hint = await hint_from(options, step, driver, secrets)
    return kept if hint is None else Kept(r.Outcome(kept.outcome.result, hint), kept.blobs)


async def ask(
    step: StoredStep, tool: Tool | None, driver: Driver, secrets: Collection[str] = ()
) -> tuple[bool, Any]:
    """Record what `verify` or `reconcile` says. True, with the result, if this made it done."""
    journal = step._chain
    assert isinstance(journal, Journal)
    options = tool.options if tool else Options()
    secrets = secrets or journal.secrets
    by: Literal["verify", "reconcile"] = "verify"
    answer = None
    if step.progress.unverified and options.verify is not None:
        try:
            if await is_verified(options, step, driver):
                answer = Applied(step._part("result"))
        except Exception as error:
            _log_failure(by, step, error, secrets)
    if answer is None and options.reconcile is not None:
        by = "reconcile"
        try:
            answer = await driver.call(partial(options.reconcile, step), options.timeout)
        except Exception as error:
            _log_failure(by, step, error, secrets)

    if isinstance(answer, Applied):
        result = _NOTHING_KEPT if answer.result is NO_RESULT else answer.result
        given = NO_RESULT if type(result) is Missing else result
        kept = keep_result(journal, step.tool, await driver.offload(step.intent), given, secrets)
        kept = await with_hint(kept, options, step.with_result(result), driver, secrets)
    elif isinstance(answer, NotApplied):
        result, kept = None, None
    else:
        return False, None

    def build(draft: Draft) -> bool:
        now = draft.state.step(step.number)
        # Its body may act yet, so "nothing there" proves nothing, before or after the look.
        too_early = kept is None and (now.may_still_apply or step.progress.may_still_apply)
        if now.status != "dirty" or too_early:
            return False
        draft.add(r.Settled(step.number, kept is not None, by), *(kept or ()))
        return kept is not None

    return await run_job(driver, journal, Job(build)), result


def _log_failure(
    callback: str, step: StoredStep, error: Exception, secrets: Collection[str]
) -> None:
    if signals.came_from_a_handler(error):
        raise error
    summary = keep_error(error, secrets)[0]
    log.warning("Step %d stays dirty: its %s raised %r.", step.number, callback, summary)


def resolve(journal: Journal, number: int, applied: bool, result: Any) -> None:
    if type(applied) is not bool:
        raise UsageError("Say applied=True or applied=False.")
    if not applied and result is not NO_RESULT and result is not None:
        raise UsageError("A step that was not applied has no result.")

    def build(draft: Draft) -> None:
        step = step_state(draft.state, number, journal.run_id)
        unreported = step.status == "running" and step.began.ticket is not None
        if step.status != "dirty" and not unreported:
            raise UsageError(
                f"Step {number} of run {journal.run_id!r} is {step.status}, and only a dirty step "
                "can be settled. Nothing was changed."
            )
        record = r.Settled(number, applied, "operator")
        if not applied:
            draft.add(record)
        elif result is NO_RESULT and step.unverified:
            returned = journal.detail(step.result_record, r.Outcome)
            draft.add(record, r.Outcome(returned.result, returned.hint))
        else:
            intent = journal.detail(step.intent_record, r.Intent)
            draft.add(record, *keep_result(journal, step.began.tool, intent, result))

    journal.transact(build)
