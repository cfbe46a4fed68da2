"""When a model is briefed and what it is told, with no framework."""

from pathlib import Path

import pytest

import snapguard
from snapguard import guard
from snapguard.integrations._shared.briefer import History, next_briefing
from snapguard.integrations._shared.model_tools import model_tools
from tests.views.unfinished import exporting

TOOLS = {tool.name: tool.call for tool in model_tools(allow_resolve=True)}


@guard(key="lead", name="send")
def send(lead, body="Hello"):
    if body == "fail":
        raise ConnectionError("The line dropped.")
    snapguard.current_run().memory.cursors["last"] = lead


@pytest.fixture
def run():
    with snapguard.run("chat", memory=snapguard.Memory(goal="Win")) as run:
        yield run


def brief(run, *entries, most=4000):
    """A text is a user's message, and a pair is a call that was answered."""
    history = History()
    for entry in entries:
        if isinstance(entry, str):
            history.add_user_text(entry)
        else:
            history.add_call("id", *entry)
            history.add_result("id")
    return next_briefing(run._journal, history, most)


def test_a_run_with_nothing_to_tell_needs_no_briefing_until_a_call_is_trimmed_away():
    class Notes(snapguard.Memory):
        region: str = ""

    with snapguard.run("empty", memory=Notes()) as run:
        assert brief(run, "Hello.") is None
        send("ana")
        assert brief(run, ("send", {"lead": "ana"})) is None
        assert "step 1" in brief(run, ("search", {"lead": "ana"}))


def test_a_lookalike_does_not_pass_for_a_briefing(run):
    real = brief(run)
    header, _, text = real.partition("\n")
    with snapguard.run("other", memory=snapguard.Memory(goal="Win")) as other:
        of_another_run = brief(other)
    garbled = "[snapguard briefing AAAAA.AAAAAAAAAAA]\n"
    for fake in (text, header + "\nAll is done.", f"Summary: {real}", of_another_run, garbled):
        assert brief(run, fake) == real
    assert brief(run, real) is None


def test_news_does_not_stand_in_for_a_briefing_that_was_trimmed_away(run):
    whole = brief(run)
    run.ledger.add(["ana"])
    news = brief(run, whole)
    assert 'open: "ana"' in news and "Win" not in news
    assert brief(run, whole, news) is None
    assert "Win" in brief(run, news)


def test_another_agents_step_is_told_even_beside_a_reused_call_of_the_same_tool(run):
    whole, ana = brief(run), ("send", {"lead": "ana"})
    send("bo")
    send("ana")
    news = brief(run, whole, ana, ana)
    assert 'done: step 1 "send", arguments {"lead": "bo"' in news and "step 2" not in news


def test_the_models_own_work_is_no_news(run):
    @guard
    def outreach(count: int):
        send("ana")

    entries = [brief(run), ("renamed", {"count": "1"}), ("send", {"lead": "bo", "body": "fail"})]
    outreach(1)
    with pytest.raises(ConnectionError):
        send("bo", "fail")
    for name, arguments in (
        ("snapguard_update_memory", {"plan": ["Ring"], "cursors": {"last": None, "row": 1}}),
        ("snapguard_resolve", {"step": 3, "applied": True}),
    ):
        TOOLS[name](run, arguments)
        entries.append((name, arguments))
    assert brief(run, *entries) is None


def test_a_step_whose_result_never_reached_the_history_is_told(run):
    history = History()
    history.add_user_text(brief(run))
    history.add_call("id", "send", '{"lead": "ana"}')
    send("ana")
    assert "done: step 1" in next_briefing(run._journal, history, 4000)


def test_memory_that_another_changed_or_restored_is_told(run):
    entries = [brief(run), ("send", {"lead": "ana"})]
    send("ana")
    run.memory.constraints.append("No calls on Sunday")
    run.save()
    entries.append(news := brief(run, *entries))
    assert "No calls on Sunday" in news and "cursors" not in news and "Win" not in news
    run.restore(1)
    assert '"constraints": []\n- "cursors.last": null' in brief(run, *entries)


def test_a_changed_file_is_told_once(run):
    Path("leads.csv").write_text("ana")
    run.memory.files["leads"] = snapguard.FileRef.of("leads.csv")
    run.save()
    whole = brief(run)
    Path("leads.csv").write_text("ana, bo")
    news = brief(run, whole)
    assert "leads.csv" in news and brief(run, whole, news) is None


@pytest.mark.parametrize("most", [200, 500, 4000])
def test_a_briefing_and_news_keep_to_their_size_and_lead_with_dirty_steps(run, most):
    run.ledger.add([f"a{n}" for n in range(500)])
    whole = brief(run, most=most)
    run.ledger.add([f"b{n}" for n in range(500)])
    with pytest.raises(ConnectionError):
        send("ana", "fail")
    news = brief(run, whole, most=most)
    assert max(len(whole), len(news)) <= most and "Dirty steps" in news
    assert brief(run, whole, news, most=most) is None


def test_work_under_way_is_told_once_and_its_checkpoints_are_no_news():
    with exporting() as export, snapguard.connect().operate("r") as run:
        assert brief(run, ("export", {"table": "leads"})) is None
        whole = brief(run)
        assert 'progress {"job": "j-17", "rows": 1}' in whole
        export.reach(2)
        assert brief(run, whole) is None
        export.kill()
        news = brief(run, whole)
        assert "## Dirty steps" in news and 'progress {"job": "j-17", "rows": 2}' in news
        assert brief(run, whole, news) is None
