import json

import pytest

import snapguard
from snapguard.integrations._shared.model_tools import model_tools

TOOLS = {tool.name.removeprefix("snapguard_"): tool.call for tool in model_tools()}


def test_the_ledger_comes_in_pages():
    with snapguard.run("r") as run:
        run.ledger.add(list("abcde"))
        run.ledger.block("a", "It bounced.")
        page = json.loads(TOOLS["ledger"](run, {"limit": 2, "offset": 1}))
        blocked = json.loads(TOOLS["ledger"](run, {"bucket": "blocked"}))
    assert ([entry["target"] for entry in page["entries"]], page["more"]) == (["c", "d"], 1)
    assert [entry["reason"] for entry in blocked["entries"]] == ["It bounced."]


@pytest.mark.parametrize(
    "cursors", [[{"name": "a", "value": None}, {"name": "c", "value": 3}], {"a": None, "c": 3}]
)
def test_cursors_are_merged_and_null_removes_one(cursors):
    with snapguard.run("r", memory=snapguard.Memory(cursors={"a": 1, "b": 2}, plan=["x"])) as run:
        TOOLS["update_memory"](run, {"plan": None, "cursors": cursors})
        saved = snapguard.inspect("r").memory
    assert (saved.cursors, saved.plan) == ({"b": 2, "c": 3}, ["x"])


@pytest.mark.parametrize(
    "arguments", [{"plan": ["x" * 2_000_000]}, {"goal": "Mine"}, {"plan": 1}, {"\ud83d": 1}, ["x"]]
)
def test_a_refused_update_leaves_memory_as_it_was(arguments):
    with snapguard.run("r", memory=snapguard.Memory(goal="Yours", plan=["x"])) as run:
        with pytest.raises((snapguard.LimitExceeded, snapguard.UsageError)):
            TOOLS["update_memory"](run, arguments)
        assert (run.memory.goal, run.memory.plan) == ("Yours", ["x"])
