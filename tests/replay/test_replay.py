import asyncio
import copy
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

import snapguard
from snapguard import Applied, DirtyStep, ReplayDiverged, UsageError, current_step, guard
from tests.support import KILLED, effects, python, script

ran = []


@pytest.fixture(autouse=True)
def nothing_ran():
    ran.clear()


@guard(target="host")
def patch(host):
    ran.append(host)
    snapguard.current_run().memory.cursors["last"] = host
    return {"host": host, "at": len(ran)}


@guard(repeat="run", idempotent=True, timeout=60)
def poll():
    ran.append("poll")
    return len(ran)


@guard(safe_errors=ValueError, reconcile=lambda step: ran.append("asked") or Applied("found"))
def send(to, body="Hi"):
    ran.append(to)
    if to == "lost":
        raise OSError("reset with token=hunter22")
    return to


def records():
    return snapguard.connect()._journals.backend.open("r").end()


def wave():
    seen = []
    with snapguard.run("r") as run:
        run.ledger.add(f"web-{n}" for n in range(200))
        while entries := run.ledger.pending(1):
            run.memory.cursors["next"] = entries[0].target
            before = copy.deepcopy(run.memory.cursors), run.ledger.counts()
            seen.append((before, patch(entries[0].target)))
        return seen, run.memory.cursors, [(e.target, e.bucket) for e in run.ledger.entries()]


def test_a_replay_has_the_originals_memory_ledger_and_results():
    seen, memory, ledger = wave()
    end = records()
    for first in (1, 37, 200):
        with snapguard.replay("r", from_step=first) as run:
            assert run.memory == snapguard.inspect("r").step(first).memory
            assert len(run.steps()) == run.ledger.counts()["passed"] == first - 1
            assert wave() == (seen[first - 1 :], memory, ledger)
    assert (len(ran), records()) == (200, end)


def test_repeated_identities_come_in_step_order_and_earlier_calls_are_answered():
    with snapguard.run("r"):
        assert [send("ana"), poll(), poll(), poll()] == ["ana", 2, 3, 4]
    with snapguard.replay("r"):
        assert [poll(), poll(), poll(), send("ana"), send("ana")] == [2, 3, 4, "ana", "ana"]
        with pytest.raises(ReplayDiverged, match="already replayed"):
            poll()
    with snapguard.replay("r", from_step=3):
        assert [send("ana"), poll(), poll()] == ["ana", 3, 4]
    assert len(ran) == 4


def test_errors_come_back_and_are_settled_as_they_were():
    def agent():
        with pytest.raises(OSError) as error:
            send("lost")
        return str(error.value), send("lost")

    with snapguard.run("r"):
        agent()
    for first in (1, 2):
        with snapguard.replay("r", from_step=first):
            if first == 1:
                assert agent() == ("reset with token=[redacted]", "found")
            assert send("lost") == "found"
    assert ran == ["lost", "asked"]


def test_a_killed_step_and_an_error_whose_class_is_not_loaded():
    agent = script("""
        class Odd(Exception): pass
        @guard(name="act")
        def act(how):
            if how == "kill": die()
            raise Odd("strange")
        with snapguard.run("r"):
            try: act("raise")
            except Odd: act("kill")
    """)
    assert python(agent).returncode == KILLED
    act = guard(name="act")(lambda how: ran.append(how))
    with snapguard.replay("r") as run:
        with pytest.raises(snapguard.RecordedError, match="Odd: strange"):
            act("raise")
        for _ in range(2):
            with pytest.raises(DirtyStep):
                act("kill")
        assert [step.status for step in run.steps()] == ["dirty", "dirty"]
    assert ran == []


def test_a_call_with_no_record_shows_the_difference():
    with snapguard.run("r"):
        send("bo", "Other")
        send("ana", "Hello")
    with snapguard.replay("r"):
        with pytest.raises(ReplayDiverged, match='step 2: body was "Hello" and is now "Hello!"'):
            send("ana", "Hello!")
        with pytest.raises(ReplayDiverged, match="never called"):
            poll()


def test_live_steps_need_permission_unless_harmless():
    with snapguard.run("r"):
        send("ana")
        send("bo")
        poll()
    for live in ([2], ["send"], [send], ["typo"]):
        with pytest.raises(UsageError), snapguard.replay("r", live=live):
            pass
    ran.clear()
    with snapguard.replay("r", live=["poll"]):
        assert (send("ana"), poll()) == ("ana", 1)
    with snapguard.replay("r", from_step=2, live=["send"], allow_effects=True):
        assert [send("ana"), send("bo"), send("bo")] == ["ana", "bo", "bo"]
    assert ran == ["poll", "bo"]


def test_nested_steps():
    @guard
    async def outer():
        ran.append("outer")
        return send("ana"), send("bo"), current_step().number

    async def replayed(**options):
        async with snapguard.replay("r", **options) as run:
            return await outer(), [step.status for step in run.steps()]

    with snapguard.run("r"):
        wanted = asyncio.run(outer()), ["done"] * 3
    ran.clear()
    assert asyncio.run(replayed()) == asyncio.run(replayed(from_step=3)) == wanted
    assert ran == []
    assert (asyncio.run(replayed(live=[1], allow_effects=True)), ran) == (wanted, ["outer"])


def test_no_thread_or_child_process_reaches_the_real_run(monkeypatch):
    agent = script("""
        @guard(name="send")
        def send(to, body="Hi"): effect(to)
        with snapguard.run(sys.argv[1]):
            print(send("ana"))
            send("new")
    """)
    with snapguard.run("r"):
        send("ana")
    end = records()

    def in_a_thread():
        with snapguard.run("r"):
            send("new")

    with snapguard.replay("r"), ThreadPoolExecutor(1) as pool:
        with pytest.raises(ReplayDiverged):
            pool.submit(in_a_thread).result()
        with pytest.raises(UsageError, match="being replayed"):
            snapguard.connect().operate("r").hold()
        same, other = python(agent, "r"), python(agent, "other")
        monkeypatch.setenv("SNAPGUARD_RUN", "r")
        ambient = python(script('guard(name="send")(effect)("new")', "ambient.py"))
        with pytest.raises(snapguard.NoActiveRun):
            pool.submit(send, "new").result()
    assert same.stdout == "ana\n"
    assert all("ReplayDiverged" in child.stderr for child in (same, other, ambient))
    assert (ran, effects(), records()) == (["ana"], [], end)
    with snapguard.run("r"):
        assert send("new") == "new"


def test_a_rollback_replays_without_undoing_again():
    book = guard(undo=lambda step: ran.append("undo"))(lambda: current_step().number)

    def agent():
        with snapguard.run("r") as run:
            return book(), book(), len(run.rollback(1)), book()

    assert agent() == (1, 1, 1, 3)
    with snapguard.replay("r"):
        assert agent() == (1, 1, 1, 3)
    assert ran == ["undo"]


@pytest.mark.parametrize("first", [0, 3, "1"])
def test_a_step_that_does_not_exist_is_refused(first):
    with snapguard.run("r"):
        send("ana")
    with pytest.raises(UsageError, match="1 step"), snapguard.replay("r", from_step=first):
        pass


def test_a_plain_thread_cannot_enter_another_run_either():
    def enter(run_id):
        with snapguard.run(run_id):
            send("ana")

    enter("r")
    with snapguard.run("open") as real, ThreadPoolExecutor(1) as pool:
        of_the_real_run = real.bind(enter)
        with snapguard.replay("r"):
            with pytest.raises(ReplayDiverged, match="would really run"):
                pool.submit(enter, "other").result()
            assert ran == ["ana"]
            pool.submit(of_the_real_run, "open").result()
    assert ran == ["ana", "ana"]


def test_a_forked_child_joins_the_replay():
    agent = script("""
        @guard
        def send(): return effect("sent") or 7
        with snapguard.run("r"):
            send()
        with snapguard.replay("r"):
            if not os.fork():
                with snapguard.run("r"):
                    print(send(), flush=True)
                os._exit(0)
            os.wait()
    """)
    assert (python(agent).stdout, effects()) == ("7\n", ["sent"])


@pytest.mark.parametrize(
    "error",
    [
        subprocess.CalledProcessError(3, "make"),
        subprocess.TimeoutExpired("make", 5),
        UnicodeDecodeError("utf-8", b"x", 0, 1, "odd"),
        ExceptionGroup("both", [OSError(), KeyError()]),
    ],
    ids=lambda error: type(error).__name__,
)
def test_an_error_whose_text_needs_its_attributes_keeps_its_class_and_text(error):
    @guard
    def build():
        raise error

    for entry in (snapguard.run, snapguard.replay):
        with entry("r"), pytest.raises(type(error)) as caught:
            build()
    assert (caught.value is error, str(caught.value)) == (False, str(error))


def test_a_live_step_whose_body_cannot_be_reached_is_announced(caplog):
    outer = guard(name="outer")(lambda: poll())
    with snapguard.run("r"):
        outer()

    def said(**options):
        caplog.clear()
        with snapguard.replay("r", allow_effects=True, **options):
            outer()
        return caplog.text

    assert "Make step 1 live too" in said(live=["poll"])
    assert "comes before step 3" in said(live=[2], from_step=3)
    assert ran == ["poll"]
    assert ("will not run live" in said(live=[1, 2]), ran) == (False, ["poll", "poll"])


def test_effects_need_a_clear_yes_also_from_a_tool_that_was_once_harmless():
    with snapguard.run("r"):
        poll()
    changed = guard(poll.__wrapped__)
    with snapguard.replay("r", live=[1]), pytest.raises(UsageError, match="allow_effects"):
        changed()
    with pytest.raises(UsageError, match="True or False"):
        snapguard.replay("r", live=[1], allow_effects="false")
    assert ran == ["poll"]
