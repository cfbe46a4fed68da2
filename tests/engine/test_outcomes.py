"""`Rejected`, `outcome=` functions and `match=`."""

import pickle
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

import pytest

import snapguard
from snapguard import AmbiguousCall, DirtyStep, NotApplied, Rejected, current_step, guard
from tests.support import cli, effects, raises


def statuses(run):
    return [step.status for step in run.steps()]


@pytest.mark.parametrize("safe_errors", [None, KeyError, lambda error: False])
def test_a_rejection_is_not_applied_and_frees_the_key(run, tool, safe_errors):
    send = tool(refusal := Rejected("no such lead", retry_after=3), "sent", safe_errors=safe_errors)
    with pytest.raises(Rejected) as caught:
        send()
    assert caught.value is refusal
    assert (send(), send(), statuses(run)) == ("sent", "sent", ["not_applied", "done"])
    assert (run.step(1).error, run.step(2).attempt) == ("Rejected: no such lead", 2)
    assert len(set(send.keys)) == 2


@pytest.mark.parametrize(("given", "seconds"), [(None, None), (2, 2), ("7", 7), ("Friday", None)])
def test_retry_after_is_seconds_or_none_and_pickles(given, seconds):
    copy = pickle.loads(pickle.dumps(Rejected("busy", retry_after=given)))
    assert (str(copy), copy.retry_after) == ("busy", seconds)


def test_the_key_stays_once_an_attempt_under_it_was_dirty(run, tool):
    send = tool(OSError(), Rejected(), "sent", idempotent=True)
    for error in (OSError, Rejected):
        raises(error, send)
    assert statuses(run) == ["dirty", "not_applied"]
    assert (send(), len(set(send.keys))) == ("sent", 1)


@pytest.mark.parametrize(
    ("answer", "status"),
    [
        ("done", "done"),
        ("not_applied", "not_applied"),
        (Rejected("over quota"), "not_applied"),
        ("dirty", "dirty"),
        *((nonsense, "dirty") for nonsense in (None, True, "Done", Rejected, NotApplied())),
        (lambda: 1 / 0, "dirty"),
    ],
)
def test_an_outcome_function_decides_and_the_caller_gets_the_result(
    run, tool, caplog, answer, status
):
    verified, result = [], {"ok": False}
    send = tool(
        result,
        outcome=lambda _: answer() if getattr(answer, "__name__", "") == "<lambda>" else answer,
        verify=lambda step: verified.append(step.result) or True,
        compensation="recall {result[ok]}",
    )
    assert send() is result
    step = run.step(1)
    assert (step.status, step.result, len(verified)) == (status, result, status == "done")
    assert step.compensation == ("recall False" if status == "done" else "recall <unknown ok>")
    assert bool(caplog.records) == (status != "done")


def test_a_result_that_is_not_done_is_never_reused_and_replays(tool):
    judge = lambda code: {200: "done", 429: "not_applied"}.get(code, "dirty")  # noqa: E731
    send = tool(429, 200, 500, outcome=judge)

    def agent():
        assert [send(), send(), send(), send("bo")] == [429, 200, 200, 500]
        raises(DirtyStep, send, "bo")

    with snapguard.run("r") as run:
        agent()
        run.resolve(3, applied=True)
        raises(snapguard.AlreadyDone, send, "bo")
    assert len(set(send.keys)) == 3
    snapguard.connect().export_run("r", "r.json", fixture=True)
    for source in ("r", "r.json"):
        with snapguard.replay(source):
            assert [send(), send(), send(), send("bo")] == [429, 200, 200, 500]


def reject():
    raise Rejected("no")


@pytest.mark.parametrize("safe_errors", [None, Exception])
def test_a_parent_is_never_cleared_by_its_childs_rejection(run, safe_errors):
    child = guard(reject)
    parent = guard(lambda: child(), name="parent", safe_errors=safe_errors)
    grandparent = guard(lambda: parent(), name="grandparent", safe_errors=safe_errors)
    raises(Rejected, grandparent)
    assert statuses(run) == ["dirty", "dirty", "not_applied"]


def test_nor_by_its_childs_result_or_by_a_child_in_another_run(run):
    refused = {"outcome": lambda result: "not_applied"}
    child = guard(lambda: {"error": "quota"}, name="child", **refused)
    guard(lambda: child(), name="parent", **refused)()

    @guard
    def delegate():
        with snapguard.run("other"):
            guard(reject)()

    raises(Rejected, delegate)
    assert statuses(run) == ["dirty", "not_applied", "dirty"]


@pytest.mark.parametrize(
    ("act", "status"), [("sent", "dirty"), (OSError(), "dirty"), (Rejected(), "not_applied")]
)
@pytest.mark.parametrize("in_a_thread", [False, True])
def test_a_parents_own_rejection_holds_only_if_no_child_may_have_applied(
    run, tool, act, status, in_a_thread
):
    child = tool(act)

    @guard
    def parent():
        with suppress(OSError, Rejected), ThreadPoolExecutor() as pool:
            pool.submit(run.bind(child)).result() if in_a_thread else child()
        raise Rejected("never mind")

    raises(Rejected, parent)
    assert run.step(1).status == status


def test_a_child_that_was_only_reused_or_refused_is_no_work_of_its_parent(run, tool):
    child = tool("sent", OSError())
    child("ana"), raises(OSError, child, "bo")

    @guard
    def parent():
        child("ana"), raises(DirtyStep, child, "bo")
        raise Rejected

    raises(Rejected, parent)
    assert run.step(3).status == "not_applied"


def test_no_refusal_says_that_another_key_would_go_through(run, tool):
    send = tool(OSError(), key="to", compensation="recall {result[id]}")
    raises(OSError, send)
    text = str(raises(DirtyStep, send).value)
    assert "recall <unknown id>" in text
    assert not {"key", "different", "scope", "narrower"} & set(text.replace(",", "").split())


@pytest.mark.parametrize(
    "options",
    [
        {"outcome": "yes"},
        {"outcome": lambda: "done"},
        {"match": "fuzzy"},
        {"match": None},
        {"settle_after": -1},
        {"settle_after": "2m"},
        {"settle_after": False},
        {"idempotent_for": 0},
        {"idempotent_for": True},
    ],
)
def test_a_wrong_option_is_refused(options):
    with pytest.raises(snapguard.UsageError, match=next(iter(options))):
        guard(**options)


@dataclass
class Lead:
    name: str
    region: str = "emea"


def sender(sent, **options):
    def send(to, text="Hi", token=None):
        sent.append(to)
        return len(sent)

    return guard(send, name="send", **options)


@pytest.mark.parametrize("key", [None, "to", lambda to: to])
@pytest.mark.parametrize(
    ("first", "again", "is_same"),
    [
        ("Ana Díaz", "  ana \t DÍAZ\n", True),
        ("Zoë", unicodedata.normalize("NFD", "ZOË"), True),
        ("Straße\N{NO-BREAK SPACE}1", "ＳＴＲＡＳＳＥ 1", True),
        ("A\ud800", "a\ud800 ", True),
        ({"To": ["Ana"]}, {"to": ("ANA ",)}, True),
        (Lead("Ana"), Lead("ana", "EMEA"), True),
        ("ana díaz", "anadíaz", False),
        ("Díaz", "Diaz", False),
        ({"a": 1, "A": 2}, {"a": 2}, False),
        (b"Ana", b"ana", False),
    ],
    ids=ascii,
)
def test_loose_text(run, key, first, again, is_same):
    send = sender([], key=key, match="loose")
    assert (send(first), send(again)) == (1, 1 if is_same else 2)


def test_turning_loose_on_finds_exact_calls_and_turning_it_off_is_exact(run):
    sent = []
    exact, loose = sender(sent), sender(sent, match="loose")
    assert (exact("Ana"), loose("Ana"), loose("Bo"), exact("Bo"), exact("bo")) == (1, 1, 2, 2, 3)


def test_loose_covers_defaults_and_never_a_credential_a_scope_or_a_target(run):
    send = sender([], match="loose")
    assert (send("ana", "Hello"), send("ANA", "hello ")) == (1, 1)
    assert (send("cy"), send("cy", "hi")) == (2, 2)
    assert send("bo", token="Secret-1") == 3
    raises(AmbiguousCall, send, "BO", "Hi", "secret-1")
    for label, count in (("A", 4), ("a", 5)):
        with run.scope(label):
            assert send("ana") == count
    run.ledger.add(["web", "WEB"])
    patch = guard(lambda host: current_step().number, target="host", key="host", match="loose")
    assert patch("web") != patch("WEB")


def test_a_reworded_retry_of_a_dirty_call_is_stopped(run, tool):
    send = tool(OSError(), match="loose")
    raises(OSError, send, "Ana")
    raises(DirtyStep, send, " ana")


def test_exec_takes_the_options(tmp_path):
    def note(key, *options, fails=False):
        command = ("sh", "-c", f"echo $SNAPGUARD_IDEMPOTENCY_KEY >> effects; exit {int(fails)}")
        return cli("exec", "r", "--key", key, *options, "--", *command).returncode

    loose, brief = ("--match", "loose", "--outcome", "auto"), ("--idempotent-for", "0.001")
    assert (note("Ana", *loose), note(" ana", *loose), len(effects())) == (0, 0, 1)
    assert (note("bo", *brief, fails=True), note("bo", *brief)) == (1, 75)
    assert (note("bo", "--idempotent-for", "3600"), effects()[1]) == (0, effects()[2])
    assert note("cy", "--settle-after", "3600", fails=True) == 1
    asked = ("--reconcile", "echo >> asked; exit 1", "--timeout", "1")
    assert note("cy", *asked) == 75  # the window that the attempt was made under still holds
    assert len((tmp_path / "asked").read_text()) > 1 and len(effects()) == 4


@pytest.mark.parametrize("match", ["exact", "loose"])
def test_arguments_that_are_too_deep_to_store_still_tell_calls_apart(match, monkeypatch):
    monkeypatch.setenv("SNAPGUARD_NESTING_LIMIT", "3")
    send = sender([], match=match)
    with snapguard.run("r"):
        assert [send(Lead("ana"), [[[[[n]]]]]) for n in (1, 2, 1)] == [1, 2, 1]


def test_a_replayed_rejection_has_its_retry_after(tool):
    send = tool(Rejected("busy", retry_after=3))
    with snapguard.run("r"):
        raises(Rejected, send)
    snapguard.connect().export_run("r", "r.json", fixture=True)
    for source in ("r", "r.json"):
        with snapguard.replay(source):
            assert raises(Rejected, send).value.retry_after == 3
