import datetime as dt
import hashlib
import os
from pathlib import Path
from typing import ClassVar

import msgspec
import pytest

import snapguard
from snapguard import FileRef, Memory, SchemaMismatch, guard
from tests.support import KILLED, python, script


class Lead(msgspec.Struct):
    email: str


class Sales(Memory):
    leads: list[str] = msgspec.field(default_factory=list)


class SalesTwo(Memory):
    schema_version: ClassVar[int] = 2
    contacts: list[Lead] = msgspec.field(default_factory=list)

    @classmethod
    def migrate(cls, version, data):
        data["contacts"] = [{"email": email} for email in data.pop("leads")]
        return data


@guard(repeat="run")
def act(change=None, fail=False):
    if change:
        snapguard.current_run().memory.goal = change
    if fail:
        raise OSError


def stored():
    return snapguard.inspect("r").memory


def test_when_memory_is_saved():
    with pytest.raises(OSError), snapguard.run("r", memory=Memory(goal="start")) as run:
        memory = run.memory
        assert stored().goal == "start"
        act("by the body")
        assert (run.step(1).memory.goal, stored().goal) == ("start", "by the body")
        memory.goal = "saved"
        run.save()
        assert stored().goal == "saved"
        memory.goal = "before the failure"
        assert run.memory is memory
        act("half done", fail=True)
    with snapguard.run("r", memory=Memory(goal="ignored")) as run:
        assert (run.memory.goal, run.memory.next_tool) == ("before the failure", "act")
        run.memory.goal = "at exit"
    assert stored().goal == "at exit"


def test_a_save_inside_a_long_tool_survives_a_kill():
    agent = script("""
        @guard
        def crawl():
            run.memory.cursors["page"] = 41
            run.save()
            run.memory.cursors["page"] = 42
            die()
        with snapguard.run("r") as run: crawl()
    """)
    assert python(agent).returncode == KILLED
    assert stored().cursors == {"page": 41}


def test_memory_resumes_exactly_and_one_starting_value_serves_many_runs():
    start = Memory()
    cursors = {"at": dt.datetime(2026, 1, 1), 3: (1, {2}), "token": "hunter22", "big": 2**80}
    with snapguard.run("r", memory=start) as run:
        run.memory.cursors.update(cursors)
    with snapguard.run("r") as run:
        assert run.memory.cursors == cursors
    assert start == Memory()


@pytest.mark.parametrize(
    ("field", "value", "error"),
    [
        ("goal", 5, SchemaMismatch),
        ("plan", ["a", None], SchemaMismatch),
        ("files", {"a": "a.txt"}, SchemaMismatch),
        ("cursors", {"socket": object()}, SchemaMismatch),
        ("constraints", ["x" * (1 << 20)], snapguard.LimitExceeded),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_memory_is_refused_before_the_call_but_never_stops_an_outcome(field, value, error):
    @guard
    def spoil():
        setattr(run.memory, field, value)
        return "recorded"

    with pytest.raises(error, match=field), snapguard.run("r") as run:
        spoil()
        with pytest.raises(error, match=field):
            act()
    with snapguard.run("r") as run:
        assert [step.result for step in run.steps()] == ["recorded"]


def test_large_memory_warns_once_and_unchanged_fields_are_stored_once(store, caplog):
    with snapguard.run("r", memory=Memory(goal=os.urandom(100_000).hex())) as run:
        for n in range(50):
            run.memory.cursors["n"] = n
            act()
    assert caplog.text.count("largest field is 'goal'") == 1
    assert snapguard.connect()._journals.backend.size() < 300_000


def test_versions():
    with snapguard.run("r", memory=Sales(leads=["ana"], goal="sell")):
        act()
    for unfit in (None, Memory()):
        with pytest.raises(SchemaMismatch, match="leads"), snapguard.run("r", memory=unfit):
            pass

    class Unready(Sales):
        schema_version = 2

    with pytest.raises(SchemaMismatch, match="migrate"), snapguard.run("r", memory=Unready):
        pass
    with snapguard.run("r", memory=SalesTwo()) as run:
        assert run.memory == SalesTwo(goal="sell", contacts=[Lead("ana")])
        run.restore(1)
        assert run.memory.contacts == [Lead("ana")]
    with pytest.raises(SchemaMismatch, match="newer"), snapguard.run("r", memory=Sales()):
        pass


def test_a_program_without_the_class_reads_and_preserves_memory(monkeypatch):
    owner = script("""
        import dataclasses
        @dataclasses.dataclass
        class Place: line: int
        class Mine(snapguard.Memory):
            schema_version = 3
            place: Place | None = None
        with snapguard.run("r", memory=Mine(place=Place(7), cursors={"p": Place(8)})) as run:
            print(run.memory.place, run.memory.cursors)
    """)
    python(owner)
    assert (stored().place, stored().schema_version) == ({"line": 7}, 3)
    monkeypatch.setenv("SNAPGUARD_RUN", "r")
    python(script('snapguard.current_run().memory.cursors["n"] = 1', "stranger.py"))
    assert python(owner).stdout == "Place(line=7) {'p': Place(line=8), 'n': 1}\n"


def test_a_file_is_held_by_reference():
    Path("leads.csv").write_text("ana")
    reference = FileRef.of("leads.csv")
    digest = hashlib.sha256(b"ana").hexdigest()
    assert reference == FileRef(os.path.abspath("leads.csv"), 3, digest)
    assert not reference.changed()
    Path("leads.csv").write_text("bob")
    assert reference.changed()


def test_an_async_tool_saves_and_hints_durably_before_it_is_killed():
    program = script("""
        @guard
        async def crawl():
            snapguard.current_run().memory.cursors["page"] = 7
            await snapguard.current_run().asave()
            await snapguard.current_step().ahint("delete pages 1 to 7")
            die()

        with snapguard.run("r"):
            asyncio.run(crawl())
    """)
    assert python(program).returncode == KILLED
    run = snapguard.inspect("r")
    assert (run.memory.cursors, run.step(1).compensation) == ({"page": 7}, "delete pages 1 to 7")
