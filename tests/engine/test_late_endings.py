"""What a body does after its timeout or its cancellation."""

import asyncio
import threading
from contextlib import suppress

import pytest

import snapguard
from snapguard import DirtyStep, ToolTimeout, guard


def outlived(ending, decide):
    """A step that is settled while its body still runs, as it stands once the body has ended."""
    release = threading.Event()

    @guard(timeout=0.01)
    def slow():
        release.wait()
        return ending()

    with snapguard.run("r") as run:
        with pytest.raises(ToolTimeout):
            slow()
        decide(run)
    release.set()
    return slow


def test_a_late_result_completes_a_step_that_was_settled_without_one():
    slow = outlived(lambda: "late", lambda run: run.resolve(1, applied=True))
    with snapguard.run("r", wait=60):
        assert slow() == "late"


def test_a_late_error_leaves_an_applied_step_done():
    slow = outlived(lambda: 1 / 0, lambda run: run.resolve(1, applied=True, result="seen"))
    with snapguard.run("r", wait=60):
        assert slow() == "seen"


def test_a_late_error_makes_a_not_applied_step_dirty_again():
    slow = outlived(lambda: 1 / 0, lambda run: run.resolve(1, applied=False))
    with snapguard.run("r", wait=60), pytest.raises(DirtyStep):
        slow()


def test_a_safe_error_raised_in_answer_to_a_timeout_proves_nothing():
    @guard(timeout=0.01, safe_errors=ConnectionError)
    async def send():
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        raise ConnectionError

    with snapguard.run("r") as run:
        with pytest.raises((ConnectionError, ToolTimeout)):
            asyncio.run(send())
        assert run.step(1).status == "dirty"


def test_an_interruption_while_the_hint_is_completed_keeps_the_result():
    def hint(step):
        if step.result:
            raise KeyboardInterrupt

    send = guard(compensation=hint)(lambda: "sent")
    with snapguard.run("r"):
        with pytest.raises(KeyboardInterrupt):
            send()
        assert send() == "sent"
