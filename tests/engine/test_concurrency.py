import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from freezegun import freeze_time

import snapguard
from snapguard import DirtyStep, NotApplied, ToolTimeout, current_step, guard
from snapguard._journal import probes
from tests.support import KILLED, effects, python, script, start


def statuses(run):
    return [step.status for step in run.steps()]


def test_eight_processes_racing_for_one_run_cause_each_effect_once():
    agent = script("""
        @guard
        def send(n): effect(n)
        print("ready", flush=True)
        sys.stdin.readline()
        with snapguard.run("r", wait=120):
            for n in range(20): send(n)
    """)
    racers = [start(agent) for _ in range(8)]
    for racer in racers:
        racer.stdout.readline()
    for racer in racers:
        racer.stdin.close()
    assert [racer.wait() for racer in racers] == [0] * 8
    assert effects() == [str(n) for n in range(20)]


def test_fifty_identical_calls_in_threads_and_in_tasks():
    ran, together = [], threading.Barrier(50)

    @guard
    def send(to):
        ran.append(to)
        return len(ran)

    @guard
    async def asend(to):
        ran.append(to)
        await asyncio.sleep(0)
        return len(ran)

    def call(_):
        together.wait()
        return send("ana")

    async def main():
        return await asyncio.gather(*(asend("bo") for _ in range(50)))

    with snapguard.run("r") as run, ThreadPoolExecutor(50) as pool:
        assert list(pool.map(run.bind(call), range(50))) == [1] * 50
        assert asyncio.run(main()) == [2] * 50
    assert ran == ["ana", "bo"]


def test_parallel_calls_resume_in_another_order():
    agent = script("""
        @guard
        async def send(n):
            effect(n)
            return n * 10
        async def main(order):
            async with snapguard.run("r"):
                assert await asyncio.gather(*map(send, order)) == [n * 10 for n in order]
                if sys.argv[1:]: die()
        asyncio.run(main(range(20) if sys.argv[1:] else range(39, -1, -1)))
    """)
    assert [python(agent, "die").returncode, python(agent).returncode] == [KILLED, 0]
    assert sorted(map(int, effects())) == list(range(40))


def test_a_waiter_decides_again_and_repeat_run_does_not_wait():
    async def main():
        both = asyncio.Barrier(2)

        @guard
        async def failing():
            await asyncio.sleep(0)
            raise OSError

        @guard(repeat="run")
        async def meeting():
            await both.wait()
            return current_step().idempotency_key

        async with snapguard.run("r"):
            errors = await asyncio.gather(failing(), failing(), return_exceptions=True)
            assert list(map(type, errors)) == [OSError, DirtyStep]
            assert len(set(await asyncio.gather(meeting(), meeting()))) == 2

    asyncio.run(main())


def test_calls_that_would_wait_for_themselves_raise():
    @guard
    def forever():
        return forever()

    async def main():
        both = asyncio.Barrier(2)

        @guard(key="me")
        async def crossing(me, other):
            await both.wait()
            return await crossing(other, me)

        return await asyncio.gather(crossing("a", "b"), crossing("b", "a"), return_exceptions=True)

    with snapguard.run("r"):
        with pytest.raises(snapguard.UsageError, match="matches itself"):
            forever()
        assert {type(error) for error in asyncio.run(main())} == {snapguard.UsageError, DirtyStep}


def test_a_sync_call_does_not_block_the_loop_that_it_waits_for():
    async def main():
        inside, finish = asyncio.Event(), asyncio.Event()

        @guard(target="host")
        async def drain(host):
            inside.set()
            await finish.wait()

        async with snapguard.run("r") as run:
            run.ledger.add(["web"], length=2)
            draining = asyncio.create_task(drain("web"))
            await inside.wait()
            with pytest.raises(snapguard.UsageError, match="would wait for step 1"):
                guard(target="host", position=2)(lambda host: None)("web")
            finish.set()
            await draining

    asyncio.run(main())


def test_a_sync_body_that_outlives_its_timeout():
    release, seen, asked = threading.Event(), [], []

    @guard(timeout=0.01, idempotent=True, reconcile=asked.append, safe_errors=TimeoutError)
    def slow():
        release.wait()
        seen.append(current_step().timed_out)
        return "late"

    with freeze_time("2030-01-01"), snapguard.run("r") as run:
        with pytest.raises(ToolTimeout):
            slow()
        with pytest.raises(DirtyStep, match="still be running"):
            slow()
        run.reconcile()
        run.resolve(1, applied=False)
        with pytest.raises(DirtyStep):
            slow()
    with pytest.raises(snapguard.RunBusy), snapguard.run("r"):
        pass
    release.set()
    with snapguard.run("r", wait=60) as run:
        assert (slow(), statuses(run)) == ("late", ["done"])
    assert (seen, asked) == ([True], [])


def test_a_late_success_is_recorded_before_the_process_exits():
    agent = script("""
        import threading
        @guard(timeout=0.01)
        def slow():
            threading.main_thread().join()
            return "late"
        with snapguard.run("r"): slow()
    """)
    assert "ToolTimeout" in python(agent).stderr
    assert snapguard.inspect("r").step(1).result == "late"


def test_not_applied_is_void_if_the_timed_out_body_is_then_killed():
    program = script("""
        import threading
        settled = threading.Event()

        @guard(timeout=0.01)
        def pay():
            settled.wait()
            effect("paid")
            die()

        with snapguard.run("r") as run:
            try:
                pay()
            except snapguard.ToolTimeout:
                run.resolve(1, applied=False)
                settled.set()
    """)
    assert python(program).returncode == KILLED
    assert "DirtyStep" in python(program).stderr
    assert effects() == ["paid"]


def test_a_body_within_its_timeout_keeps_its_context_and_its_errors():
    @guard(timeout=60)
    def quick(error):
        if error:
            raise TimeoutError("its own")
        return snapguard.current_run().id

    with snapguard.run("r"):
        assert quick(False) == "r"
        with pytest.raises(TimeoutError, match="its own"):
            quick(True)


def test_an_async_timeout_cancels_the_body_even_in_frozen_time():
    @guard(timeout=0.01, safe_errors=Exception, reconcile=lambda step: NotApplied())
    async def slow():
        if current_step().attempt == 1:
            await asyncio.Event().wait()
        return "second"

    async def main():
        async with snapguard.run("r") as run:
            with pytest.raises(ToolTimeout):
                await slow()
            assert statuses(run) == ["dirty"]
            assert await slow() == "second"

    with freeze_time("2030-01-01"):
        asyncio.run(main())


class Gate(probes.Probe):
    """Holds the store still inside its nth write."""

    def __init__(self, nth, loop):
        self.left, self.loop = nth, loop
        self.reached, self.open = asyncio.Event(), threading.Event()

    def before_write(self, run_id, records):
        self.left -= 1
        if not self.left:
            self.loop.call_soon_threadsafe(self.reached.set)
            assert self.open.wait(60), "the event loop was blocked"


@pytest.mark.parametrize(
    ("write", "recorded"), [(1, []), (2, ["not_applied"]), (3, ["done"]), (4, ["done"])]
)
def test_a_cancellation_during_any_write_leaves_a_true_record(monkeypatch, write, recorded):
    monkeypatch.setattr("snapguard._api.entering._RELEASE_SECONDS", 60)
    ran = []

    @guard
    async def send():
        ran.append(1)

    async def agent():
        async with snapguard.run("r"):
            await send()

    async def main():
        gate = Gate(write, asyncio.get_running_loop())
        monkeypatch.setattr(probes, "installed", [gate])
        task = asyncio.create_task(agent())
        await gate.reached.wait()
        task.cancel()
        await asyncio.sleep(0)
        gate.open.set()
        with pytest.raises(asyncio.CancelledError):
            await task
        async with snapguard.run("r") as run:
            assert (statuses(run), len(ran)) == (recorded, recorded.count("done"))
            await send()

    asyncio.run(main())
    assert ran == [1]


@pytest.mark.parametrize("where", ["body", "verify"])
def test_a_cancellation_after_the_body_started_is_dirty(where):
    async def main():
        reached = asyncio.Event()

        async def pause(place):
            if place == where and not reached.is_set():
                reached.set()
                await asyncio.Event().wait()
            return True

        @guard(verify=lambda step: pause("verify"))
        async def send():
            return await pause("body") and "sent"

        async with snapguard.run("r") as run:
            task = asyncio.create_task(send())
            await reached.wait()
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)
            assert statuses(run) == ["dirty"]
            (again,) = await asyncio.gather(send(), return_exceptions=True)
            assert again == "sent" if where == "verify" else isinstance(again, DirtyStep)

    asyncio.run(main())


def test_concurrent_calls_share_commits(monkeypatch):
    commits = []

    class Counting(probes.Probe):
        def after_write(self, run_id, records):
            commits.append(len(records))

    @guard
    async def send(n): ...

    async def main():
        async with snapguard.run("r"):
            gate = Gate(1, asyncio.get_running_loop())
            monkeypatch.setattr(probes, "installed", [gate, Counting()])
            calls = asyncio.gather(*map(send, range(64)))
            await gate.reached.wait()
            gate.open.set()
            await calls

    asyncio.run(main())
    assert max(commits) >= 32
