"""A resumed script's results are read ahead, and every rule still holds for each of them."""

import asyncio
import logging
import shutil

import pytest

import snapguard
from snapguard import guard
from tests.support import python, script

TOOLS = """
@guard(name="fetch", key="n")
def fetch(n, wording="first"):
    effect(n)
    return object() if n == 70 else ("x" * (9000 if n % 25 == 0 else 9), [n])

@guard(name="post")
def post(n, token):
    effect(n)
"""
ran = []


@guard(name="fetch", key="n")
def fetch(n, wording="first"):
    ran.append(n)


@guard(name="fetch", key="n")
async def afetch(n, wording="first"):
    ran.append(n)


@guard(name="post")
def post(n, token):
    ran.append(n)


@pytest.fixture(autouse=True)
def finished_run(isolated):
    program = """
with snapguard.run("r"):
    for n in range(200):
        fetch(n)
    for n in range(20):
        post(n, "the first token")
"""
    assert python(script(TOOLS + program)).returncode == 0
    yield
    assert not ran


@pytest.mark.parametrize("call", [fetch, lambda n: asyncio.run(afetch(n))], ids=["sync", "async"])
def test_each_result_is_exact_or_refused_and_each_reuse_is_counted(call, caplog):
    caplog.set_level(logging.INFO, "snapguard")
    with snapguard.run("r"):
        for n in range(200):
            if n == 70:
                with pytest.raises(snapguard.AlreadyDone):
                    call(n)
            else:
                assert call(n) == ("x" * (9000 if n % 25 == 0 else 9), [n])
    assert caplog.text.count("reused the result") == 199
    assert [tool.reused for tool in snapguard.connect().stats("r").tools if tool.reused] == [199]


def test_a_reworded_or_doubtful_call_is_still_noticed(caplog):
    with snapguard.run("r"):
        for n in range(10):
            fetch(n)
        fetch(10, "second")
        assert "arguments outside the key differ" in caplog.text
        for n in range(10):
            post(n, "the first token")
        with pytest.raises(snapguard.AmbiguousCall):
            post(10, "the second token")


def test_nothing_is_reused_from_a_store_that_is_gone(store):
    with pytest.raises(snapguard.StoreUnavailable), snapguard.run("r"):
        for n in range(10):
            fetch(n)
        shutil.rmtree(store)
        with pytest.raises(snapguard.StoreUnavailable):
            fetch(10)
