"""Steps whose body another program runs: begun in one process and reported in another.

Nobody owns such a step, so nothing notices when its program dies or drops the call. It stays
running until it is reported or settled, or until its holder is known to have moved on.
"""

import time
from collections.abc import Callable
from typing import Literal

import msgspec

from snapguard._engine import admission, refusals
from snapguard._engine.admission import Answer
from snapguard._engine.bodies import Ending
from snapguard._engine.runner import add_intent
from snapguard._journal.jobs import Draft
from snapguard._journal.journal import Journal
from snapguard._journal.snapshots import Capture
from snapguard._journal.stored import StoredStep
from snapguard._model import records as r
from snapguard._model.errors import SnapguardError
from snapguard._model.owner import Owner
from snapguard._model.rules.admitting import Ask, Refuse, Reuse, Start, Wait, decide
from snapguard._model.state import RunState
from snapguard._model.step import Step
from snapguard._model.step_state import StepState
from snapguard._os import processes
from snapguard._tools.call import Call
from snapguard._tools.outcomes import Kept, keep_error, keep_raised, keep_result

_UNREPORTED = "it never reported back, so it was either declined or cut short"


class Holder(msgspec.Struct, frozen=True, array_like=True):
    """Who runs a body. A process serves one session at a time, and a session has many agents."""

    session: str
    agent: str
    process: Owner

    def succeeds(self, earlier: "Holder") -> bool:
        """Whether this holder's going on shows that the earlier one's calls are over."""
        if processes.is_gone(earlier.process):
            return True
        if earlier.session == self.session:
            return earlier.agent == self.agent
        return earlier.process == self.process


class Ticket(msgspec.Struct, frozen=True, array_like=True):
    """Stored as JSON in the step's first record."""

    call_id: str
    holder: Holder


class CutShort(TimeoutError):
    """Reported for a body that was interrupted, and so may or may not have acted."""


_decode = msgspec.json.Decoder(Ticket).decode


def begin(call: Call, ticket: Ticket, asked_at: float) -> Answer | None:
    """None once the intent is durable and the body may start. Raises a refusal.

    `asked_at` is when the holder asked. A step begun after that is a parallel call, and this one
    cannot be a retry of it.
    """

    def is_retried(step: StepState, earlier: Ticket) -> bool:
        if earlier.call_id == ticket.call_id and earlier.holder.session == ticket.holder.session:
            return False
        if step.started_at >= asked_at or set(step.began.identity).isdisjoint(identity):
            return False
        # A warning costs less than a repeat, so a holder out of sight is not taken to be alive.
        is_visible = processes.is_visible(earlier.holder.process)
        return not is_visible or ticket.holder.succeeds(earlier.holder)

    def build(draft: Draft) -> Answer | SnapguardError | None:
        known = _find(draft.state, call, ticket)
        if known and known.status == "running" and known.began.arguments == call.digest:
            return None  # the same call, announced twice
        match decision := _decide(draft.state, call):
            case Start(retry_of):
                _add_intent(draft, call, retry_of, ticket)
                return None
            case Reuse(step):
                return admission.reuse(draft, call, step)
            case Refuse():
                return admission.refuse(draft, call, decision)
        return refusals.dirty_step(call.journal, decision.step)

    identity = call.request.identity
    _give_up(call.journal, is_retried)
    verdict = call.journal.transact(build)
    if isinstance(verdict, SnapguardError):
        raise verdict
    if verdict is not None and verdict.note is None:
        call.journal.transact(lambda draft: draft.add(r.Reused((verdict.step.number,))))
    return verdict


def take_over(journal: Journal, holder: Holder) -> list[StoredStep]:
    """What this holder's predecessors never reported is now dirty. Returns what is still out."""
    _give_up(journal, lambda step, earlier: holder.succeeds(earlier.holder))
    return journal.read(
        lambda state: [StoredStep(journal, s) for s in state.running() if s.began.ticket]
    )


def report(call: Call, ticket: Ticket, ending: Ending) -> StoredStep | None:
    """Record an outcome, however late. None if the call was never begun and has no place."""
    journal = call.journal

    def locate(draft: Draft) -> int | None:
        if known := _find(draft.state, call, ticket):
            return known.number
        # It ran unannounced. Recording it still keeps it from being repeated.
        decision = _decide(draft.state, call)
        if isinstance(decision, Start):
            return _add_intent(draft, call, decision.retry_of, ticket)
        return None if call.request.target else _add_intent(draft, call, None, ticket)

    number = journal.transact(locate)
    return None if number is None else record_ending(call, number, ending)


def withdraw(call: Call, ticket: Ticket) -> None:
    """The holder says that the body never started. It is no failure of the call's target."""

    def build(draft: Draft) -> None:
        step = _find(draft.state, call, ticket)
        if step is not None and (step.status == "running" or is_unreported(step)):
            draft.add(r.Ended(step.number, "not_applied", cause="pause"), r.Outcome())

    call.journal.transact(build)


def is_unreported(step: Step | StepState) -> bool:
    return step.status == "dirty" and step.error == _UNREPORTED


def record_ending(call: Call, number: int, ending: Ending) -> StoredStep:
    """Say what became of a step's body, without owning the run."""
    journal = call.journal
    status: Literal["done", "dirty"] = "done"
    summary = None
    if ending.error is None:
        intent = journal.read(lambda state: StoredStep(journal, state.step(number))).intent()
        kept = keep_result(journal, call.tool.name, intent, ending.result, call.secrets)
    else:
        summary, detail = keep_error(ending.error, call.secrets)
        if call.tool.options.errors_finish and not isinstance(ending.error, CutShort):
            kept = keep_raised(detail)
        else:
            status, kept = "dirty", Kept(detail, {})

    def build(draft: Draft) -> None:
        step = draft.state.step(number)
        has_returned = step.result_record and not step.settled_by
        if not has_returned and (summary is None or summary != step.error):
            took = max(0.0, time.time() - step.started_at)
            draft.add(
                r.Ended(number, status, took, None, summary, "error" if summary else None), *kept
            )

    journal.transact(build)
    return journal.read(lambda state: StoredStep(journal, state.step(number)))


def _decide(state: RunState, call: Call) -> Start | Reuse | Wait | Refuse:
    """A tool that is only data has no `reconcile`, so asking about a dirty step finds nothing."""
    asked: dict[int, bool] = {}
    request = admission.request_for(state, call, {})
    while isinstance(decision := decide(state, request, asked), Ask):
        asked[decision.step.number] = False
    return decision


def _add_intent(draft: Draft, call: Call, retry_of: StepState | None, ticket: Ticket) -> int:
    memory = Capture(0, draft.state.memory, {})
    return add_intent(draft, call, retry_of, memory, msgspec.json.encode(ticket).decode())


def _find(state: RunState, call: Call, ticket: Ticket) -> StepState | None:
    """The step of this call id: in the same session, or else one that still has no outcome."""
    spelled, elsewhere = msgspec.json.encode(ticket.call_id).decode(), None
    for step in state.steps(newest_first=True):
        stored = step.began.ticket
        if stored and stored.startswith(spelled, 1) and step.began.tool == call.tool.name:
            if _decode(stored).holder.session == ticket.holder.session:
                return step
            if is_unreported(step):
                elsewhere = elsewhere or step
    return elsewhere


def _give_up(journal: Journal, is_over: Callable[[StepState, Ticket], bool]) -> None:
    def build(draft: Draft) -> None:
        over = [
            number
            for number, step in draft.state.running.items()
            if step.began.ticket is not None and is_over(step, _decode(step.began.ticket))
        ]
        for number in over:
            draft.add(r.Ended(number, "dirty", error=_UNREPORTED, cause="error"), r.Outcome())

    journal.transact(build)
