"""Signals, and work that is cut short."""

import asyncio
import functools
import signal
import sys
import threading

import pytest

import snapguard
from snapguard import Applied, DirtyStep, NotApplied, guard
from snapguard._journal import probes
from tests.support import python, script


class SoftLimit(Exception):
    pass


@pytest.fixture
def ring():
    """Rings a signal whose handler raises, as a task queue's soft time limit does."""

    def handler(number, frame):
        raise SoftLimit

    earlier = signal.signal(signal.SIGUSR1, handler)
    yield lambda *_: signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
    assert signal.signal(signal.SIGUSR1, earlier) is handler


def statuses():
    return [step.status for step in snapguard.inspect("r").steps()]


@pytest.mark.parametrize(("record", "status"), [("Began", "not_applied"), ("Ended", "done")])
def test_a_signal_during_a_write_waits_for_it(ring, monkeypatch, record, status):
    class Ringer(probes.Probe):
        def before_write(self, run_id, records):
            if type(records[-1]).__name__ == record and not rung:
                rung.append(ring())

    sent, rung = [], []
    monkeypatch.setattr(probes, "installed", [Ringer()])
    send = guard(lambda: sent.append(1), name="send")
    with snapguard.run("r"):
        with pytest.raises(SoftLimit):
            send()
        send()
    assert (sent, statuses()[0]) == ([1], status)


def test_a_signal_in_a_body_is_never_a_safe_error(ring):
    with snapguard.run("r"), pytest.raises(SoftLimit):
        guard(lambda: ring(), name="send", safe_errors=Exception)()
    assert statuses() == ["dirty"]


@pytest.mark.parametrize("option", ["reconcile", "verify", "compensation"])
def test_a_signal_in_a_callback_reaches_the_caller(ring, option):
    with snapguard.run("r"):
        if option == "reconcile":
            with pytest.raises(ZeroDivisionError):
                guard(lambda: 1 / 0, name="send")()
        with pytest.raises(SoftLimit):
            guard(lambda: None, name="send", **{option: ring})()


def test_a_body_sees_the_programs_own_handlers(ring):
    look = guard(lambda: repr(signal.getsignal(signal.SIGUSR1)), name="look")
    with snapguard.run("r"):
        assert look() == repr(signal.getsignal(signal.SIGUSR1))


def test_a_wait_for_the_run_can_be_interrupted(ring):
    entered, done = threading.Event(), threading.Event()

    def own():
        with snapguard.run("r"):
            entered.set()
            done.wait(60)

    (owner := threading.Thread(target=own)).start()
    entered.wait(60)
    with pytest.raises(SoftLimit):
        threading.Timer(0.05, ring).start()
        snapguard.run("r", wait=600).__enter__()
    done.set()
    owner.join()


def test_a_signal_as_a_timed_body_starts_leaves_it_lingering(ring):
    sent, go_on = [], threading.Event()

    @guard(timeout=60, reconcile=lambda _: Applied(None) if sent else NotApplied())
    def send():
        ring()
        go_on.wait(60)
        sent.append(1)

    with snapguard.run("r"):
        with pytest.raises(SoftLimit):
            send()
        with pytest.raises(DirtyStep):
            send()
        go_on.set()
    with snapguard.run("r", wait=60):
        send()
    assert sent == [1]


@pytest.mark.parametrize("block", ["run", "scope"])
def test_a_block_is_left_although_its_exit_was_interrupted_at_once(block):
    def interrupt(frame, event, argument):
        if event == "call" and frame.f_code.co_name == "_exit":
            raise SoftLimit  # which also removes this hook

    send = guard(lambda: None, name="send")
    with snapguard.run("outer") as outer:
        send()
        entered = snapguard.run("r") if block == "run" else outer.scope("again")
        with pytest.raises(SoftLimit), entered:
            sys.setprofile(interrupt)
        send()
        assert len(outer.steps()) == 1
    assert block == "scope" or snapguard.inspect("r").status == "interrupted"


def test_async_calls_go_on_after_the_main_thread_has_ended():
    program = script("""
        import threading
        @guard(timeout=60)
        async def notify(n):
            return n
        async def main():
            async with snapguard.run("r"):
                print(await notify(1), await notify(2), await notify(1), flush=True)
        work = lambda: (threading.main_thread().join(), asyncio.run(main()))
        threading.Thread(target=work).start()
    """)
    assert python(program).stdout == "1 2 1\n"
    assert snapguard.inspect("r").status == "completed"


@pytest.mark.parametrize("tool_is_async", [False, True])
@pytest.mark.parametrize("callback_is_async", [False, True])
def test_reconcile_and_verify_keep_to_the_tools_timeout(tool_is_async, callback_is_async, caplog):
    if callback_is_async and not tool_is_async:
        hang = lambda step: asyncio.Event().wait()  # noqa: E731
    elif callback_is_async:

        async def hang(step):
            await asyncio.Event().wait()
    else:
        hang = lambda step: ended.wait(200)  # noqa: E731

    async def asend():
        return 1

    ended = threading.Event()
    send = guard(asend if tool_is_async else lambda: 1, timeout=0.2, verify=hang, reconcile=hang)
    call = (lambda: asyncio.run(send())) if tool_is_async else send
    with snapguard.run("r"):
        with pytest.raises(snapguard.NotVerified, match="ToolTimeout"):
            call()
        with pytest.raises(DirtyStep):
            call()
    ended.set()
    assert "reconcile raised" in caplog.text and "timeout of 0.2 s" in caplog.text


@pytest.mark.parametrize("by_timeout", [False, True])
def test_a_cancelled_body_whose_thread_goes_on_is_not_believed_undone(by_timeout):
    sent, began, go_on = [], threading.Event(), threading.Event()

    def post():
        began.set()
        go_on.wait(60)
        sent.append(1)

    @guard(
        reconcile=lambda _: Applied(None) if sent else NotApplied(),
        timeout=0.5 if by_timeout else None,
    )
    async def send():
        await asyncio.to_thread(post)

    async def main():
        async with snapguard.run("r"):
            first = asyncio.create_task(send())
            await asyncio.to_thread(began.wait, 60)
            by_timeout or first.cancel()
            await asyncio.wait([first])
            assert first.cancelled() or isinstance(first.exception(), snapguard.ToolTimeout)
            with pytest.raises(DirtyStep, match="may still be running"):
                await send()
            go_on.set()
        async with snapguard.run("r", wait=60):
            await send()

    asyncio.run(main())
    assert (sent, statuses()) == ([1], ["done"])


def logged(function):
    @functools.wraps(function)
    def wrapper(*arguments):
        return function(*arguments)

    return wrapper


def bare(function):
    return lambda *arguments: function(*arguments)


def made_blocking(function):
    @functools.wraps(function)
    def wrapper(*arguments):
        return asyncio.run(function(*arguments))

    return wrapper


@pytest.mark.parametrize("decorator", [logged, bare, made_blocking])
def test_a_plain_decorator_around_an_async_tool(decorator):
    sent = []

    @guard
    @decorator
    async def send(to):
        await asyncio.sleep(0)
        sent.append(to)
        return snapguard.current_step().number

    async def inside_a_loop():
        return await asyncio.gather(send("bo"), send("bo"))

    finish = (lambda result: result) if decorator is made_blocking else asyncio.run
    with snapguard.run("r"):
        assert [finish(send("ana")), finish(send("ana"))] == [1, 1]
        if decorator is not made_blocking:
            assert asyncio.run(inside_a_loop()) == [2, 2]
    assert set(statuses()) == {"done"} and len(sent) == len(statuses())


def test_trio_is_refused_before_anything_happens():
    trio = pytest.importorskip("trio")

    @guard
    async def send():
        raise AssertionError

    async def enter():
        async with snapguard.run("other"):
            pass

    with snapguard.run("r"):
        for work in (send, enter):
            with pytest.raises(snapguard.UsageError, match="trio"):
                trio.run(work)
    assert statuses() == []
    with pytest.raises(snapguard.RunNotFound):
        snapguard.inspect("other")


def test_annotations_may_name_what_is_not_defined():
    future = "" if sys.version_info >= (3, 14) else "from __future__ import annotations"
    source = f"""{future}
import snapguard
def look(step: Later) -> Later: ...
def key(order: Later): return order
class Shop:
    def __init__(self, name: Later): self.name = name
    @snapguard.guard(reconcile=look)
    def ship(self, order: Later, config: RunnableConfig) -> Later: return order
keyed = snapguard.guard(key, key=key)
with snapguard.run("r"):
    print(Shop("a").ship(1, object()), keyed(2))
"""
    assert python("-c", source).stdout == "1 2\n"
