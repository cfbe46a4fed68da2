"""`when="late"`: an effect that lands after its caller has given up."""

import asyncio
from contextlib import suppress

import pytest
from freezegun import freeze_time

import snapguard
from snapguard import Applied, DirtyStep, NotApplied, ToolTimeout, current_step, guard
from snapguard.testing import Faults, SimulatedCrash
from tests.support import raises

DAY = 86_400


@pytest.fixture(params=["sync", "async", "stream"])
def sender(request):
    def make(outbox, **options):
        def look(step):
            return Applied([]) if step.idempotency_key in outbox else NotApplied()

        def send():
            outbox.append(current_step().idempotency_key)

        async def awaited():
            await asyncio.sleep(0)
            send()

        def streamed():
            yield send()

        body = {"sync": send, "async": awaited, "stream": streamed}[request.param]
        tool = guard(body, name="send", **{"reconcile": look} | options)
        finish = {"sync": id, "async": asyncio.run, "stream": list}[request.param]

        def agent():
            with snapguard.run("r"):
                finish(tool())

        return agent

    return make


@pytest.mark.parametrize(
    ("settle_after", "delay", "count"),
    [(None, None, 2), (DAY, None, 1), (120, 90, 1), (120, 120, 1), (60, 90, 2), (None, 0, 1)],
)
@pytest.mark.parametrize("fault", ["timeout", "crash"])
def test_only_a_long_enough_window_stops_the_duplicate(
    snapguard_faults, sender, fault, settle_after, delay, count
):
    agent = sender(outbox := [], settle_after=settle_after)
    getattr(snapguard_faults, fault)("send", when="late", delay=delay)
    raises((ToolTimeout, SimulatedCrash), agent)
    assert outbox == []
    agent()
    assert len(outbox) == count


def test_it_works_on_postgres_and_on_a_frozen_clock(any_store, sender):
    agent = sender(outbox := [], settle_after=DAY)
    with Faults() as faults, freeze_time("2030-01-01"):
        faults.error("send", ConnectionResetError, when="late")
        raises(ConnectionResetError, agent)
        agent()
    assert len(outbox) == 1


def test_the_tools_timeout_still_cuts_each_wait_short(snapguard_faults, sender):
    agent, refusals = sender(outbox := [], settle_after=100, timeout=30), 0
    snapguard_faults.timeout("send", when="late")
    raises(ToolTimeout, agent)
    for refusals in range(9):  # noqa: B007
        with suppress(DirtyStep):
            agent()
            break
    assert (refusals, len(outbox)) == (3, 1)


def test_it_lands_before_a_retry_that_nothing_asked_about_or_else_at_the_end(sender):
    agent = sender(outbox := [], reconcile=None)
    with Faults() as faults:
        faults.timeout("send", when="late")
        faults.timeout("send", when="late", call=2)
        raises(ToolTimeout, agent)
        snapguard.connect().operate("r").resolve(1, applied=False)
        raises(ToolTimeout, agent)
        assert len(outbox) == 1
    assert len(outbox) == 2


def test_a_late_body_that_raises_fails_the_test():
    with pytest.raises(AssertionError, match="late body"), Faults() as faults, snapguard.run("r"):
        faults.timeout("send", when="late")
        raises(ToolTimeout, guard(lambda: 1 / 0, name="send"))


@pytest.mark.parametrize(("when", "delay"), [("after", 1), ("late", -1), ("late", "1")])
def test_a_wrong_delay_is_refused(snapguard_faults, when, delay):
    raises(snapguard.UsageError, snapguard_faults.crash, "send", when, delay=delay)
