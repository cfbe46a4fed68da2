"""Guarded generators that their readers neither finish nor close."""

import asyncio
import gc
import subprocess
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

import snapguard
from snapguard import ToolTimeout, UsageError, guard
from snapguard._engine import waiting
from tests.support import raises


def statuses():
    return [step.status for step in snapguard.inspect("r").steps()]


@pytest.mark.parametrize("timeout", [None, 60])
def test_the_collector_may_close_a_stream_anywhere_and_its_clean_up_is_guarded(timeout):
    unlocked = []
    unlock = guard(lambda n: unlocked.append(n), name="unlock")

    @guard(timeout=timeout)
    def rows(n):
        try:
            yield
        finally:
            unlock(n)

    thresholds = gc.get_threshold()
    try:
        with snapguard.run("r"):
            for n in range(60):
                gc.set_threshold(n + 1, 1, 10**6)  # so that it strikes at ever other places
                circle = [rows(n)]
                circle += [next(circle[0]), circle]
                del circle
    finally:
        gc.set_threshold(*thresholds)
    with snapguard.run("r", wait=60):
        assert sorted(unlocked) == list(range(60))
        assert sorted(statuses()) == ["dirty"] * 60 + ["done"] * 60


@pytest.mark.parametrize("timeout", [None, 0.5])
def test_a_stream_that_a_failed_thread_keeps_holds_nobody_up_for_ever(timeout, monkeypatch):
    monkeypatch.setattr(waiting, "_LONGEST_IDLE", 0.1 if timeout is None else 60)
    rows = guard(lambda: (yield 1), name="rows", idempotent=True, timeout=timeout)

    def load(items):
        raise ValueError(next(items))

    with snapguard.run("r") as run, ThreadPoolExecutor() as pool:
        items = rows()
        assert pool.submit(run.bind(load), items).exception()
        if timeout is None:
            raises(UsageError, list, rows()).match("closing")
        else:
            assert list(rows()) == [1]
            raises(ToolTimeout, next, items)


async def numbers():
    yield 1
    yield 2


def test_a_stream_whose_readers_task_has_failed_is_closed_by_the_retry():
    rows = guard(numbers, idempotent=True)

    async def load(items, fails):
        return [item / (not fails) async for item in items]

    async def main():
        async with snapguard.run("r"):
            try:
                await asyncio.create_task(load(rows(), fails=True))
            except ZeroDivisionError:
                return await load(rows(), fails=False)

    assert (asyncio.run(main()), statuses()) == ([1, 2], ["done", "done"])


@pytest.mark.parametrize("kind", ["a task", "a pool's thread"])
def test_a_reader_that_asks_for_each_item_elsewhere_is_waited_for(kind):
    blocking, awaited = guard(lambda: (yield from (1, 2)), name="rows"), guard(numbers)

    def ask(items):
        if kind == "a task":
            return asyncio.ensure_future(anext(items, None))
        return asyncio.ensure_future(anyio.to_thread.run_sync(next, items, None))

    async def main():
        async with snapguard.run("r") as run:
            first, second = (awaited() if kind == "a task" else blocking() for _ in "ab")
            await ask(first)
            waiter = ask(second)
            while not (run._session.waits or waiter.done()):
                await asyncio.sleep(0)
            return await ask(first), await ask(first), await waiter

    assert (asyncio.run(main()), statuses()) == ((2, None, 1), ["done"])


def test_a_stream_that_swallows_its_timeout_is_not_done():
    @guard(timeout=0.01)
    async def rows():
        try:
            yield await asyncio.Future()
        except asyncio.CancelledError:
            return

    async def main():
        async with snapguard.run("r"):
            await anext(rows())

    raises(ToolTimeout, asyncio.run, main())
    assert statuses() == ["dirty"]


def test_auto_reads_the_items():
    commands = guard(lambda name: (yield subprocess.run([name])), name="commands", outcome="auto")
    with snapguard.run("r"):
        assert [next(iter([*commands(name)])).returncode for name in ("true", "false")] == [0, 1]
    assert statuses() == ["done", "dirty"]
