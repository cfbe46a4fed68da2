import asyncio
import datetime as dt
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from freezegun import freeze_time

import snapguard
from snapguard import AlreadyDone, Applied, DirtyStep, NotApplied, NotVerified, current_step, guard
from tests.support import KILLED, effects, python, script


def statuses(run):
    return [step.status for step in run.steps()]


def fails(call, kind):
    with pytest.raises(kind) as caught:
        call()
    return caught.value


@pytest.mark.parametrize("result", [None, False, 0, "", [], {"id": (1, 2)}])
def test_a_finished_call_is_reused(run, tool, result):
    send = tool(result)
    assert [repr(send()), repr(send())] == [repr(result)] * 2
    assert statuses(run) == ["done"]


def test_refuse_and_run(run, tool):
    once, always = tool(1, repeat="refuse"), tool(1, 2, repeat="run")
    once()
    assert fails(once, AlreadyDone).step.result == 1
    assert [always("bo"), always("bo")] == [1, 2]
    assert len(set(always.keys)) == 2


def test_an_error_reaches_the_caller_unchanged_and_leaves_the_step_dirty(run, tool):
    error = ConnectionError("reset")
    send = tool(error, "other", compensation="ask {to}")
    assert fails(send, ConnectionError) is error
    refusal = fails(send, DirtyStep)
    assert (refusal.step.number, refusal.step.error) == (1, "ConnectionError: reset")
    for part in ("may or may not", "ask ana", "other work", "snapguard resolve r 1 --applied"):
        assert part in str(refusal)
    assert send("bo") == "other"
    assert [step.number for step in run.dirty()] == [1]


def test_stop_iteration_is_not_rewritten(run):
    fails(guard(lambda: next(iter([]))), StopIteration)


@pytest.mark.parametrize("safe", [ValueError, (KeyError, ValueError), lambda e: "no" in str(e)])
def test_a_safe_error_is_retried_under_the_same_key(run, tool, safe):
    send = tool(ValueError("no"), OSError(), safe_errors=safe)
    fails(send, ValueError)
    fails(send, OSError)
    assert statuses(run) == ["not_applied", "dirty"]
    assert (len(set(send.keys)), run.step(2).attempt) == (1, 2)


@pytest.mark.parametrize(
    ("error", "safe"), [(KeyboardInterrupt(), BaseException), (OSError(), lambda error: 1 / 0)]
)
def test_an_interruption_or_a_broken_predicate_proves_nothing(run, error, safe):
    @guard(safe_errors=safe)
    def send():
        raise error

    fails(send, type(error))
    assert statuses(run) == ["dirty"]


def test_a_later_success_settles_dirty_attempts_and_a_clean_failure_does_not(run, tool):
    send = tool(OSError(), ValueError(), "ok", idempotent=True, safe_errors=ValueError)
    fails(send, OSError)
    fails(send, ValueError)
    assert statuses(run) == ["dirty", "not_applied"]
    assert send() == send() == "ok"
    assert statuses(run) == ["done", "not_applied", "done"]
    assert (len(set(send.keys)), run.step(1).result) == (1, "ok")


@pytest.mark.parametrize("repeat", ["reuse", "refuse", "run"])
def test_reconcile_finds_the_effect(run, tool, repeat):
    def found(step):
        return Applied({"id": step.args["to"]})

    send = tool(OSError(), reconcile=found, repeat=repeat, compensation="close {result[id]}")
    fails(send, OSError)
    assert send() == {"id": "ana"}
    assert (statuses(run), run.step(1).compensation) == (["done"], "close ana")


def test_reconcile_finds_nothing(run, tool):
    send = tool(OSError(), "ok", reconcile=lambda step: NotApplied())
    fails(send, OSError)
    assert send() == "ok"
    assert (statuses(run), len(set(send.keys))) == (["not_applied", "done"], 1)


@pytest.mark.parametrize(
    "ask", [lambda s: None, lambda s: False, lambda s: NotApplied, lambda s: 1 / 0]
)
def test_any_other_answer_leaves_it_dirty(run, tool, ask):
    send = tool(OSError(), reconcile=ask)
    fails(send, OSError)
    fails(send, DirtyStep)
    assert (run.reconcile(), statuses(run)) == ([], ["dirty"])


def test_async_callbacks_work_from_both_kinds_of_caller(run):
    async def found(step):
        await asyncio.sleep(0)
        return Applied(step.args["n"])

    @guard(reconcile=found)
    async def send(n):
        raise OSError

    for n in (1, 2, 3):
        fails(lambda n=n: asyncio.run(send(n)), OSError)
        if n == 2:
            assert asyncio.run(send(1)) == 1
            assert [step.result for step in run.reconcile()] == [2]
    assert [step.result for step in asyncio.run(run.areconcile())] == [3]


def test_reconcile_never_asks_another_accounts_closure():
    agent = script("""
        def sender(account):
            def ask(step):
                effect(f"asked {account}")
                return snapguard.NotApplied()
            @guard(reconcile=ask)
            def send(to): die()
            return send
        sales, support = sender("sales"), sender("support")
        with snapguard.run("r") as run:
            print(run.reconcile(), len(run.dirty())) if run.resumed else sales("ana")
    """)
    assert python(agent).returncode == KILLED
    assert (python(agent).stdout, effects()) == ("[] 1\n", [])


def test_resolve(run, tool):
    send = tool(OSError(), OSError(), OSError(), "again")
    for to in ("ana", "bo", "cy"):
        fails(lambda to=to: send(to), OSError)
    run.resolve(1, applied=True, result=(1, 2))
    run.resolve(2, applied=True)
    run.resolve(3, applied=False)
    assert (send("ana"), send("cy")) == ((1, 2), "again")
    fails(lambda: send("bo"), AlreadyDone)
    for number, cause in ((1, "is done"), (9, "no step 9")):
        with pytest.raises(snapguard.UsageError, match=cause):
            run.resolve(number, applied=False)


def test_verify_gates_the_result_and_is_asked_again_before_reconcile(run, tool):
    confirmed, asked = set(), []
    send = tool(7, verify=lambda step: step.result in confirmed, reconcile=asked.append)
    fails(send, NotVerified)
    fails(send, DirtyStep)
    confirmed.add(7)
    assert (send(), statuses(run), len(asked)) == (7, ["done"], 1)


def test_not_verified_counts_as_an_error_like_any_other(run, tool):
    send = tool(1, verify=lambda step: 1 / 0)
    assert isinstance(fails(send, NotVerified).__cause__, ZeroDivisionError)
    assert statuses(run) == ["dirty"]


@pytest.mark.parametrize(
    ("result", "options"),
    [(object(), {}), ("x" * 3000, {}), ("dump", {"store_result": False})],
    ids=["unknown type", "too large", "not stored"],
)
def test_a_result_that_is_not_kept_is_given_once(tool, monkeypatch, result, options):
    monkeypatch.setenv("SNAPGUARD_RESULT_LIMIT", "2000")
    send = tool(result, **options)
    with snapguard.run("r") as run:
        assert send() is result
        fails(send, AlreadyDone)
        assert statuses(run) == ["done"]
        fails(lambda: run.step(1).result, snapguard.NotKept)


def test_a_recorded_result_cannot_be_changed_by_its_caller(run, tool):
    send = tool([1])
    send().append(2)
    send().append(3)
    assert send() == [1]


def test_large_and_redacted_arguments_cannot_be_read_as_if_exact(run):
    deep = 1
    for _ in range(120):
        deep = [deep]
    tool = guard(lambda small, large, deep, token: None)
    tool(1, "x" * 70_000, deep, "hunter22")
    tool(1, "x" * 70_000 + "y", deep, "hunter22")
    args = run.step(2).args
    assert (args["small"], list(args)) == (1, ["small", "large", "deep", "token"])
    for name in ("large", "deep", "token"):
        fails(lambda name=name: args.get(name), snapguard.NotKept)


def test_the_body_sees_its_step(run):
    @guard
    def inner():
        step = current_step()
        return step.number, step.parent

    @guard
    def outer(to, n=2):
        step = current_step()
        assert (step.run_id, step.status, step.attempt, step.result) == ("r", "running", 1, None)
        assert (step.args, step.memory.goal) == ({"to": "ana", "n": 2}, "win")
        assert step.memory.next_tool == step.tool
        assert step.started_at == dt.datetime(2030, 1, 1, tzinfo=dt.UTC)
        return inner(), current_step().number

    run.memory.goal = "win"
    with freeze_time("2030-01-01"):
        assert outer("ana") == ((2, 1), 1)
    fails(current_step, snapguard.NoActiveRun)


def test_tests_can_build_a_step():
    step = snapguard.Step(args={"to": "ana"}, result=3, idempotency_key="k")
    assert (step.args["to"], step.result, step.idempotency_key) == ("ana", 3, "k")


@pytest.mark.parametrize(
    ("compensation", "before", "after"),
    [
        ("recall {result[id]} to {to}", "recall <unknown id> to {x}", "recall {y} to {x}"),
        ("{nope} {to.nope} {result[no]}", *["{nope} {to.nope} <unknown no>"] * 2),
        ("broken {", "broken {", "broken {"),
        ("use {token}", "use [redacted]", "use [redacted]"),
        (lambda step: f"{step.number}: {step.result}", "1: None", "1: {'id': '{y}'}"),
        (lambda step: step.result["id"], None, "{y}"),
        (lambda step: 1 / 0, None, None),
    ],
)
def test_a_hint_is_stored_before_and_completed_after(run, compensation, before, after):
    @guard(compensation=compensation)
    def send(to, token):
        assert snapguard.inspect("r").step(1).compensation == before
        return {"id": "{y}"}

    send("{x}", "hunter22")
    assert run.step(1).compensation == after


@pytest.mark.parametrize("compensation", ["wipe {result}", lambda step: f"wipe {step.result}"])
def test_no_hint_quotes_a_result_that_is_not_stored(run, compensation):
    guard(compensation=compensation, store_result=False)(lambda: "the dump")()
    assert "the dump" not in run.step(1).compensation


def test_a_kill_after_the_effect_is_dirty_at_once_and_resolve_lets_the_run_finish():
    agent = script("""
        @guard
        def send(to):
            effect(to)
            snapguard.current_step().hint("recall 17")
            if to == "bo": die()
        with snapguard.run("r"):
            for to in ("ana", "bo", "cy"): send(to)
    """)
    assert python(agent).returncode == KILLED
    killed = snapguard.inspect("r")
    assert (killed.status, killed.dirty()[0].compensation) == ("interrupted", "recall 17")
    for _ in range(2):
        assert "DirtyStep" in python(agent).stderr
    snapguard.connect().operate("r").resolve(2, applied=True, result=None)
    assert python(agent).returncode == 0
    assert (effects(), killed.status) == (["ana", "bo", "cy"], "completed")


def test_the_idempotency_key_survives_a_kill():
    agent = script("""
        @guard(idempotent=True)
        def charge(order):
            effect(snapguard.current_step().idempotency_key)
            if sys.argv[1:]: die()
        with snapguard.run("r"): charge(1)
    """)
    assert [python(agent, "die").returncode, python(agent).returncode] == [KILLED, 0]
    assert (len(effects()), len(set(effects()))) == (2, 1)


def test_a_budget_only_flags(run, caplog):
    with freeze_time("2030-01-01") as clock:
        assert guard(budget=5)(lambda: clock.tick(6) and "ok")() == "ok"
    assert (run.step(1).status, run.step(1).over_budget) == ("done", True)
    assert "budget" in caplog.text


def test_credentials_reach_no_error_hint_or_pickle(run):
    @guard(compensation="undo at {url}", redact="pin")
    def send(url, password, pin):
        raise OSError(f"{url} refused {password!r} and {pin}")

    def call():
        send("https://app:urlsecret@example.com", "hunter22", "pin-4711")

    fails(call, OSError)
    refusal = fails(call, DirtyStep)
    twin = pickle.loads(pickle.dumps(refusal))
    assert (str(twin), twin.step.number, twin.step.status) == (str(refusal), 1, "dirty")
    step = run.step(1)
    shown = f"{refusal} {step.error} {step.compensation} {step.args} {pickle.dumps(refusal)}"
    assert not [secret for secret in ("urlsecret", "hunter22", "pin-4711") if secret in shown]


def test_every_error_is_exported_and_pickles():
    from snapguard._model import errors

    kinds = [v for k, v in vars(errors).items() if isinstance(v, type) and k[0] != "_"]
    for kind in set(kinds) - {errors.SimulatedCrash}:
        assert issubclass(kind, snapguard.SnapguardError)
        assert getattr(snapguard, kind.__name__) is kind
        twin = pickle.loads(pickle.dumps(kind("why")))
        assert (type(twin), str(twin)) == (kind, "why")
    assert issubclass(snapguard.ToolTimeout, TimeoutError)


def test_the_fence(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "link").symlink_to(tmp_path)
    write = guard(writes="paths")(lambda paths: "written")
    with snapguard.run("r", allow_paths=["out"]):
        assert write(Path("out/a")) == write(["out/b", "out/c/../d"]) == "written"
    with snapguard.run("r") as run:
        for path in ("outside", "out/../x", "out/link/x", ["out/e", "/etc/x"], "out/\0"):
            fails(lambda path=path: write(path), snapguard.OutsideFence)
        assert len(run.steps()) == 2


def test_an_answer_that_was_never_awaited_does_not_make_an_error_safe(run, tool):
    async def is_safe(error):
        return False

    send = tool(OSError(), safe_errors=lambda error: is_safe(error))
    with pytest.raises(OSError):
        send()
    assert run.step(1).status == "dirty"


@pytest.mark.parametrize(
    ("verify", "safe_errors", "status"),
    [
        (lambda step: False, NotVerified, "not_applied"),
        (lambda step: False, lambda error: isinstance(error, NotVerified), "not_applied"),
        (lambda step: False, Exception, "dirty"),
        (lambda step: False, lambda error: not isinstance(error, OSError), "dirty"),
        (lambda step: 1 / 0, NotVerified, "dirty"),
    ],
)
def test_only_a_clear_no_undoes_a_body_that_returned(run, tool, verify, safe_errors, status):
    with pytest.raises(NotVerified):
        tool("sent", verify=verify, safe_errors=safe_errors)()
    assert run.step(1).status == status


def test_a_success_settles_only_attempts_under_its_own_key(run):
    inside = []

    @guard(repeat="run")
    def shell():
        if not inside:
            inside.append(True)
            with ThreadPoolExecutor() as pool:
                assert pool.submit(beside).exception()
            return "fine"
        raise OSError

    beside = run.bind(lambda: shell())
    shell()
    assert statuses(run) == ["done", "dirty"]


def test_a_result_that_reconcile_found_is_given_once_even_if_it_cannot_be_kept(run, tool):
    found = object()
    send = tool(OSError(), reconcile=lambda step: Applied(found))
    fails(send, OSError)
    assert send() is found
    fails(send, AlreadyDone)


def test_resolving_an_unverified_step_keeps_what_its_body_returned(run, tool):
    send = tool("queued", verify=lambda step: False)
    fails(send, NotVerified)
    for nonsense in ({"applied": "no"}, {"applied": False, "result": 1}):
        with pytest.raises(snapguard.UsageError):
            run.resolve(1, **nonsense)
    run.resolve(1, applied=True)
    assert send() == "queued"


def test_a_person_who_settles_a_step_while_reconcile_looks_is_not_overruled(run, tool):
    def overtaken(step):
        run.resolve(step.number, applied=True, result="by hand")
        return NotApplied()

    send = tool(OSError(), reconcile=overtaken)
    fails(send, OSError)
    assert send() == "by hand"


def test_each_retry_in_an_outage_asks_once_and_the_recovery_settles_them_all():
    asked, is_up = [], []

    def look(step):
        asked.append(step.number)
        return snapguard.NotApplied() if is_up else None

    @guard(idempotent=True, reconcile=look)
    def charge():
        if not is_up:
            raise ConnectionError("down")

    with snapguard.run("r") as run:
        for _ in range(20):
            with pytest.raises(ConnectionError):
                charge()
        assert asked == list(range(1, 20))
        is_up.append(True)
        charge()
        assert run.dirty() == []


def test_a_reuse_takes_no_snapshot_and_a_call_that_only_looked_finished_does(monkeypatch):
    send = guard(lambda n: n, name="send")
    with snapguard.run("r") as run:
        send(1)
        run.memory.cursors["row"] = object()
        assert send(1) == 1
        run.memory.cursors["row"] = 2
        state = type(run._journal.state)
        monkeypatch.setattr(state, "may_have_finished", lambda *a: True)
        send(2)
    assert snapguard.inspect("r").step(2).memory.cursors == {"row": 2}
