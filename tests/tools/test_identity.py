import enum
import logging
from pathlib import Path

import pytest

import snapguard
from snapguard import AmbiguousCall, guard
from tests.support import effects, python, script


@pytest.fixture
def run():
    with snapguard.run("r") as run:
        yield run


def count(run):
    return len(run.steps())


def test_spelling_makes_no_difference(run):
    tool = guard(lambda a, b, c=3, **more: None)
    tool(1, {"x": [1, 2], "y": {3, 4}}, p=1, q=2)
    tool(b={"y": {4, 3}, "x": (1.0, 2)}, a=1.0, c=3, q=2, p=1)
    assert count(run) == 1
    for other in (True, "1"):
        tool(other, {"x": [1, 2], "y": {3, 4}}, p=1, q=2)
    assert count(run) == 3


def test_identity_and_arguments_are_taken_before_the_body_mutates_them(run):
    tool = guard(lambda items: items.append(2))
    tool([1])
    tool([1])
    assert [step.args["items"] for step in run.steps()] == [[1]]


@pytest.mark.parametrize(
    "key",
    [
        "lead",
        ("lead",),
        "lead.email",
        lambda lead: lead["email"],
        lambda lead, **rest: lead,
        lambda who, text, n: who,
        lambda *args: args[0],
    ],
)
def test_a_key_survives_rewording(run, key):
    send = guard(key=key)(lambda lead, body, n=0: body)
    assert send({"email": "ana"}, "Hello") == "Hello"
    assert send({"email": "ana"}, "Hi there") == "Hello"
    assert send({"email": "bo"}, "Hi there") == "Hi there"


def test_a_key_that_identifies_nothing_is_refused(run):
    with pytest.raises(snapguard.UsageError, match="None"):
        guard(key=lambda to: None)(lambda to: 1)("ana")
    with pytest.raises(snapguard.UsageError, match="'lead'"):
        guard(key="lead")(lambda **fields: 1)(led="ana")
    assert count(run) == 0


def test_an_argument_with_no_stable_value_is_refused_unless_left_out(run):
    def send(client, to, fallback=object()):  # noqa: B008
        return to

    with pytest.raises(snapguard.UsageError, match=r"'client'.*ignore="):
        guard(send)(object(), "ana")
    assert count(run) == 0
    for _ in range(2):
        guard(ignore="client")(send)(object(), "ana")
    assert count(run) == 1
    with pytest.raises(snapguard.NotKept):
        run.step(1).args["client"]


@pytest.mark.parametrize(
    "make",
    [
        lambda secret: {"api_key": secret},
        lambda secret: {"headers": {"Authorization": secret}},
        lambda secret: {"url": f"https://app:{secret}@example.com"},
        lambda secret: {"pin": secret},
    ],
)
def test_a_changed_credential_is_ambiguous_until_the_tool_says(run, make):
    def send(to, body="", **more):
        return to

    tool = guard(redact="pin")(send)
    for _ in range(2):
        tool("ana", "Hi", **make("first-secret"))
    with pytest.raises(AmbiguousCall, match=r"key=.*ignore=") as refusal:
        tool("ana", "Hi", **make("other-secret"))
    assert "-secret" not in str(refusal.value)
    assert guard(ignore=list(make("")))(send)("ana", "Hi", **make("other-secret")) == "ana"
    assert guard(key="to", redact="pin")(send)("ana", "Hi", **make("other-secret")) == "ana"
    assert count(run) == 1


def test_changes_to_a_signature(run):
    def tool(function):
        return guard(name="send")(function)

    tool(lambda to, cc=1: "first")("ana")
    assert tool(lambda to, cc=1, added=None: "again")("ana") == "first"
    assert tool(lambda to, cc=2: "again")("ana", cc=1) == "first"
    assert tool(lambda to, cc: "again")("ana", 1) == "first"
    with pytest.raises(AmbiguousCall, match="'cc'"):
        tool(lambda to, cc=2: "again")("ana")
    assert count(run) == 1


def test_the_very_same_call_matches_after_its_key_or_redaction_changed(run):
    def send(to, body):
        return body

    guard(send)("ana", "Hello")
    for options in ({"key": "to"}, {"ignore": "body"}, {"redact": "body"}):
        guard(**options)(send)("ana", "Hello")
    assert count(run) == 1


def test_another_instance_is_ambiguous_unless_the_key_names_it(run):
    class Mailer:
        def __init__(self, account):
            self.account = account

        @guard
        def send(self, to):
            return self.account

        @guard(key=("self.account", "to"))
        def keyed(self, to):
            return self.account

    sales = Mailer("sales")
    assert [sales.send("ana"), sales.send("ana")] == ["sales"] * 2
    with pytest.raises(AmbiguousCall, match="instance"):
        Mailer("support").send("ana")
    assert [Mailer(name).keyed("ana") for name in ("a", "b", "a")] == ["a", "b", "a"]
    assert count(run) == 3


def test_another_closure_is_ambiguous_also_after_a_resume():
    agent = script("""
        def sender(account):
            @guard
            def send(to): effect(f"{account} {to}")
            return send
        with snapguard.run("r"):
            for account in sys.argv[1:]:
                sender(account)("ana")
    """)
    assert python(agent, "sales", "sales").returncode == 0
    assert "AmbiguousCall" in python(agent, "sales", "support").stderr
    assert effects() == ["sales ana"]


def test_one_name_in_two_modules_is_an_error_in_any_order():
    for module in ("mail", "chat"):
        script(f"@guard\ndef send(to): effect('{module}')", f"{module}.py")
    agent = script("""
        import mail, chat
        with snapguard.run("r"):
            for name in sys.argv[1:]:
                sys.modules[name].send("ana")
    """)
    assert "name=" in python(agent, "mail", "chat").stderr
    assert "name=" in python(agent, "chat").stderr
    Path("mail.py").rename("post.py")
    moved = script('import post\nwith snapguard.run("r"): post.send("ana")')
    assert python(moved).returncode == 0
    assert effects() == ["mail"]


def test_a_scope_repeats_on_purpose(run):
    tool = guard(lambda to: snapguard.current_step().number)
    numbers = [tool("ana")]
    for label in ("monday", "tuesday", "monday"):
        with run.scope(label):
            numbers.append(tool("ana"))
    with run.scope("monday"), run.scope("again"):
        numbers.append(tool("ana"))
    assert [*numbers, tool("ana")] == [1, 2, 3, 2, 4, 1]


def test_reuse_is_logged_and_is_a_warning_when_surprising(caplog):
    caplog.set_level(logging.INFO, "snapguard")
    first = 'with snapguard.run("r"): guard(name="send", key="to")(lambda to, body: 1)("ana", "Hi")'
    python(script(first))
    send = guard(name="send", key="to")(lambda to, body: 1)
    with snapguard.run("r"):
        send("ana", "Hi")
        send("ana", "Hello")
        send("bo", "Hi")
        send("bo", "Hi")
    assert [record.levelname for record in caplog.records] == ["INFO", "WARNING", "WARNING"]
    assert "outside the key" in caplog.messages[1]
    assert "this process" in caplog.messages[2]


def test_a_bound_function_keeps_the_scopes_of_its_binding_and_of_its_caller():
    sent = []
    send = guard(name="send")(lambda: sent.append(1))
    with snapguard.run("r") as run:
        anywhere = run.bind(send)
        for label in ("a", "b"):
            with run.scope(label):
                anywhere()
                in_scope = run.bind(send)
                in_scope()
        in_scope()
        assert len(sent) == 2
        with run.scope("c"):
            in_scope()
        assert len(sent) == 3


def test_two_nameless_lambdas_are_not_one_tool():
    first, second = guard(lambda n: "first"), guard(lambda n: "second")
    with snapguard.run("r"):
        assert first(1) == "first"
        with pytest.raises(snapguard.AmbiguousCall):
            second(1)


def test_cls_is_an_ordinary_argument_outside_a_class(run):
    book = guard(name="book")(lambda cls, student: cls)
    assert [book("maths", "ana"), book("art", "ana")] == ["maths", "art"]


def test_an_enum_that_equals_its_value_is_the_same_argument(run):
    text, number = enum.StrEnum("Text", "a"), enum.IntEnum("Number", "one")
    plain = enum.Enum("Plain", "one")
    sent = []
    send = guard(name="send")(lambda what: sent.append(what))
    for what in (text.a, "a", number.one, 1, plain.one):
        send(what)
    assert sent == [text.a, number.one, plain.one]
