"""Runs and scopes that a generator holds open while it yields."""

import asyncio
import collections
import contextlib
import contextvars
import gc
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from starlette.concurrency import iterate_in_threadpool, run_in_threadpool

import snapguard
from snapguard import NoActiveRun, guard
from snapguard._engine import streams
from snapguard._os.clock import Deadline
from tests.support import effects, python, script


@guard
def where(label):
    return snapguard.current_run().id


@guard
async def awhere(label):
    return snapguard.current_run().id


def labels(run_id):
    return [step.args["label"] for step in snapguard.inspect(run_id).steps()]


def agent(who):
    with snapguard.run(who):
        for turn in range(3):
            yield where(f"{who} {turn}")


def test_streams_that_are_read_in_turn_keep_their_own_runs():
    assert list(zip(agent("north"), agent("south"), strict=True)) == [("north", "south")] * 3
    assert labels("north") == ["north 0", "north 1", "north 2"]
    assert snapguard.inspect("south").status == "completed"


def test_the_consumer_stays_where_it_was():
    stream = agent("inner")
    next(stream)
    with pytest.raises(NoActiveRun):
        where("outside")
    with snapguard.run("outer"):
        assert [where("a"), next(stream), where("b")] == ["outer", "inner", "outer"]
    assert list(stream) == ["inner"]


def test_a_resume_in_another_order_repeats_nothing():
    program = script("""
        pay = guard(lambda who, n: effect(f"{who} {n}"), name="pay", key="n")
        def agent(who):
            with snapguard.run(who):
                for n in range(2):
                    yield pay(who, n)
        streams = [agent("north"), agent("south")]
        list(zip(*streams)) if sys.argv[1] == "in turn" else [list(s) for s in streams]
    """)
    for order in ("in turn", "one by one"):
        assert python(program, order).returncode == 0
    assert effects() == ["north 0", "south 0", "north 1", "south 1"]


def test_a_scope_covers_its_generator_and_not_the_consumer():
    sent = []
    send = guard(lambda: sent.append(1), name="send")

    def preview(run, label):
        with run.scope(label):
            yield
            send()
            with run.scope("deeper"):
                yield send()

    with snapguard.run("r") as run:
        send()
        one, two = preview(run, "one"), preview(run, "two")
        for _ in zip(one, two, strict=True):
            send()
        assert len(sent) == 5
        for scopes in (["one"], ["two", "deeper"], []):
            with contextlib.ExitStack() as stack:
                for label in scopes:
                    stack.enter_context(run.scope(label))
                send()
    assert len(sent) == 5


@contextlib.contextmanager
def customer(who):
    with snapguard.run(who) as run:
        yield run


def test_a_helper_that_yields_inside_a_run_lends_it_to_its_block():
    def stream(who):
        with contextlib.ExitStack() as stack:
            stack.enter_context(customer(who))
            yield
            yield where("in a stream")

    with customer("plain"):
        assert where("in a block") == "plain"
    assert list(zip(stream("a"), stream("b"), strict=True))[1] == ("a", "b")


@pytest.fixture
def delegated():
    yield from customer.__wrapped__("fixture")


def test_a_fixture_lends_its_run_to_the_test(delegated):
    assert where("in a test") == "fixture"


def test_async_fixtures_lend_their_runs(pytester):
    pytester.makepyfile("""
        import pytest, snapguard

        @pytest.fixture
        def anyio_backend():
            return "asyncio"

        @pytest.fixture
        async def run():
            async with snapguard.run("r") as run:
                yield run

        @pytest.mark.anyio
        async def test_it(run):
            assert snapguard.current_run() is run
    """)
    pytester.runpytest_subprocess().assert_outcomes(passed=1)


def test_fastapi_dependencies_and_streaming_responses():
    fastapi = pytest.importorskip("fastapi")
    from fastapi.responses import StreamingResponse
    from fastapi.testclient import TestClient

    app = fastapi.FastAPI()

    async def entered(who: str):
        async with snapguard.run(who) as run:
            yield run

    @app.get("/depends", dependencies=[fastapi.Depends(entered)])
    def blocking():
        return where("endpoint")

    @app.get("/stream")
    def stream(who: str):
        return StreamingResponse(agent(who))

    client = TestClient(app)
    assert client.get("/depends?who=ana").json() == "ana"
    assert client.get("/stream?who=bo").text == "bobobo"


async def streaming(who):
    async with snapguard.run(who):
        for turn in range(2):
            yield await awhere(f"direct {turn}")
            yield (await asyncio.gather(awhere(f"child {turn}")))[0]
            yield await asyncio.to_thread(where, f"thread {turn}")
            background = asyncio.create_task(asyncio.to_thread(where, f"behind {turn}"))
            yield who
            yield await background


async def pulled(stream):
    return await anext(stream)


@pytest.mark.parametrize(
    "take",
    [
        anext,
        lambda stream: asyncio.ensure_future(anext(stream)),
        lambda stream: asyncio.create_task(pulled(stream)),
        lambda stream: asyncio.wait_for(anext(stream, None), 60),
    ],
    ids=["directly", "task", "task of a coroutine", "wait_for"],
)
def test_async_streams_and_all_that_they_start(take):
    async def main():
        async with snapguard.run("consumer"):
            streams = {who: streaming(who) for who in ("north", "south")}
            for turn in range(10):
                for who, stream in streams.items():
                    assert await take(stream) == who
                assert await asyncio.to_thread(where, f"thread {turn}") == "consumer"
                assert await asyncio.create_task(awhere(f"task {turn}")) == "consumer"
            for stream in streams.values():
                await stream.aclose()

    asyncio.run(main())
    assert len(labels("north")) == len(labels("south")) == 8
    assert snapguard.inspect("north").status == "interrupted"


def test_a_closed_stream_has_let_go_of_its_run():
    async def main():
        for _ in range(20):
            async with contextlib.aclosing(streaming("r")) as stream:
                await anext(stream)

    asyncio.run(main())
    assert labels("r") == ["direct 0"]


def test_two_streams_of_one_run_share_it():
    first, second = agent("r"), agent("r")
    assert [next(first), next(second), next(first)] == ["r"] * 3
    second.close()
    first.close()
    assert labels("r") == ["r 0", "r 1"]


def in_a_thread(label):
    with ThreadPoolExecutor() as pool:
        return pool.submit(contextvars.copy_context().run, where, label).result()


def test_a_thread_with_a_copied_context_follows_its_stream_or_is_refused():
    def stream(who):
        with snapguard.run(who):
            yield
            yield in_a_thread("copied")

    assert list(stream("alone"))[1] == "alone"
    north, south = stream("north"), stream("south")
    next(north), next(south)
    with pytest.raises(NoActiveRun, match=r"run\.bind"):
        next(north)
    south.close()
    assert labels("north") == labels("south") == []


def test_a_bound_generator_takes_the_run_into_its_threads_under_a_thread_pool():
    def graph():
        yield from map(in_a_thread, "abc")

    def stream():
        with snapguard.run("r") as run:
            yield from run.bind(graph)()

    async def main():
        return [item async for item in iterate_in_threadpool(stream())]

    assert asyncio.run(main()) == ["r"] * 3


def test_a_scope_still_decorates_a_function():
    with snapguard.run("r") as run:
        scoped = run.scope("again")(lambda: where("x"))
        where("x"), scoped(), scoped()
    assert labels("r") == ["x", "x"]


def test_threads_with_a_copied_context_follow_a_stream_under_a_thread_pool():
    def stream(who):
        with snapguard.run(who):
            yield who
            yield in_a_thread("second")
            yield in_a_thread("third")

    async def read(who):
        items = [item async for item in iterate_in_threadpool(stream(who))]
        with pytest.raises(NoActiveRun):
            where("the reader")
        return items

    async def main():
        return await asyncio.gather(read("north"), read("south"))

    assert asyncio.run(main()) == [["north"] * 3, ["south"] * 3]


def test_a_stream_outlasts_the_abandoned_one_whose_run_it_joined():
    async def main():
        async for _ in streaming("r"):
            break
        return [item async for item in streaming("r")]

    assert asyncio.run(main()) == ["r"] * 10
    assert snapguard.inspect("r").status == "completed"


def campaigns(run, names=("spring", "autumn")):
    for name in names:
        with run.scope(name):
            yield name


@guard
def follow_up(campaign):
    where("ana")


def in_a_task(run, name):
    asyncio.run(awhere("ana"))


def bound(run, name):
    with ThreadPoolExecutor() as pool:
        pool.submit(run.bind(where), "ana").result()


def in_a_scope(run, name):
    with run.scope("mail"):
        where("ana")


WAYS_TO_CALL = pytest.mark.parametrize(
    "call",
    [
        pytest.param(lambda run, name: where("ana"), id="directly"),
        pytest.param(lambda run, name: follow_up(name), id="in a tool"),
        in_a_task,
        bound,
        in_a_scope,
    ],
)


@WAYS_TO_CALL
def test_a_reader_that_counts_on_a_generators_scope_is_refused_and_not_skipped(call):
    with snapguard.run("r") as run:
        for name in campaigns(run, ["spring"]):
            call(run, name)
        with pytest.raises(snapguard.AmbiguousCall, match="generator"):
            for name in campaigns(run, ["autumn"]):
                call(run, name)


def test_a_reader_that_resumes_at_a_later_item_is_refused_and_at_the_same_one_is_not():
    program = script("""
        send = guard(lambda: effect("sent"), name="send")
        def campaigns(run):
            with run.scope(sys.argv[1]):
                yield
        with snapguard.run("r") as run:
            for _ in campaigns(run):
                send()
    """)
    assert [python(program, name).returncode for name in ("spring", "spring")] == [0, 0]
    assert "AmbiguousCall" in python(program, "autumn").stderr
    assert effects() == ["sent"]


def test_readers_that_are_generators_or_outlast_the_block_are_refused_too():
    def stream():
        with snapguard.run("stream") as run:
            for _ in campaigns(run):
                yield where("ana")

    def two_loops():
        with snapguard.run("two loops") as run:
            for _ in campaigns(run):
                for _ in campaigns(run, ["north"]):
                    where("ana")

    def bound_for_later():
        with snapguard.run("bound") as run:
            for send in [run.bind(where) for _ in campaigns(run)]:
                send("ana")

    async def tasks_for_later():
        async with snapguard.run("tasks") as run:
            await asyncio.gather(*[asyncio.create_task(awhere("ana")) for _ in campaigns(run)])

    programs = lambda: list(stream()), two_loops, bound_for_later
    for program in (*programs, lambda: asyncio.run(tasks_for_later())):
        with pytest.raises(snapguard.AmbiguousCall, match="generator"):
            program()


def test_a_reader_in_a_run_of_its_own_or_with_a_target_does_not_count_on_the_scope():
    patch = guard(lambda host: host, name="patch", target="host")
    with snapguard.run("r") as run:
        run.ledger.add(["web-01"])
        for _ in campaigns(run):
            patch("web-01")
            with snapguard.run("audit"):
                where("once")
    assert (len(snapguard.inspect("r").steps()), labels("audit")) == (1, ["once"])


@pytest.mark.parametrize(
    "start",
    [
        asyncio.Task,
        lambda call: asyncio.wrap_future(
            asyncio.run_coroutine_threadsafe(call, asyncio.get_running_loop())
        ),
    ],
    ids=["Task", "run_coroutine_threadsafe"],
)
@pytest.mark.parametrize("take", [anext, lambda stream: asyncio.ensure_future(anext(stream))])
def test_a_task_that_bypasses_the_factory_is_refused_and_not_skipped(start, take):
    async def stream(run, name):
        with run.scope(name):
            yield
            yield await start(awhere("ana"))

    async def main():
        async with snapguard.run("r") as run:
            spring, autumn = stream(run, "spring"), stream(run, "autumn")
            for one in (spring, autumn, spring):
                await take(one)
            with pytest.raises(snapguard.AmbiguousCall, match="generator"):
                await take(autumn)
            await spring.aclose()

    asyncio.run(main())


def test_a_readers_own_calls_resume_when_its_streams_are_read_in_another_order():
    def in_turn(*several):
        return itertools.chain.from_iterable(zip(*several, strict=True))

    for order in (in_turn, itertools.chain):
        turns = collections.Counter()
        with snapguard.run("reader"):
            for who in order(agent("north"), agent("south")):
                turns[who] += 1
                where(f"{who} {turns[who]}")
    assert len(labels("reader")) == 6


def test_a_streams_thread_waits_for_the_next_item_if_its_reader_is_in_the_same_run(monkeypatch):
    is_waiting, pause = threading.Event(), Deadline.pause
    monkeypatch.setattr(Deadline, "pause", lambda *given: is_waiting.set() or pause(*given))
    may_call = threading.Event()

    def stream(run):
        with run.scope("turn"), ThreadPoolExecutor() as pool:
            call = pool.submit(contextvars.copy_context().run, lambda: may_call.wait() and where(1))
            yield
            yield call.result()

    with snapguard.run("r") as run:
        items = stream(run)
        next(items), is_waiting.clear(), may_call.set()
        assert is_waiting.wait(60)
        assert list(items) == ["r"]
        with run.scope("turn"):
            where(1)
        assert labels("r") == [1]
        monkeypatch.setattr(streams, "_LONGEST_BETWEEN_ITEMS", 0.01)
        for _ in campaigns(run):
            with pytest.raises(NoActiveRun, match=r"run\.bind"):
                in_a_thread("the reader's")


def test_a_stream_that_is_dropped_under_a_thread_pool_lets_go_of_its_run():
    async def main():
        async with contextlib.aclosing(iterate_in_threadpool(agent("r"))) as items:
            await anext(items)
        await run_in_threadpool(int)  # the idle thread has let go of its last job
        gc.collect()
        return snapguard.inspect("r").status

    assert asyncio.run(main()) == "interrupted"


@contextlib.contextmanager
def as_1_0_recorded(run, *scopes):
    with pytest.MonkeyPatch.context() as as_it_was, contextlib.ExitStack() as stack:
        for tool in (where, awhere):
            as_it_was.setattr(tool.__snapguard__, "home_trait", None)
        for label in scopes:
            stack.enter_context(run.scope(label))
        yield


@WAYS_TO_CALL
def test_a_call_that_1_0_recorded_in_a_generators_scope_is_not_repeated(call):
    with snapguard.run("r") as run:
        with as_1_0_recorded(run, "spring"):
            call(run, "before")
        with pytest.raises(snapguard.AmbiguousCall, match="generator"):
            for name in campaigns(run, ["spring"]):
                call(run, name)


def test_a_call_that_1_0_recorded_in_an_abandoned_generators_scope_is_not_repeated():
    async def preview(run):
        with run.scope("preview"):
            yield

    async def main():
        async with snapguard.run("r") as run:
            with as_1_0_recorded(run, "preview"):
                where("ana")
            await anext(items := preview(run))
            await asyncio.ensure_future(items.aclose())  # as the loop does after a `break`
            with pytest.raises(snapguard.AmbiguousCall, match=r"1\.0"):
                where("ana")

    asyncio.run(main())


def test_a_generators_own_call_that_1_0_misplaced_is_not_repeated():
    def stream(run, name):
        with run.scope(name):
            yield
            yield where("ana")

    with snapguard.run("in turn") as run:
        with as_1_0_recorded(run, "spring", "autumn"):
            where("ana")
        with pytest.raises(snapguard.AmbiguousCall, match=r"1\.0"):
            list(zip(stream(run, "spring"), stream(run, "autumn"), strict=True))
    with snapguard.run("a context for each item") as run:
        with as_1_0_recorded(run):
            where("ana")
        spring = stream(run, "spring")
        contextvars.copy_context().run(next, spring)
        with pytest.raises(snapguard.AmbiguousCall, match=r"1\.0"):
            contextvars.copy_context().run(next, spring)


@pytest.fixture
def by_hand(request):
    request.addfinalizer((generator := customer.__wrapped__("by hand")).close)
    next(generator)


def test_a_fixture_or_a_class_may_drive_its_generator_by_hand(by_hand):
    class Customer:
        def __enter__(self):
            self.generator = customer.__wrapped__("in a class")
            next(self.generator)

        def __exit__(self, *error):
            self.generator.close()

    with Customer():
        assert where("x") == "in a class"
    assert where("x") == "by hand"


def test_blocking_tools_in_the_tasks_of_a_stream_under_trio():
    trio = pytest.importorskip("trio")

    async def stream():
        async def task():
            where("task")

        with snapguard.run("r"):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(task)
            yield

    async def main():
        return [item async for item in stream()]

    trio.run(main)
    assert labels("r") == ["task"]
