"""What users stored in format 1 opens whole and resumes. The files here are never made again."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import snapguard
from tests.cluster import sql
from tests.format1 import agent
from tests.format1.agent import RUN

HERE = Path(__file__).parent
RESULTS = [agent.VALUES, {"id": "ana-1"}, {"id": "ana-1"}, 1, 2, 1]


@pytest.fixture(autouse=True)
def nothing_ran():
    agent.ran.clear()


@pytest.fixture(params=["folder", "postgres", "export"])
def frozen(request, isolated, store, monkeypatch):
    if request.param == "folder":
        shutil.copytree(HERE / "store", store)
    elif request.param == "export":
        snapguard.connect().import_run(HERE / "run.sgrun")
    else:
        url = request.getfixturevalue("postgres_url")
        sql(url, (HERE / "postgres.sql").read_text())
        monkeypatch.setenv("SNAPGUARD_STORE", url)


def assert_is_whole(run):
    assert [(step.tool, step.status) for step in run.steps()] == [
        *[("echo", "done"), ("mail", "done"), ("mail", "done"), *[("patch", "done")] * 3],
        *[("patch", "not_applied"), ("mail", "done"), ("mail", "dirty")],
        *[("book", "undone"), ("undo book", "done")],
    ]
    assert [(e.target, e.bucket, e.position, e.attempts, e.reason) for e in run.ledger] == [
        ("web", "passed", 2, 0, None),
        ("db", "open", 1, 0, None),
        ("locked", "tried", 0, 1, None),
        ("old", "blocked", 0, 0, "out of service"),
        ("gone", "passed", 0, 0, "retired"),
    ]
    assert [run.step(n).result for n in range(1, 7)] == RESULTS
    assert list(map(type, run.step(1).args["values"])) == list(map(type, agent.VALUES))
    assert (run.step(2).compensation, run.step(8).result) == ("recall ana-1", {"id": "found"})
    assert run.step(9).error == "ConnectionError: no reply"
    assert run.step(9).compensation == "look in the outbox"
    assert (run.step(9).memory.cursors, run.step(10).memory.cursors) == ({}, {"row": 41})
    assert run.pins == {"model": "m1"}
    assert run.memory == agent.Campaign(
        goal="Patch the fleet",
        plan=["stage " * 60],
        last_decision="wait",
        next_tool="book",
        cursors={"row": 41},
        files={"report": snapguard.FileRef(path="report.csv", size=3, sha256="0" * 64)},
    )


def test_it_opens_whole(frozen):
    assert_is_whole(snapguard.inspect(RUN))
    store = snapguard.connect()
    assert store.check().ok
    assert [(run.id, run.status, run.held) for run in store.runs()] == [(RUN, "paused", True)]


def test_it_resumes_with_nothing_done_twice(frozen):
    with snapguard.run(RUN, memory=agent.Campaign, resume="must") as run:
        assert agent.finished_calls(run) == RESULTS
        with pytest.raises(snapguard.DirtyStep):
            agent.mail("lost", 1, "In other words")
        with pytest.raises(snapguard.AmbiguousCall):
            agent.echo(agent.VALUES, api_key="another-credential")
        assert agent.ran == []
        agent.book("ATTIC")
        agent.patch("db", 2)
    assert agent.ran == ["book ATTIC", "patch db"]
    assert snapguard.connect().check().ok


def test_the_fixture_replays():
    with snapguard.replay(HERE / "fixture.json") as run:
        assert agent.finished_calls(run) == RESULTS
        with pytest.raises(PermissionError, match="no entry"):
            agent.patch("locked", 1)
        assert agent.book("attic") == "Attic"
    with snapguard.replay(HERE / "fixture.json", from_step=11) as run:
        assert [step.number for step in run.dirty()] == [9]
        assert run.ledger.counts() == {"open": 3, "tried": 1, "passed": 1, "blocked": 0}
    assert agent.ran == []


def test_a_newer_format_is_refused(store):
    shutil.copytree(HERE / "store", store)
    with closing(sqlite3.connect(next(store.glob("runs/*/journal.db")))) as database, database:
        database.execute("UPDATE run SET format = 99")
    Path("run").write_bytes((HERE / "run.sgrun").read_bytes().replace(b"run\n\1", b"run\n\77", 1))
    fixture = (HERE / "fixture.json").read_text()
    Path("fixture").write_text(fixture.replace('_fixture": 1', '_fixture": 99'))
    for attempt in (
        snapguard.run(RUN).__enter__,
        lambda: snapguard.connect("other").import_run("run"),
        lambda: snapguard.replay(Path("fixture")).__enter__(),
    ):
        with pytest.raises(snapguard.NewerFormat, match="Upgrade"):
            attempt()
