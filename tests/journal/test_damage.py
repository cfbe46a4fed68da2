import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import snapguard
from snapguard import CorruptStore, guard
from tests.support import KILLED, effects, python, script

MARKER = "m4rk3r-of-plain-text"
ran = []


@guard(repeat="reuse")
def send(n):
    ran.append(n)
    return n


def agent(run_id="r"):
    with snapguard.run(run_id) as run:
        for n in range(4):
            run.memory.cursors["n"] = n
            assert send(n) == n


def folder(run_id="r"):
    return Path(snapguard.connect()._journals.backend.where(run_id))


def sql(statement, *parameters, run_id="r"):
    with closing(sqlite3.connect(folder(run_id) / "journal.db")) as database, database:
        return database.execute(statement, parameters).fetchall()


@pytest.fixture
def finished():
    agent()
    ran.clear()
    yield
    assert ran == []


def test_nothing_is_in_the_clear(store):
    @guard(name=f"tool {MARKER}", compensation=f"hint {MARKER}", target="to")
    def tool(to, fail):
        snapguard.current_step().hint(MARKER)
        if fail:
            raise OSError(MARKER)
        return MARKER * 1000

    def leaks():
        paths = [path for path in store.rglob("*") if path.is_file()]
        assert any(path.name == "journal.db" for path in paths)
        return [p for p in paths if MARKER in str(p) or MARKER.encode() in p.read_bytes()]

    memory = snapguard.Memory(goal=MARKER)
    with snapguard.run("r", memory=memory, pins={MARKER: MARKER}, allow_paths=[MARKER]) as run:
        run.ledger.add([MARKER, f"{MARKER}2"])
        tool(MARKER, False)
        with pytest.raises(OSError):
            tool(f"{MARKER}2", True)
        assert leaks() == []
    assert leaks() == []


@pytest.mark.parametrize("column", ["tag", "head", "body"])
def test_a_flipped_bit_in_any_record(finished, column):
    cells = sql(f"SELECT position, {column} FROM records WHERE length({column})")
    assert len(cells) >= 8
    for position, content in cells:
        flipped = bytearray(content)
        flipped[position * 7 % len(content)] ^= 1
        update = f"UPDATE records SET {column} = ? WHERE position = ?"
        sql(update, bytes(flipped), position)
        with pytest.raises(CorruptStore, match=f"record {position} "):
            agent()
        sql(update, content, position)
    agent()


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM records WHERE position = 1",
        "DELETE FROM records WHERE position = 5",
        "DELETE FROM records WHERE position > 7",
        "DELETE FROM records",
        "DELETE FROM run",
        "DROP TABLE records",
        "UPDATE records SET body = x'' WHERE position = 5",
        "UPDATE records SET head = 'text' WHERE position = 5",
        "UPDATE records SET position = position + 100 WHERE position > 5",
        "UPDATE run SET wrapped_key = zeroblob(60)",
        "UPDATE run SET key_id = 'other'",
        "UPDATE run SET format = 0",
    ],
)
def test_records_removed_or_altered(finished, damage):
    sql(damage)
    with pytest.raises(CorruptStore):
        agent()


@pytest.mark.parametrize("columns", ["tag, head, body", "body"])
@pytest.mark.parametrize("source", [("r", 7), ("other", 5)], ids=["swapped", "another run's"])
def test_a_record_out_of_its_place(finished, columns, source):
    agent("other")
    ran.clear()
    select = f"SELECT {columns} FROM records WHERE position = ?"
    update = f"UPDATE records SET ({columns}) = ({', '.join('?' * len(columns.split()))})"
    (mine,), (theirs,) = sql(select, 5), sql(select, source[1], run_id=source[0])
    sql(f"{update} WHERE position = 5", *theirs)
    sql(f"{update} WHERE position = ?", *mine, source[1], run_id=source[0])
    with pytest.raises(CorruptStore):
        agent()


def test_another_runs_whole_folder(finished):
    shutil.copytree(folder(), folder("other"))
    with pytest.raises(CorruptStore):
        agent("other")


@pytest.mark.parametrize("content", [None, b"", b"not a database" * 100])
def test_a_lost_journal_file_is_not_a_new_run(finished, content):
    journal = folder() / "journal.db"
    journal.unlink() if content is None else journal.write_bytes(content)
    with pytest.raises(CorruptStore):
        agent()


def test_an_old_body_is_checked_when_it_is_needed():
    with snapguard.run("r"):
        for n in range(100):
            send(n)
    sql("UPDATE records SET body = zeroblob(length(body)) WHERE position = 5")
    ran.clear()
    with snapguard.run("r"), pytest.raises(CorruptStore, match="record 5"):
        send(0)
    assert ran == []


@pytest.mark.parametrize("harm", ["delete", "flip", "delete with the mark"])
def test_a_damaged_write_ahead_log_does_not_make_finished_calls_look_new(harm):
    killed = script("""
        with snapguard.run("r"):
            for n in range(4): guard(name="send")(effect)(n)
            die()
    """)
    assert python(killed).returncode == KILLED
    log = folder() / "journal.db-wal"
    content = bytearray(log.read_bytes())
    content[len(content) // 2] ^= 1
    log.write_bytes(content) if harm == "flip" else log.unlink()
    if "mark" in harm:
        (folder() / "mark").unlink()
    assert "CorruptStore" in python(killed).stderr
    assert effects() == ["0", "1", "2", "3"]


def test_a_person_can_vouch_for_a_journal_that_lost_its_mark():
    with snapguard.run("r"):
        send("ana")
    (folder() / "mark").write_bytes(b"")
    with pytest.raises(CorruptStore, match="reset"), snapguard.run("r"):
        send("ana")
    (folder() / "mark").write_text("reset\n")
    with snapguard.run("r") as run:
        send("ana")
        assert len(run.steps()) == 1
    assert [run.id for run in snapguard.connect().runs()] == ["r"]


def test_records_that_vanish_under_a_live_run():
    with pytest.raises(CorruptStore), snapguard.run("r"):
        send("ana")
        sql("DELETE FROM records WHERE position > 3")
        ran.clear()
        send("bo")
    assert ran == []


def test_a_newer_format_is_refused(finished):
    sql("UPDATE run SET format = 99")
    with pytest.raises(snapguard.NewerFormat, match="Upgrade"):
        agent()
