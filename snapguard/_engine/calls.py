"""A call whose body runs in this process, for blocking and async tools alike."""

import inspect

from snapguard._engine import admission, bodies, context, refusals
from snapguard._engine.bodies import Body
from snapguard._engine.context import Place
from snapguard._engine.drivers import Driver, turn_async
from snapguard._engine.endings import Ending
from snapguard._model import records as r
from snapguard._model.errors import SnapguardError
from snapguard._os import signals
from snapguard._tools import doubts
from snapguard._tools.call import Call
from snapguard._tools.tool import Bound, Tool


async def perform(
    place: Place, tool: Tool, bound: Bound, body: Body, driver: Driver, undoes: tuple[int, ...] = ()
) -> Ending:
    """Guard one call. With the async driver, `body` returns an awaitable. Raises a refusal."""
    session, around, runner = place.session, place.runners, None
    session.add_user(from_a_body=bool(around) and around[-1].number in session.active)
    try:
        try:
            if session.tools.get(tool.name) is not tool:
                session.take_tool(tool)
            ancestors = tuple(outer.number for outer in around) if around else ()
            call = Call(session.journal, tool, bound, place.scope, ancestors, undoes)
            if call.has_secrets:
                context.share_secrets(place, call.secrets)
            if call.has_optional_fields:
                await _add_earlier_spellings(place, call, driver)
            if context.has_streams() and not around:
                await _note_streams(call, driver)
            runner = session.new_runner(session, call)
            answer = await runner.begin(driver)
        except SnapguardError as refusal:
            context.tell_observer(refusal)
            raise
        if answer is not None:
            context.tell_observer(answer.reused)
            return answer

        signals.deliver()  # the last moment at which nothing has happened
        runner.start()
        inside = Place(session, place.scope, (*around, runner), place.outer)
        if driver.is_async:
            ending = await bodies.run_async(inside, body, driver)
        elif runner.timeout is None:
            ending = bodies.run_here(inside, body)
        else:
            ending = await bodies.run_in_thread(inside, body)
        if tool.wraps_async and not driver.is_async and inspect.iscoroutine(ending.result):
            driver, result = await turn_async(), ending.result
            ending = await bodies.run_async(inside, lambda: result, driver)
        if ending.error is not None:
            context.share_secrets(place, call.secrets)  # a long call's may have been forgotten
        return await runner.finish(ending, driver) if runner.phase == "running" else ending
    finally:
        if runner is not None and runner.phase != "ended":
            runner.close()
        session.drop_user()


async def _add_earlier_spellings(place: Place, call: Call, driver: Driver) -> None:
    session, tool = place.session, call.tool.name
    if tool not in session.shapes:
        past = session.past
        session.shapes[tool] = await driver.offload(lambda: admission.earlier_shapes(past, tool))
    call.also_as(session.shapes[tool])


async def _note_streams(call: Call, driver: Driver) -> None:
    """A generator that waits inside a scope or a run may have been meant to lend it to this call.

    In 1.0 it did, so a call that 1.0 recorded there is doubtful, and never taken for new.
    """
    if (lent := context.between_items()) is None:
        return
    journal = lent.session.journal
    call.beside = journal.run_id, lent.scope
    as_lent = Call(journal, call.tool, call.bound, lent.scope).request.identity

    def check() -> None:
        for step in journal.read(lambda now: [now.finished(as_lent), *now.unfinished(as_lent)]):
            if step and journal.detail(step.intent_record, r.Intent).traits is None:
                raise refusals.ambiguous(journal, step, *doubts.LENT)

    if as_lent != call.request.identity and call.request.repeat != "run":
        await driver.offload(check)
