"""Rules that the state machines do not reach, or whose breach would only hang them."""

import subprocess
import threading

import pytest
from freezegun import freeze_time

import snapguard
from snapguard import NotApplied, guard
from snapguard._journal import probes
from snapguard._model import records
from tests.support import python, script


class BodyEnd(probes.Probe):
    def __init__(self):
        self.is_recorded = threading.Event()

    def after_write(self, run_id, written):
        if any(isinstance(r, records.Ended) and r.cause != "lingering" for r in written):
            self.is_recorded.set()


def test_the_window_of_a_body_that_outlives_its_timeout_opens_when_it_ends(monkeypatch):
    def send():
        release.wait()
        raise ConnectionResetError

    release, end = threading.Event(), BodyEnd()
    monkeypatch.setattr(probes, "installed", [end])
    send = guard(send, name="send", timeout=0.5, settle_after=100, reconcile=lambda _: NotApplied())
    with freeze_time("2031-01-01") as clock, snapguard.run("r") as run:
        try:
            with pytest.raises(snapguard.ToolTimeout):
                send()
            clock.tick(1000)
            with pytest.raises(snapguard.DirtyStep) as refusal:
                send()
            assert refusal.value.retry_after == 100
            assert run.reconcile() == []
        finally:
            release.set()
        end.is_recorded.wait()
        clock.tick(99)
        assert run.reconcile() == []
        clock.tick(2)
        assert [step.status for step in run.reconcile()] == ["not_applied"]


def test_a_tool_that_turns_loose_still_finds_its_exact_calls():
    sent = []
    for match in ("exact", "loose"):
        with snapguard.run("r"):
            guard(lambda to: sent.append(to), name="send", match=match)("Ana")
    assert sent == ["Ana"]


def test_a_failure_that_nothing_judged_is_not_reused():
    deploy = guard(lambda: subprocess.run(["false"]), name="deploy")
    with snapguard.run("r") as run:
        assert (deploy().returncode, run.step(1).status) == (1, "done")
        with pytest.raises(snapguard.AlreadyDone, match="Give the tool outcome"):
            deploy()


def test_nothing_waits_for_a_suspended_stream():
    program = script("""
        @guard
        async def rows():
            yield "a"

        async def main():
            with snapguard.run("r"):
                await anext(left_open := rows())
                try:
                    await anext(rows())
                except snapguard.UsageError:
                    print("refused")
            print(snapguard.connect().operate("r").step(1).status)

        signal.alarm(10)
        asyncio.run(main())
    """)
    assert python(program).stdout.split() == ["refused", "dirty"]
