"""`settle_after` and `idempotent_for`, by real, frozen and disagreeing clocks."""

import asyncio
import datetime as dt
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import stamina
import tenacity
from freezegun import freeze_time

import snapguard
from snapguard import Applied, DirtyStep, NotApplied, NotVerified, Rejected, ToolTimeout, guard
from snapguard._os.clock import steady
from tests.support import KILLED, cli, python, raises, script

DAY = 86_400


def nothing_there(step):
    return NotApplied()


def statuses(run):
    return [step.status for step in run.steps()]


def test_a_call_waits_out_the_window_before_it_believes_not_applied(any_store, run, tool):
    asked = []
    look = lambda step: asked.append(steady()) or NotApplied()  # noqa: E731
    send = tool(OSError(), "sent", reconcile=look, settle_after=0.3)
    before = steady()
    raises(OSError, send)
    assert (send(), statuses(run)) == ("sent", ["not_applied", "done"])
    assert asked[-1] - before >= 0.3 and len(set(send.keys)) == 1


def test_applied_is_believed_as_soon_as_it_shows(run, tool):
    answers = [NotApplied(), None, Applied("late")]
    send = tool(OSError(), reconcile=lambda step: answers.pop(0), settle_after=DAY)
    raises(OSError, send)
    assert (send(), statuses(run)) == ("late", ["done"])


def test_a_persons_verdict_ends_the_wait(run, tool):
    def look(step):
        with snapguard.connect().operate("r") as operator:
            operator.resolve(step.number, applied=True, result="by hand")

    send = tool(OSError(), reconcile=look, settle_after=DAY)
    raises(OSError, send)
    assert send() == "by hand"


def test_the_timeout_ends_the_wait_and_blocks_no_target(run, tool):
    run.ledger.add(["ana"])
    send = tool(OSError(), reconcile=nothing_there, settle_after=DAY, timeout=1, target="to")
    raises(OSError, send)
    refusal = raises(DirtyStep, send).value
    assert DAY - 200 < refusal.retry_after < DAY and "make the same call again" in str(refusal)
    assert pickle.loads(pickle.dumps(refusal)).retry_after == refusal.retry_after
    assert [entry.target for entry in run.ledger.pending()] == ["ana"]


@pytest.mark.timeout(60)
def test_freezegun_moves_the_window_and_no_wait_hangs(run, tool):
    send = tool(OSError(), "sent", reconcile=nothing_there, settle_after=DAY)
    with freeze_time("2030-01-01") as clock:
        raises(OSError, send)
        clock.tick(DAY - 5)
        assert run.reconcile() == []
        assert raises(DirtyStep, send).value.retry_after == 5
        clock.tick(5)
        assert send() == "sent"


def test_an_answer_that_was_asked_for_inside_the_window_is_not_believed(run, tool):
    with freeze_time("2030-01-01") as clock:
        slow = lambda step: clock.tick(DAY) and NotApplied()  # noqa: E731
        send = tool(OSError(), reconcile=slow, settle_after=60)
        raises(OSError, send)
        assert run.reconcile() == []
        assert [step.status for step in run.reconcile()] == ["not_applied"]


@pytest.mark.parametrize("options", [{}, {"reconcile": lambda step: None, "settle_after": 1e-6}])
def test_retry_after_is_none_where_time_will_not_help(run, tool, options):
    send = tool(OSError(), **{"settle_after": DAY} | options)
    raises(OSError, send)
    assert raises(DirtyStep, send).value.retry_after is None


@pytest.mark.parametrize("options", [{"idempotent": True}, {"idempotent_for": DAY}])
def test_a_tool_that_may_retry_waits_for_stragglers_too(run, tool, options):
    send = tool(OSError(), "sent", settle_after=0.3, **options)
    before = steady()
    raises(OSError, send)
    assert (send(), statuses(run)) == ("sent", ["done", "done"])
    assert steady() - before >= 0.3


def test_a_no_from_verify_is_too_soon_to_be_proof(run, tool):
    answers = [False, False, True]
    send = tool("sent", verify=lambda s: answers.pop(0), safe_errors=NotVerified, settle_after=DAY)
    raises(NotVerified, send)
    assert (send(), statuses(run)) == ("sent", ["done"])


def test_the_window_opens_when_a_timed_out_body_really_ends():
    release = threading.Event()

    @guard(reconcile=nothing_there, settle_after=60, timeout=0.01)
    def send():
        release.wait()
        raise OSError

    with freeze_time("2030-01-01") as clock:
        with snapguard.run("r"):
            raises(ToolTimeout, send)
            clock.tick(DAY)
            assert raises(DirtyStep, send).value.retry_after == 60
            release.set()
        with snapguard.run("r", wait=60) as run:
            clock.tick(59)
            assert run.reconcile() == []
            clock.tick(1)
            assert len(run.reconcile()) == 1


KILLED_IN_SEND = """
@guard(name="page", reconcile=lambda step: snapguard.NotApplied(), settle_after=3600)
def send():
    die()

if __name__ == "__main__":
    with snapguard.run("r"):
        send()
"""


@pytest.mark.parametrize("by", ["an owner", "an operator"])
def test_after_a_kill_the_window_opens_when_the_death_is_recorded(by):
    assert python(script(KILLED_IN_SEND)).returncode == KILLED
    send = guard(lambda: None, name="page", reconcile=nothing_there)
    operator = snapguard.connect().operate("r")
    with freeze_time(dt.datetime.now() + dt.timedelta(days=3)) as clock, operator:
        if by == "an owner":
            with snapguard.run("r"):
                pass
        else:
            assert operator.reconcile() == []
        clock.tick(3599)
        assert operator.reconcile() == []
        clock.tick(1)
        assert [step.status for step in operator.reconcile()] == ["not_applied"]
    del send


def test_the_command_never_waits_and_says_when_to_ask_again():
    assert python(script(KILLED_IN_SEND)).returncode == KILLED
    answer = cli("reconcile", "r", "--app", "agent.py")
    assert answer.returncode == 1 and "ask again in 3," in answer.stdout


def test_an_option_that_is_added_later_covers_earlier_steps(run, tool):
    with freeze_time("2030-01-01") as clock:
        for to in ("ana", "bo"):
            raises(OSError, tool(OSError(), key="to"), to)
        clock.tick(59)
        assert tool("sent", key="to", idempotent_for=60)("bo") == "sent"
        send = tool("sent", key="to", reconcile=nothing_there, settle_after=60, timeout=0.5)
        assert raises(DirtyStep, send).value.retry_after == 1
        clock.tick(1)
        assert send() == "sent"


def test_a_key_lives_from_its_first_attempt(run, tool):
    send = tool(OSError(), OSError(), idempotent=True, idempotent_for=DAY)
    with freeze_time("2030-01-01") as clock:
        raises(OSError, send)
        clock.tick(DAY - 1)
        raises(OSError, send)
        clock.tick(1)
        assert raises(DirtyStep, send).value.retry_after is None
    assert len(send.keys) == 2 and len(set(send.keys)) == 1


def test_a_key_that_expires_during_reconcile_is_not_used(run, tool):
    with freeze_time("2030-01-01") as clock:
        send = tool(OSError(), idempotent_for=60, reconcile=lambda step: clock.tick(60))
        raises(OSError, send)
        raises(DirtyStep, send)


@pytest.mark.parametrize("days", [-2, 2])
def test_on_postgres_a_machines_own_clock_changes_nothing(postgres_url, tool, days):
    def skewed(sign):
        return freeze_time(dt.datetime.now() + sign * dt.timedelta(days=days))

    brief = tool(OSError(), idempotent_for=1e-6)
    lasting = tool(OSError(), "sent", idempotent_for=DAY)
    slow = tool(OSError(), reconcile=nothing_there, settle_after=DAY, timeout=0.5)
    quick = tool(OSError(), "sent", reconcile=nothing_there, settle_after=0.1)
    with skewed(-1), snapguard.run("r", store=postgres_url):
        for to, send in enumerate((brief, lasting, slow, quick)):
            raises(OSError, send, to)
    with skewed(1), snapguard.run("r", store=postgres_url):
        raises(DirtyStep, brief, 0)
        assert DAY - 200 < raises(DirtyStep, slow, 2).value.retry_after < DAY
        assert (lasting(1), quick(3)) == ("sent", "sent")


def test_the_wait_leaves_the_loop_free_and_can_be_cancelled():
    async def main():
        asked = asyncio.Event()

        async def look(step):
            asked.set()

        @guard(reconcile=look, settle_after=DAY)
        async def send():
            raise OSError

        async with snapguard.run("r") as run:
            await asyncio.gather(send(), return_exceptions=True)
            waiting = asyncio.create_task(send())
            await asked.wait()
            waiting.cancel()
            await asyncio.wait([waiting])
        return waiting.cancelled(), statuses(run), run.status

    assert asyncio.run(main()) == (True, ["dirty"], "paused")


RETRIED = (OSError, Rejected, DirtyStep)


@pytest.mark.parametrize(
    "retry",
    [
        stamina.retry(on=RETRIED, wait_initial=0.001, wait_max=0.001, wait_jitter=0),
        tenacity.retry(stop=tenacity.stop_after_attempt(9), reraise=True),
    ],
    ids=["stamina", "tenacity"],
)
def test_a_retry_library_around_a_guard_is_safe(run, tool, retry):
    answers = [NotApplied(), Applied("late")]
    send = tool(Rejected(), OSError(), reconcile=lambda step: answers.pop(0), settle_after=DAY)
    assert (retry(send)(), len(send.keys)) == ("late", 2)
    blind = tool(OSError())
    raises(DirtyStep, retry(blind), "bo")
    assert len(blind.keys) == 1


@pytest.mark.parametrize(
    ("repeat", "settle_after", "status"),
    [("run", 1e-6, "not_applied"), ("reuse", 1e-6, "dirty"), ("reuse", None, "not_applied")],
)
@pytest.mark.parametrize("timeout", [None, 60])
def test_a_look_that_was_answered_from_the_record(
    run, tool, caplog, repeat, settle_after, status, timeout
):
    search = guard(lambda to: [], name="search", repeat=repeat)
    look = lambda step: Applied() if search(step.args["to"]) else NotApplied()  # noqa: E731
    send = tool(OSError(), reconcile=look, settle_after=settle_after, timeout=timeout)
    search("ana"), raises(OSError, send), run.reconcile()
    assert run.step(2).status == status
    assert ("looks things up" in caplog.text) == (repeat == "reuse")


@pytest.mark.parametrize("between", [[], [0]])
@pytest.mark.parametrize("how", [{"reconcile": lambda s: Applied("set")}, {"idempotent_for": DAY}])
def test_a_repeatable_call_that_meets_an_overtaken_step_warns(run, tool, caplog, between, how):
    scale = tool(OSError(), "set", "set", repeat="run", **how)
    raises(OSError, scale, 5)
    assert [scale(replicas) for replicas in (*between, 5)][-1] == "set"
    assert ("has been called since" in caplog.text) == bool(between)


def test_a_waiter_also_waits_out_the_window_of_a_retry_that_another_made(run):
    began, both_asked = [], threading.Barrier(2)
    lacks_answer = threading.local()

    def look(step):
        if step.number == 1 and not hasattr(lacks_answer, "once"):
            lacks_answer.once = both_asked.wait()

    @guard(idempotent=True, settle_after=1, reconcile=look)
    def send():
        began.append(steady())
        if len(began) < 3:
            raise OSError

    with freeze_time(dt.datetime.now() - dt.timedelta(days=1)):
        raises(OSError, send)
    with ThreadPoolExecutor() as pool:
        errors = [call.exception() for call in [pool.submit(run.bind(send)) for _ in range(2)]]
    assert errors.count(None) == 1 and began[2] - began[1] >= 1


def test_leaving_the_run_ends_a_wait_in_another_thread(tool):
    asked = threading.Event()
    send = tool(OSError(), "sent", reconcile=lambda step: asked.set(), settle_after=DAY)
    with ThreadPoolExecutor() as pool:
        with snapguard.run("r") as run:
            raises(OSError, send)
            waiting = pool.submit(run.bind(send))
            asked.wait()
        assert isinstance(waiting.exception(60), DirtyStep) and len(send.keys) == 1
