"""Steps whose body an outsider runs: announced in one process, and reported in another."""

from collections.abc import Callable

from msgspec.structs import replace

from snapguard._engine import admission
from snapguard._engine.drivers import BLOCKING, drive
from snapguard._engine.endings import Ending
from snapguard._engine.executor import Executor
from snapguard._engine.runner import Runner
from snapguard._journal.jobs import Draft
from snapguard._journal.journal import Journal
from snapguard._journal.stored import StoredStep
from snapguard._model import records as r
from snapguard._model.executors import Outsider, Ticket
from snapguard._model.rules import admitting, ending, settling
from snapguard._model.step_state import StepState
from snapguard._os import processes
from snapguard._tools.call import Call


def begin(call: Call, ticket: Ticket, asked_at: float) -> Ending | None:
    """None once the intent is durable and the body may start. Raises a refusal.

    `asked_at` is when the outsider asked, which tells a retry from a parallel call.
    """
    journal, request = call.journal, replace(call.request, ticket=ticket)
    _give_up(journal, lambda step, _, seen: settling.is_retried_by(step, request, asked_at, seen))
    return drive(Runner(Executor(journal, ticket), call).begin(BLOCKING))


def report(call: Call, ticket: Ticket, how: Ending) -> StoredStep | None:
    """Record an outcome, however late. None if the call was never begun and has no place."""
    journal, executor = call.journal, Executor(call.journal, ticket)

    def locate(draft: Draft) -> int | None:
        request = admission.request_for(draft.state, call, executor)
        found = admitting.after_the_fact(draft.state, request)
        if isinstance(found, admitting.Start):
            memory = executor.memory_before()(draft)
            return admission.add_intent(draft, call, executor, found, memory)
        return found.step.number if found else None

    if (number := journal.transact(locate)) is None:
        return None
    runner = Runner(executor, call)
    journal.read(lambda state: runner.adopt(state.step(number)))
    drive(runner.finish(how, BLOCKING))
    return journal.read(lambda state: StoredStep(journal, state.step(number)))


def withdraw(call: Call, ticket: Ticket) -> None:
    """The outsider says that the body never started. It is no failure of the call's target."""
    request = replace(call.request, ticket=ticket)

    def build(draft: Draft) -> None:
        step = admitting.announced(draft.state, request)
        if step is not None and settling.may_be_withdrawn(step):
            draft.add(ending.ended(step.number, ending.Report("never started")), r.Outcome())

    call.journal.transact(build)


def take_over(journal: Journal, outsider: Outsider) -> list[StoredStep]:
    """What this outsider's predecessors never reported is now dirty. Returns what is still out."""
    _give_up(journal, lambda _, earlier, seen: settling.has_moved_on(earlier, outsider, seen))
    return journal.read(
        lambda state: [StoredStep(journal, step) for step in state.running() if step.is_outside]
    )


def _give_up(
    journal: Journal, is_over: Callable[[StepState, Outsider, settling.Sighting], bool]
) -> None:
    def build(draft: Draft) -> None:
        over = [
            step
            for step in draft.state.running()
            if isinstance(step.executor, Ticket)
            and is_over(step, step.executor.outsider, _sighting(step.executor.outsider))
        ]
        for step in over:
            draft.add(ending.ended(step.number, ending.Report("unreported")), r.Outcome())

    journal.transact(build)


def _sighting(outsider: Outsider) -> settling.Sighting:
    if not processes.is_visible(outsider.process):
        return "out of sight"
    return "gone" if processes.is_gone(outsider.process) else "alive"
