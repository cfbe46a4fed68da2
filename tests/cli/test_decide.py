import json
import threading

import pytest

import snapguard
from snapguard import guard
from tests.cli.looking import data, post, posted, records, snap
from tests.support import KILLED, cli, effects, python, script


def test_a_resolved_result_is_what_the_repeat_gets(any_store):
    posted("r", "ana", "bo", "cy", dirty=["ana", "bo", "cy"])

    said = snap("resolve", "r", 1, "--applied", "--result", '{"id": [7, null]}').stdout
    assert "2 dirty steps left" in said
    assert "AlreadyDone" in snap("resolve", "r", 2, "--applied").stdout
    with snapguard.run("r"):
        assert data("resolve", "r", 3, "--not-applied")["dirty"] == []
        assert post("ana") == {"id": [7, None]}
        with pytest.raises(snapguard.AlreadyDone):
            post("bo")
        assert post("cy") == {"id": "letter-cy"}


def test_a_wrong_resolve_changes_nothing():
    posted("r", "ana", "bo", dirty=["bo"])
    before = records("r")
    for flags in (
        [],
        ["--applied", "--not-applied"],
        ["--not-applied", "--result", "null"],
        ["--applied", "--result", "sent"],
        ["--applied", "--result", ""],
        ["--applied", "--result", "[" * 100_000],
    ):
        snap("resolve", "r", 2, *flags, code=2)
    assert "is done" in snap("resolve", "r", 1, "--not-applied", code=1).stderr
    assert "no step 9" in snap("resolve", "r", 9, "--applied", code=1).stderr
    assert records("r") == before


def test_reconcile_asks_the_app_and_says_why_the_rest_stay_dirty():
    app = script("""
        print("imported")
        async def check(step):
            n = step.args["n"]
            if n == 3:
                raise OSError("the mailbox is down")
            return snapguard.Applied(n) if n == 1 else snapguard.NotApplied()
        @guard(reconcile=check)
        async def send(n):
            effect(n)
            raise OSError
        @guard
        def blind(): die()
        async def main():
            async with snapguard.run("r"):
                await asyncio.gather(send(1), send(2), send(3), return_exceptions=True)
                blind()
        if __name__ == "__main__":
            asyncio.run(main())
    """)
    assert python(app).returncode == KILLED
    assert "--app" in cli("reconcile", "r").stdout

    asked = cli("reconcile", "r", "--app", "agent", "--json")

    report = json.loads(asked.stdout)
    assert asked.returncode == 1
    assert {step["preview"]: step["status"] for step in report["settled"]} == {
        '{"n": 1}': "done",
        '{"n": 2}': "not_applied",
    }
    raised, blind = (step["why"] for step in report["dirty"])
    assert "raised" in raised
    assert "the mailbox is down" in asked.stderr
    assert blind == "its tool has no reconcile"
    assert sorted(effects()) == ["1", "2", "3"]


def test_reconcile_waits_for_a_body_that_is_still_running_and_exits_0_when_all_is_settled():
    may_end = threading.Event()

    @guard(timeout=0.01, reconcile=lambda step: snapguard.NotApplied())
    def slow():
        may_end.wait(100)

    @guard(reconcile=lambda step: snapguard.Applied())
    def failing():
        raise OSError

    with snapguard.run("slow"):
        with pytest.raises(snapguard.ToolTimeout):
            slow()
        assert "its body is still running" in snap("reconcile", "slow", code=1).stdout
        assert "a late success" in snap("resolve", "slow", 1, "--not-applied").stdout
        may_end.set()
    with snapguard.run("r"), pytest.raises(OSError):
        failing()
    assert "was applied, and is now done" in snap("reconcile", "r").stdout
    assert snap("reconcile", "r").stdout == "No step is dirty.\n"
    assert "could not be imported" in snap("reconcile", "r", "--app", "no_such", code=1).stderr


def test_an_app_file_that_another_module_would_hide_is_refused(tmp_path):
    posted("r", "ana")
    for name in ("a/tools.py", "b/tools.py", "b/json.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    first, *hidden = (str(tmp_path / name) for name in ("a/tools.py", "b/tools.py", "b/json.py"))

    assert cli("reconcile", "r", "--app", first, "--app", first).returncode == 0
    for app in hidden:
        refused = cli("reconcile", "r", "--app", first, "--app", app)
        assert (refused.returncode, "is taken by another module" in refused.stderr) == (1, True)


def enter(**terms):
    with snapguard.run("r", **terms):
        pass


def test_pin_accepts_what_was_last_refused(tmp_path):
    enter(pins={"model": "small", "api_key": "first-key"}, allow_paths=["a"])
    new = {"pins": {"model": "large", "api_key": "second-key"}, "allow_paths": ["b"]}
    assert 'model = "small"' in snap("pin", "r").stdout
    with pytest.raises(snapguard.PinMismatch):
        enter(**new)
    before = records("r")
    assert 'model: "small" -> "large"' in snap("pin", "r", "--show").stdout
    assert "To accept: snapguard pin r" in snap("show", "r").stdout
    assert records("r") == before

    accepted = snap("pin", "r").stdout

    assert 'model: "small" -> "large"' in accepted
    assert 'api_key: "[redacted]" -> "[redacted]"' in accepted
    assert f'-> ["{tmp_path / "b"}"]' in accepted
    enter(**new)
    with pytest.raises(snapguard.PinMismatch):
        enter(pins={"model": "small"})


def test_pin_takes_values_as_people_type_them():
    enter(pins={"version": "1.9", "heat": 0.5, "model": "small"})

    snap("pin", "r", "version=1.10", "heat=0.7", 'model="a=b"', "new=word", "--allow-path", "out")

    enter(pins={"version": "1.10", "heat": 0.7, "model": "a=b", "new": "word"}, allow_paths=["out"])
    with pytest.raises(snapguard.PinMismatch):
        enter(allow_paths=["elsewhere"])
    for wrong in (["model"], ["=x"], ["--show", "a=1"], ["--allow-path", ""]):
        snap("pin", "r", *wrong, code=2)
