from pathlib import Path

import pytest

import snapguard
from snapguard._journal.settings import load_settings
from snapguard._tools.policy import Policy


def load(text, file="snapguard.toml"):
    Path(file).write_text(text)
    return Policy(load_settings())


def test_a_name_beats_a_pattern_and_an_earlier_pattern_beats_a_later_one():
    policy = load("""
        [tools."send_*"]
        key = ["lead", "step"]
        [tools."*_mail"]
        skip = true
        [tools.send_sms]
        repeat = "refuse"
    """)
    assert policy.rule("send_mail").options.key == ("lead", "step")
    assert policy.rule("send_mail").options.name == "send_mail"
    assert policy.rule("read_mail").options is None
    assert (policy.rule("send_sms").options.repeat, policy.rule("send_sms").options.key) == (
        "refuse",
        None,
    )
    unlisted = policy.rule("search")
    assert (unlisted.listed, unlisted.options.repeat) == (False, "run")


def test_the_policy_can_live_in_pyproject():
    policy = load('[tool.snapguard.tools.send]\nkey = "lead"\n', "pyproject.toml")
    assert policy.rule("send").options.key == ("lead",)


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ('keys = "lead"', "'keys'"),
        ('repeat = "never"', "repeat"),
        ('skip = "yes"', "'skip'"),
        ("timeout = -1", "timeout"),
        ("key = 4", "key"),
        ('reconcile = "mail.ask"', "'reconcile'"),
        ("warn_once = true", "'warn_once'"),
        ('skip = true\nkey = "lead"', "'key'"),
    ],
)
def test_a_mistake_names_the_file_the_table_and_the_key(line, named):
    with pytest.raises(snapguard.UsageError) as raised:
        load(f'[tools."send_*"]\n{line}\n')
    assert all(part in str(raised.value) for part in ("snapguard.toml", "send_*", named))


def test_a_misspelt_table_is_not_taken_for_no_policy():
    with pytest.raises(snapguard.UsageError, match="'tool'"):
        load('[tool."send_*"]\nkey = "lead"\n')


def test_a_table_may_leave_out_the_namespace_but_the_step_does_not():
    policy = load('[tools.send]\nkey = "lead"\n[tools."sms.send"]\nkey = "number"\n')
    mail, sms = (policy.rule("send", namespace).options for namespace in ("mail", "sms"))
    assert (mail.name, mail.key, sms.name, sms.key) == (
        "mail.send",
        ("lead",),
        "sms.send",
        ("number",),
    )


@pytest.mark.parametrize(
    ("tool", "is_near"),
    [
        ("send_email", True),
        ("Send-Mail", True),
        ("mcp__post__send_mail", True),
        ("send_sms", False),
        ("read_mail", False),
        ("read_files", False),
    ],
)
def test_only_a_near_miss_of_a_protecting_table_is_warned_of(tool, is_near, caplog):
    load("[tools.send_mail]\n[tools.read_file]\nskip = true\n").warn_if_misspelt(tool)
    assert len(caplog.messages) == is_near
