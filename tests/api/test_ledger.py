import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import snapguard
from snapguard import AlreadyDone, Applied, DirtyStep, OutOfOrder, TargetBlocked, guard
from snapguard._journal import probes


@pytest.fixture
def run():
    with snapguard.run("r") as run:
        yield run


@guard(target="lead", position="step", safe_errors=ValueError, undo=lambda step: None)
def mail(lead, step, body="", error=None):
    if error:
        raise {"safe": ValueError, "unknown": OSError}[error]("bounced")
    current = snapguard.current_step()
    return current.target, current.position, body


def standing(run, target):
    entry = run.ledger[target]
    return entry.bucket, entry.position, entry.next_position, entry.attempts


def pending(run, limit=None):
    return [entry.target for entry in run.ledger.pending(limit)]


def test_adding_leaves_known_targets_alone(run):
    assert run.ledger.add(["a", 7, "a", "done"], length=2, reached={7: 1, "done": 2}) == 3
    assert run.ledger.add(iter(["7", "b"]), length=9) == 1
    assert standing(run, 7) == ("open", 1, 2, 0)
    assert standing(run, "done") == ("passed", 2, None, 0)
    assert run.ledger.counts() == {"open": 3, "tried": 0, "passed": 1, "blocked": 0}
    assert [entry.target for entry in run.ledger.entries("open")] == ["a", "7", "b"]
    assert mail(7, "2") == ("7", 2, "")


@pytest.mark.parametrize(
    "arguments",
    [
        (["a", ""],),
        (["a", None],),
        (b"ab",),
        (["a"], 0),
        (["a"], 1, {"a": 2}),
        (["a"], 1, {"b": 1}),
    ],
)
def test_a_bad_addition_adds_nothing(run, arguments):
    with pytest.raises(snapguard.UsageError):
        run.ledger.add(*arguments)
    assert run.ledger.entries() == []


def test_a_sequence_goes_in_order_whatever_the_wording(run):
    run.ledger.add(["ana"], length=5, reached={"ana": 2})
    mail("ana", 3, "Hello")
    mail("ana", 4)
    with run.scope("ignored"):
        assert mail("ana", 3, "Hi again") == ("ana", 3, "Hello")
    with pytest.raises(AlreadyDone, match="next position is 5"):
        mail("ana", 1)
    with pytest.raises(OutOfOrder, match="next position is 5"):
        mail("ana", 6)
    mail("ana", 5)
    with pytest.raises(OutOfOrder, match="last position is 5"):
        mail("ana", 6)
    assert (standing(run, "ana"), len(run.steps())) == (("passed", 5, None, 0), 3)


def test_an_unknown_target_names_the_nearest(run):
    run.ledger.add(f"web-{n:04}.example.com" for n in range(3000))
    for ask in (lambda target: mail(target, 1), run.ledger.__getitem__, run.ledger.unblock):
        with pytest.raises(snapguard.UnknownTarget, match=r"nearest one is .web-1234\.example"):
            ask("web-1234.exmple.com")


def test_failures_try_and_then_block(run):
    run.ledger.add(["a", "b"])
    for attempts in (1, 2, 3):
        assert pending(run) == (["a", "b"] if attempts == 1 else ["b", "a"])
        with pytest.raises(ValueError):
            mail("a", 1, error="safe")
    assert (standing(run, "a"), pending(run)) == (("blocked", 0, 1, 3), ["b"])
    assert run.ledger["a"].last_error == "ValueError: bounced"
    with pytest.raises(TargetBlocked, match="snapguard ledger unblock r a"):
        mail("a", 1)
    run.ledger.unblock("a")
    assert standing(run, "a") == ("open", 0, 1, 0)
    mail("a", 1)
    assert run.ledger["a"].last_error is None


def test_max_attempts_is_the_runs():
    with snapguard.run("r", max_attempts=1) as run, pytest.raises(ValueError):
        run.ledger.add(["a"])
        mail("a", 1, error="safe")
    with snapguard.run("r") as run:
        assert run.ledger["a"].bucket == "blocked"


@pytest.mark.parametrize(
    ("applied", "after"), [(True, ("open", 1, 2, 0)), (False, ("tried", 0, 1, 1))]
)
def test_a_dirty_step_blocks_once_met_and_settling_frees(run, applied, after):
    run.ledger.add(["a"], length=2)
    with pytest.raises(OSError):
        mail("a", 1, error="unknown")
    assert run.ledger["a"].bucket == "tried"
    for position in (2, 1):
        run.ledger.unblock("a") if position == 1 and applied else None
        with pytest.raises(DirtyStep):
            mail("a", position)
        assert run.ledger["a"].bucket == "blocked"
    run.resolve(1, applied=applied)
    assert standing(run, "a") == after


def test_the_next_tool_settles_the_last_ones_dirty_step(run):
    @guard(target="host", position=1, reconcile=lambda step: Applied("drained"))
    def drain(host):
        raise OSError

    patch = guard(target="host", position=2)(lambda host: "patched")
    run.ledger.add(["web"], length=2)
    with pytest.raises(OSError):
        drain("web")
    assert (patch("web"), run.ledger["web"].bucket) == ("patched", "passed")


def test_an_idempotent_tool_may_retry_but_another_may_not_pass_it(run):
    acts = [None, OSError()]

    @guard(target="host", idempotent=True)
    def patch(host):
        if error := acts.pop():
            raise error

    run.ledger.add(["web"])
    with pytest.raises(OSError):
        patch("web")
    with pytest.raises(DirtyStep):
        guard(target="host", idempotent=True)(lambda host: None)("web")
    run.ledger.unblock("web")
    patch("web")
    assert (run.ledger["web"].bucket, run.dirty()) == ("passed", [])


def test_verify_is_the_gate_between_positions(run):
    delivered = set()
    send = guard(target="lead", position="n", verify=lambda step: step.position in delivered)(
        lambda lead, n: n
    )
    run.ledger.add(["ana"], length=2)
    with pytest.raises(snapguard.NotVerified):
        send("ana", 1)
    with pytest.raises(DirtyStep):
        send("ana", 2)
    delivered.update([1, 2])
    assert (send("ana", 2), len(run.steps())) == (2, 2)


def test_block_and_close(run):
    run.ledger.add(["a", "b"], length=3)
    snapguard.connect().operate("r").ledger.block("a", "legal said no")
    run.ledger.close("b", "replied")
    with pytest.raises(TargetBlocked, match="legal said no"):
        mail("a", 1)
    with pytest.raises(AlreadyDone, match="replied"):
        mail("b", 1)
    assert (run.ledger["b"].bucket, run.ledger["b"].reason, pending(run)) == (
        "passed",
        "replied",
        [],
    )


def test_a_target_in_flight_is_not_pending_and_its_next_position_waits(run):
    inside, finish = threading.Event(), threading.Event()

    @guard(target="host")
    def drain(host):
        inside.set()
        finish.wait()

    run.ledger.add(["a", "b", "c"], length=2)
    with ThreadPoolExecutor(2) as pool:
        pool.submit(run.bind(drain), "a")
        inside.wait()
        second = pool.submit(run.bind(mail), "a", 2)
        seen = pending(run, 1)
        finish.set()
        assert (seen, second.result()) == (["b"], ("a", 2, ""))


def test_laps_block_what_nobody_touches(run):
    run.ledger.add(["idle", "busy"], length=9)
    mail("busy", 1)
    blocked = [[entry.target for entry in run.ledger.lap(stale_after=2)] for _ in range(3)]
    assert blocked == [[], ["idle"], ["busy"]]
    assert "2 laps" in run.ledger["idle"].reason


def test_an_entry_changes_in_the_same_record_as_the_outcome(run, monkeypatch):
    written = []

    class Watching(probes.Probe):
        def after_write(self, run_id, records):
            written.extend(type(record).__name__ for record in records)

    run.ledger.add(["a"])
    monkeypatch.setattr(probes, "installed", [Watching()])
    mail("a", 1)
    assert (written, snapguard.inspect("r").ledger["a"].bucket) == (["Began", "Ended"], "passed")


def test_the_ledger_follows_a_rollback(run):
    run.ledger.add(["a"], length=2)
    mail("a", 1)
    mail("a", 2, "first")
    run.rollback(2)
    assert standing(run, "a") == ("open", 1, 2, 0)
    assert mail("a", 2, "second") == ("a", 2, "second")


def test_a_position_is_a_whole_number_however_it_is_spelt():
    sent = []
    send = guard(target="lead", position="step")(lambda lead, step: sent.append(step))
    with snapguard.run("spelling") as run:
        run.ledger.add(["ana"], length=2)
        for step in (1.0, "1", 1, " 2"):
            send("ana", step)
        for lead, step in (("ana", True), ("ana", 1.5), ("ana", None), ("an\udcff", 1)):
            with pytest.raises(snapguard.UsageError):
                send(lead, step)
    assert sent == [1.0, " 2"]
