import asyncio
from pathlib import Path

import pytest

import snapguard
from snapguard import DirtyStep, UsageError, current_step, guard
from tests.support import KILLED, effects, python, script


@pytest.fixture
def run():
    with snapguard.run("r") as run:
        yield run


@pytest.fixture
def world():
    return []


@pytest.fixture
def book(world):
    @guard(undo=lambda step: world.append(f"cancel {step.result}"), compensation="cancel {what}")
    def book(what):
        world.append(what)
        return what

    return book


def statuses(run):
    return [step.status for step in run.steps()]


def test_restore_forgets_no_effect_and_no_snapshot(run, book, world):
    memory = run.memory
    for what in ("flight", "hotel", "car"):
        memory.goal = what
        book(what)
    remaining = run.restore(2)
    assert [step.compensation for step in remaining] == ["cancel hotel", "cancel car"]
    assert (run.memory is memory, memory.goal) == (True, "hotel")
    assert snapguard.inspect("r").memory == run.step(2).memory == memory
    book("hotel")
    run.restore(3)
    assert memory.goal == "car"
    run.restore(0)
    assert (memory, world) == (snapguard.Memory(), ["flight", "hotel", "car"])
    with pytest.raises(UsageError, match="no step 4"):
        run.restore(4)


def test_emptied_memory_stays_empty_after_a_crash():
    start = snapguard.Memory(goal="stale")
    with pytest.raises(OSError), snapguard.run("r", memory=start) as run:
        run.restore(0)
        raise OSError
    with snapguard.run("r", memory=start) as run:
        assert run.memory.goal == ""


def test_after_a_rollback_the_call_runs_again_under_a_new_key(run, book, world):
    for what in ("flight", "hotel", "car"):
        run.memory.goal = what
        book(what)
    assert [step.number for step in run.rollback(2)] == [3, 2]
    assert (run.memory.goal, statuses(run)[:3]) == ("hotel", ["done", "undone", "undone"])
    assert run.rollback(2) == []
    book("flight")
    book("hotel")
    assert world[3:] == ["cancel car", "cancel hotel", "hotel"]
    assert run.steps()[-1].idempotency_key != run.step(2).idempotency_key


def test_it_checks_first_and_skip_leaves_steps_done(run, book, world):
    guard(name="email")(lambda: None)()
    with pytest.raises(ZeroDivisionError):
        guard(name="pay")(lambda: 1 / 0)()
    guard(name="fetch", idempotent=True, repeat="run")(lambda: None)()
    book("car")
    with pytest.raises(DirtyStep):
        run.rollback(1)
    with pytest.raises(UsageError, match=r"step 1 \(email\) has no undo"):
        run.rollback(1, skip=[2])
    with pytest.raises(UsageError, match="is running"):
        guard(name="inside", safe_errors=UsageError)(lambda: run.rollback(4))()
    assert world == ["car"]
    run.rollback(1, skip=[1, 2])
    assert statuses(run)[:4] == ["done", "dirty", "done", "undone"]


def test_a_parents_undo_covers_its_descendants(run, book, world):
    @guard(undo=lambda step: world.append("cancel trip"))
    def trip():
        book("flight")
        guard(name="no undo")(lambda: None)()

    trip()
    run.rollback(1)
    assert (world, statuses(run)[:3]) == (["flight", "cancel trip"], ["undone"] * 3)


def test_a_retried_parent_covers_what_its_first_attempt_did(run, book, world):
    @guard(safe_errors=ZeroDivisionError, undo=lambda step: world.append("cancel trip"))
    def trip():
        book("flight")
        return 1 / (current_step().attempt - 1)

    with pytest.raises(ZeroDivisionError):
        trip()
    trip()
    run.rollback(1)
    assert world == ["flight", "cancel trip"]
    assert statuses(run)[:3] == ["not_applied", "undone", "undone"]


def test_attempts_under_one_key_are_undone_once(run, world):
    @guard(idempotent=True, undo=lambda step: world.append(step.result))
    def charge():
        return 1 / (current_step().attempt - 1)

    with pytest.raises(ZeroDivisionError):
        charge()
    charge()
    run.rollback(1)
    assert (world, statuses(run)[:2]) == ([1.0], ["undone", "undone"])


def test_each_undo_has_its_own_scope_and_is_not_itself_rolled_back(run, world):
    notify = guard(name="notify")(lambda: world.append("told"))
    book = guard(undo=lambda step: notify())(lambda what: what)
    book("flight")
    book("hotel")
    run.rollback(1)
    run.rollback(1)
    assert world == ["told", "told"]


def test_async_undo(run, world):
    async def cancel(step):
        world.append(step.args["what"])

    @guard(undo=cancel)
    async def book(what): ...

    for what in ("flight", "hotel"):
        asyncio.run(book(what))
    run.rollback(2)
    asyncio.run(run.arollback(1))
    assert world == ["hotel", "flight"]


@pytest.mark.parametrize("point", range(1, 13))
@pytest.mark.slow
def test_a_rollback_killed_at_any_point_undoes_nothing_twice(point):
    agent = script("""
        from snapguard._journal import probes
        class Killer(probes.Probe):
            left = int(sys.argv[1])
            def tick(self, *_):
                self.left -= 1
                if not self.left: die()
            before_write = after_write = before_body = after_body = tick
        @guard(undo=lambda step: effect(step.args["what"]))
        def book(what): pass
        with snapguard.run("r") as run:
            if not run.resumed:
                book("flight"); book("hotel")
            probes.installed.append(Killer())
            for step in run.dirty():
                what = run.step(step.args["step"]).args["what"]
                run.resolve(step.number, applied=what in open("effects").read())
            run.rollback(1)
    """)
    Path("effects").touch()
    assert [python(agent, point).returncode, python(agent, 0).returncode] == [KILLED, 0]
    assert effects() == ["hotel", "flight"]


def test_an_undo_that_failed_is_dirty(run):
    book = guard(undo=lambda step: 1 / 0)(lambda: None)
    book()
    with pytest.raises(ZeroDivisionError):
        run.rollback(1)
    with pytest.raises(DirtyStep):
        run.rollback(1)
    assert statuses(run) == ["done", "dirty"]


@pytest.mark.parametrize("was_undone", [True, False])
def test_a_step_that_may_have_been_undone_is_neither_reused_nor_built_on(run, world, was_undone):
    @guard(target="host", position="stage", undo=lambda step: 1 / 0)
    def patch(host, stage):
        world.append(stage)

    run.ledger.add(["web"], length=2)
    patch("web", 1)
    with pytest.raises(ZeroDivisionError):
        run.rollback(1)
    for stage in (1, 2):
        with pytest.raises(DirtyStep) as unknown:
            patch("web", stage)
        assert unknown.value.step.number == 2
    run.resolve(2, applied=was_undone)
    patch("web", 1)
    patch("web", 2)
    assert world == ([1, 1, 2] if was_undone else [1, 2])


@pytest.fixture
def trip(book, world):
    """Steps 1 to 3, with an undo that raises once it has acted, if the trip is doomed."""

    def cancel(step):
        world.append("cancel trip")
        if step.args["doomed"]:
            raise TimeoutError

    @guard(undo=cancel)
    def trip(doomed=False):
        book("flight")
        book("hotel")

    return trip


def test_a_parents_undo_does_not_undo_a_child_again(run, trip, world):
    trip()
    run.rollback(3)
    with pytest.raises(UsageError, match=r"step 1 .* rolled back on its own"):
        run.rollback(1)
    run.rollback(1, skip=[1])
    assert world[2:] == ["cancel hotel", "cancel flight"]


def test_what_a_parent_rolled_back_itself_is_not_in_its_way(run, book, world):
    @guard(undo=lambda step: world.append("cancel trip"))
    def trip():
        book("flight")
        run.rollback(2)
        book("train")

    trip()
    run.rollback(1)
    assert world == ["flight", "cancel flight", "train", "cancel trip"]


@pytest.mark.parametrize("first", [1, 2, 3])
@pytest.mark.parametrize("skipped", [1, 4])
def test_nothing_that_a_dirty_undo_covers_is_undone_again(run, trip, book, world, first, skipped):
    trip(doomed=True)
    with pytest.raises(TimeoutError):
        run.rollback(1)
    book("car")
    with pytest.raises(DirtyStep):
        run.rollback(first)
    run.rollback(first, skip=[skipped])
    assert world[2:] == ["cancel trip", "car", "cancel car"]


def lazily(step):
    yield


async def lazily_and_async(step):
    yield


@pytest.mark.parametrize("undo", [lazily, lambda step: lazily_and_async(step)])
def test_an_undo_that_has_yet_to_do_its_work_undoes_nothing(run, undo):
    book = guard(undo=lambda step: undo(step))(lambda: None)
    book()
    with pytest.raises(UsageError, match="generator"):
        run.rollback(1)
    assert statuses(run) == ["done", "dirty"]


def test_a_dirty_step_is_no_obstacle_if_it_is_skipped_or_harmless(run, book, world):
    book("flight")
    for options in ({"name": "pay"}, {"name": "look", "idempotent": True, "repeat": "run"}):
        with pytest.raises(ZeroDivisionError):
            guard(**options)(lambda: 1 / 0)()
    with pytest.raises(DirtyStep):
        run.rollback(1)
    run.rollback(1, skip=[2])
    assert (world, statuses(run)[:3]) == (["flight", "cancel flight"], ["undone", "dirty", "dirty"])
