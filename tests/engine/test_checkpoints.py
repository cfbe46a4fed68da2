import asyncio
import pickle
import signal
import threading

import pytest

import snapguard
from snapguard import DirtyStep, NotApplied, Rejected, current_step, guard
from tests.support import KILLED, effects, python, raises, script, start


def checkpointing(value, error=None):
    def act():
        current_step().checkpoint(value)
        if error:
            raise error
        return current_step().progress

    return act


def progress():
    return current_step().progress


def test_a_killed_batch_goes_on_from_its_last_checkpoint(any_store):
    agent = script("""
        @guard(idempotent=True)
        async def send_all(count):
            step = snapguard.current_step()
            for row in range(step.progress or 0, count):
                effect(row)
                await step.acheckpoint(row + 1)
                if row in (1, 3):
                    die()
            return step.progress

        async def main():
            async with snapguard.run("r"):
                print(await send_all(5))

        asyncio.run(main())
    """)
    for done in (2, 4):
        assert python(agent).returncode == KILLED
        assert [step.progress for step in snapguard.inspect("r").dirty()] == [done] * (done // 2)
    assert (python(agent).stdout, effects()) == ("5\n", [*"01234"])
    assert snapguard.connect().check().ok


def test_going_on_takes_evidence_and_reconcile_sees_the_progress(run, tool):
    findings = [None, NotApplied()]
    look = lambda step: step.progress == {"job": 7} and findings.pop(0)  # noqa: E731
    send = tool(checkpointing({"job": 7}, OSError()), progress, reconcile=look)
    raises(OSError, send)
    refusal = raises(DirtyStep, send).value
    assert 'checkpoint was {"job": 7}' in str(refusal)
    assert pickle.loads(pickle.dumps(refusal)).step.progress == {"job": 7}
    assert send() == {"job": 7}


def test_progress_belongs_to_one_key(run, tool):
    send = tool(checkpointing(1), progress, progress, repeat="run")
    assert (send(), send(), send("bo")) == (1, None, None)


def test_progress_is_the_value_as_it_was_stored(run):
    @guard
    def send():
        current_step().checkpoint(rows := [1])
        rows.append(2)
        return current_step().progress

    assert send() == [1]


@pytest.mark.parametrize(
    ("error", "options"),
    [
        (Rejected(), {}),
        (OSError(), {"safe_errors": OSError}),
        (None, {"outcome": lambda result: "not_applied"}),
    ],
)
def test_part_of_the_work_is_not_nothing(run, tool, error, options):
    send = tool(checkpointing(None, error), **options)
    raises(type(error), send) if error else send()
    assert run.step(1).status == "dirty"


def test_a_later_rejection_keeps_the_key_and_the_progress(run, tool):
    send = tool(checkpointing(3, OSError()), Rejected(), progress, reconcile=lambda s: NotApplied())
    raises(OSError, send), raises(Rejected, send)
    assert (send(), len(set(send.keys))) == (3, 1)


@pytest.mark.parametrize(
    ("value", "error"),
    [("x" * 70_000, snapguard.LimitExceeded), (object(), snapguard.UsageError)],
    ids=["large", "opaque"],
)
def test_what_cannot_be_kept_is_refused_and_the_last_checkpoint_stays(run, value, error):
    @guard
    def send():
        current_step().checkpoint(1)
        raises(error, current_step().checkpoint, value).match("checkpoint was not stored")
        return current_step()

    ended = send()
    for step in (ended, run.step(1)):
        raises(snapguard.UsageError, step.checkpoint, 2)
    assert run.step(1).progress == 1


def test_a_credential_in_progress_is_kept_but_not_shown(run, tool):
    raises(OSError, tool(checkpointing({"token": "hunter22"}, OSError())))
    refusal = raises(DirtyStep, tool()).value
    assert refusal.step.progress == {"token": "hunter22"}
    assert b"hunter22" not in pickle.dumps(refusal)


def test_a_body_that_outlives_its_timeout_can_still_checkpoint():
    release = threading.Event()
    send = guard(lambda: release.wait() and checkpointing(5, OSError())(), name="s", timeout=0.01)
    with snapguard.run("r"):
        raises(snapguard.ToolTimeout, send)
    release.set()
    with snapguard.run("r", wait=60) as run:
        assert run.step(1).progress == 5


def test_a_replaced_owner_cannot_checkpoint(postgres_url, monkeypatch):
    monkeypatch.setenv("SNAPGUARD_STORE", postgres_url)
    monkeypatch.setenv("SNAPGUARD_LEASE", "1")
    agent = script("""
        @guard
        def send():
            snapguard.current_step().checkpoint(1)
            print(flush=True)
            input()
            try:
                snapguard.current_step().checkpoint(2)
            except snapguard.RunBusy:
                print("refused", flush=True)

        with snapguard.run("r"):
            send()
    """)
    with start(agent) as first:
        first.stdout.readline()
        first.send_signal(signal.SIGSTOP)
        try:
            with snapguard.run("r", wait=60):
                pass
        finally:
            first.send_signal(signal.SIGCONT)
        assert first.communicate("\n")[0] == "refused\n"
    assert snapguard.inspect("r").step(1).progress == 1


def test_a_replay_has_the_progress_of_its_time(tool):
    send = tool(checkpointing(1, OSError()), progress, progress, progress, idempotent=True)
    with snapguard.run("r"):
        raises(OSError, send), send()
    snapguard.connect().export_run("r", "r.json", fixture=True)
    for source in ("r", "r.json"):
        with snapguard.replay(source, live=[2], allow_effects=True):
            raises(OSError, send)
            assert send() == 1
    assert len(send.keys) == 4


def test_a_step_built_by_hand_takes_progress():
    step = snapguard.Step(progress=1)
    asyncio.run(step.acheckpoint(step.progress + 1))
    assert step.progress == 2
