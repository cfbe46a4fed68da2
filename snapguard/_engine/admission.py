"""From the rules' decision to a written intent, a recorded result or a refusal."""

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from snapguard._engine import context, refusals, settling
from snapguard._engine.drivers import Driver, run_job
from snapguard._engine.runner import Attempt, add_intent
from snapguard._engine.session import Session
from snapguard._journal import probes
from snapguard._journal.jobs import Draft, Job
from snapguard._journal.journal import Journal
from snapguard._journal.snapshots import Capture
from snapguard._journal.stored import StoredStep, restore, result_of, stored_tree
from snapguard._model import records as r
from snapguard._model.errors import SnapguardError, UsageError
from snapguard._model.rules.admitting import (
    Ask,
    Decision,
    Refuse,
    Request,
    Reuse,
    Start,
    Wait,
    decide,
)
from snapguard._model.state import RunState
from snapguard._model.step import NO_RESULT, Missing
from snapguard._model.step_state import StepState
from snapguard._os.clock import steady
from snapguard._tools import callers, doubts
from snapguard._tools.call import Call
from snapguard._values.optional_fields import Shapes, shapes_in
from snapguard._values.show import printable

log = logging.getLogger("snapguard")
_RECALL_SECONDS = 0.02
_SAMPLED = 8


class Answer(NamedTuple):
    """A recorded result."""

    result: Any
    step: StoredStep
    note: str | None = None


class Unsettled(NamedTuple):
    step: StoredStep


# A step number means that its intent is written. An attempt is one to wait for.
Verdict = int | Answer | Unsettled | Attempt | SnapguardError | None


async def admit(attempt: Attempt, driver: Driver) -> Answer | None:
    """None once the intent is durable and the body may start."""
    session, call = attempt.session, attempt.call
    asked: dict[int, bool] = {}
    found: dict[int, Any] = {}

    def committed(verdict: Verdict) -> None:
        if isinstance(verdict, int):
            attempt.admitted(verdict)

    while True:
        capture = session.snapshotter.capture()

        def build(draft: Draft, capture: Capture = capture) -> Verdict:
            if attempt.closed:
                return None
            session.check_owner(draft)
            decision = decide(draft.state, request_for(draft.state, call, session.callers), asked)
            return carry_out(draft, attempt, decision, capture, found)

        attempt.asking = True
        try:
            verdict = await run_job(
                driver, attempt.journal, Job(build, call.keys, committed=committed)
            )
        except SnapguardError:
            attempt.asking = False
            raise
        attempt.asking = False
        if isinstance(verdict, Unsettled):
            number = verdict.step.number
            # The closure that made the step may ask another account than this one would.
            maker = session.callers.get(number)
            own = verdict.step.tool == call.tool.name and not callers.is_rival(maker, call)
            tool = call.tool if own else settling.tool_for(attempt.journal, verdict.step, session)
            asked[number], result = await settling.ask(verdict.step, tool, driver, call.secrets)
            if asked[number]:
                found[number] = result
        elif isinstance(verdict, Attempt):
            await wait_for(attempt, verdict, driver)
        else:
            return conclude(attempt, verdict)


def request_for(state: RunState, call: Call, callers: Mapping[int, callers.Caller]) -> Request:
    """The call's request, with what the records of its unfinished matches say about it."""
    request = call.request
    unfinished = state.unfinished(request.identity)
    if not unfinished:
        return request
    latest = {step.began.idempotency_key: step for step in unfinished}
    strangers = (k for k, s in latest.items() if _refusal(call, s, callers.get(s.number))[0])
    request = replace(request, strangers=frozenset(strangers))
    if call.bound.resumes is not None:
        digest = call.token_digest(call.bound.resumes)
        for step in reversed(unfinished):
            if step.status == "dirty" and step.error_record:
                left = call.journal.detail(step.error_record, r.Outcome).result
                if left is not None and left.digest == digest:
                    return replace(request, resumes=step.number)
    return request


def earlier_shapes(journal: Journal, tool: str) -> list[Shapes]:
    """The fields that the classes of a tool's arguments had in its first and latest steps."""
    steps = journal.read(lambda state: state.by_tool.get(tool, [])[:])
    found: list[Shapes] = []
    for step in {*steps[:_SAMPLED], *steps[-_SAMPLED:]}:
        values = journal.detail(step.intent_record, r.Intent).args.values()
        shapes = dict(shapes_in([stored_tree(journal, value) for value in values]))
        if shapes and shapes not in found:
            found.append(shapes)
    return found


def conclude(attempt: Attempt, verdict: Verdict) -> Answer | None:
    if isinstance(verdict, SnapguardError):
        raise verdict
    if not isinstance(verdict, Answer):
        return None
    _note_reuse(attempt.session, attempt.call, verdict.step.number, verdict.note)
    if observer := context.observer.get():
        observer(verdict.step)
    elif verdict.note is None and attempt.session.replayer is None:
        attempt.session.recall_until = steady() + _RECALL_SECONDS
    return verdict


def _note_reuse(session: Session, call: Call, number: int, note: str | None = None) -> None:
    session.callers.setdefault(number, callers.caller_of(call, made_it=False))
    if note is None:
        session.reused.append(number)
    log.log(
        logging.WARNING if note else logging.INFO,
        "%s was not run: it reused the result of step %d of run %r.%s",
        printable(call.tool.name),
        number,
        call.journal.run_id,
        f" Note that {note}.{refusals.how_to_repeat(call.request.target)}" if note else "",
    )


def recall(session: Session, call: Call) -> Any:
    """A resumed script's next result, if it was read along with the last; else `NO_RESULT`.

    Only an owner can undo a finished step, and this one has just checked that it is the owner, so
    there is nothing to ask the store. Whatever needs a note or a second look goes through `admit`.
    """
    if steady() > session.recall_until or context.observer.get() or probes.installed:
        return NO_RESULT
    step = session.journal.glance(lambda state: _plain_repeat(session, state, call))
    if step is None:
        return NO_RESULT
    intent = session.journal.detail_at_hand(step.intent_record, r.Intent)
    outcome = session.journal.detail_at_hand(step.result_record, r.Outcome)
    if intent is None or outcome is None or doubts.about(call, step, intent, None):
        return NO_RESULT
    stored = outcome.result
    if stored is None or stored.blob is not None:
        return NO_RESULT
    result = restore(session.journal, stored, "The result")
    if type(result) is Missing:
        return NO_RESULT
    _note_reuse(session, call, step.number)
    return result


def _plain_repeat(session: Session, state: RunState, call: Call) -> StepState | None:
    decision = decide(state, call.request, {})
    if type(decision) is not Reuse or state.owner != session.owner:
        return None
    step = decision.step
    return None if step.number in session.callers or doubts.arguments_differ(step, call) else step


def carry_out(
    draft: Draft, attempt: Attempt, decision: Decision, capture: Capture, found: Mapping[int, Any]
) -> Verdict:
    """`found` holds what `reconcile` has just said that a step returned."""
    session, call = attempt.session, attempt.call
    match decision:
        case Start(retry_of):
            return add_intent(draft, call, retry_of, session.newest(capture))
        case Wait(step):
            other = session.active.get(step.number)
            return other or refusals.dirty_step(call.journal, step)
        case Ask(step):
            return Unsettled(StoredStep(call.journal, step).preload())
        case Reuse(step):
            return reuse(draft, call, step, session.callers.get(step.number), found)
    earlier = session.callers.get(decision.step.number) if decision.step else None
    return refuse(draft, call, decision, earlier)


def _refusal(
    call: Call, step: StepState, earlier: callers.Caller | None
) -> tuple[SnapguardError | None, str | None]:
    """Why the call may not be taken for this step, or else what to warn of."""
    doubt = doubts.about(call, step, call.journal.detail(step.intent_record, r.Intent), earlier)
    if doubt is None or doubt.advice is None:
        return None, doubt and doubt.difference
    return refusals.ambiguous(call.journal, step, doubt.difference, doubt.advice), None


def refuse(
    draft: Draft, call: Call, decision: Refuse, earlier: callers.Caller | None = None
) -> SnapguardError:
    step = decision.step
    is_a_match = step is not None and decision.why in ("done", "ambiguous")
    if step and is_a_match and (ambiguous := _refusal(call, step, earlier)[0]):
        return ambiguous
    error = refusals.refusal(call.journal, call.request, decision)
    if decision.why == "dirty" and step is not None and not step.stopped_a_call:
        draft.add(r.StoppedACall(step.number))
    return error


def reuse(
    draft: Draft,
    call: Call,
    step: StepState,
    earlier: callers.Caller | None = None,
    found: Mapping[int, Any] | None = None,
) -> Answer | SnapguardError:
    ambiguous, note = _refusal(call, step, earlier)
    if ambiguous is not None:
        return ambiguous
    result = result_of(call.journal, step)
    just_found = found is not None and step.number in found
    if type(result) is Missing and found is not None:
        result = found.get(step.number, result)
    if type(result) is Missing:
        return refusals.no_result(call.journal, step, result.message)
    if note is None and doubts.arguments_differ(step, call):
        note = "arguments outside the key differ"
    elif note is None and earlier is not None and earlier.made_it and not just_found:
        note = "the first call was made in this process"
    answer = Answer(result, StoredStep(call.journal, step), note)
    if note is not None:
        draft.add(r.Reused((step.number,), note))
    return answer


async def wait_for(attempt: Attempt, other: Attempt, driver: Driver) -> None:
    waits = attempt.session.waits
    waits[attempt] = other.number
    try:
        blocks_its_loop = not driver.is_async and other.thread == attempt.thread
        if not other.has_ended and (blocks_its_loop or _waits_for_itself(attempt, waits.copy())):
            raise UsageError(
                f"This call of {attempt.call.tool.name} would wait for step {other.number}, which "
                "cannot finish until the call returns. Make the call after that step has ended."
            )
        await driver.wait(other.end_to_wait_for())
    finally:
        del waits[attempt]


def _waits_for_itself(attempt: Attempt, waits: dict[Attempt, int]) -> bool:
    """A step cannot finish while a call inside it waits."""
    ancestors = attempt.call.request.ancestors
    needed: set[int] = set()
    more = {waits[attempt]} if ancestors else set()
    while more:
        needed |= more
        inside = (n for w, n in waits.items() if needed.intersection(w.call.request.ancestors))
        more = set(inside) - needed
    return bool(needed.intersection(ancestors))
