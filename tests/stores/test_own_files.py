"""A tool that searches or zips the project reads the store, and so drops its process's POSIX locks.

A plain sqlite3 connection stands for any other program that looks, snapguard 1.0 included.
"""

import errno
import fcntl
import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import snapguard
from snapguard._os import locks
from snapguard._stores.folder import database
from tests.stores.rows import backend_at, new_log, row
from tests.support import KILLED, effects, python, script, start

SEARCH = """
    import pathlib
    def read_store():
        for path in pathlib.Path(os.environ["SNAPGUARD_STORE"]).rglob("*"):
            try:
                path.read_bytes()
            except OSError:
                pass
"""
PLAIN = """
import glob, sqlite3, sys
[path] = glob.glob("store/runs/*/journal.db")
database = sqlite3.connect(path, timeout=0)
try:
    print(database.execute(sys.argv[1]).fetchall())
except sqlite3.Error as error:
    print(error)
database.close()
"""
COUNT = "SELECT count(*) FROM records"


def plainly(statement):
    return python("-S", "-c", PLAIN, statement).stdout.strip()


def read_store(store):
    for path in store.rglob("*"):
        with suppress(OSError):
            path.read_bytes()


def names(store):
    return {path.name for path in store.glob("runs/*/journal.db*")}


def grow(log):
    end = log.end()
    assert log.append([row(end.seq + 1)], end, 2.0)


@pytest.fixture
def log(store):
    return new_log(backend_at(store))


@pytest.mark.parametrize("forks", [False, True])
def test_an_owner_loses_nothing_when_someone_looks_after_its_search(forks):
    agent = script(f"""{SEARCH}
    import subprocess
    @guard
    def search(n):
        if {forks} and n == 1:
            if (child := os.fork()) == 0:
                sys.exit()
            os.waitpid(child, 0)
            snapguard.current_step().hint("forked")
        read_store()
        subprocess.run([sys.executable, "-S", "-c", {PLAIN!r}, {COUNT!r}], check=True)
        effect(len(list(pathlib.Path().glob("store/runs/*/journal.db-*"))))
        return n
    with snapguard.run("r"):
        for n in range(3):
            search(n)
        die()
    """)
    assert python(agent).returncode == KILLED
    assert [step.result for step in snapguard.inspect("r").steps()] == [0, 1, 2]
    assert effects() == ["2"] * 3  # the log and the index were there after each look


def test_the_log_and_the_index_stay_under_a_reader(store, log):
    log.end()
    [index] = store.glob("runs/*/journal.db-shm")
    with index.open("ab") as file:  # also closes a descriptor; emptying the index would undo it
        file.write(bytes(32768))
    read_store(store)
    assert plainly(COUNT) == "[(1,)]"
    assert (len(names(store)), index.stat().st_size) == (3, 65536)


def test_ownership_and_a_turn_outlive_a_search(store, monkeypatch):
    monkeypatch.setenv("SNAPGUARD_STORE_TIMEOUT", "0.1")
    enter = script('with snapguard.run("r"): pass')
    with snapguard.run("r") as run:
        read_store(store)
        assert "RunBusy" in python(enter).stderr
        with run._journal.log.turn():
            read_store(store)
            assert "kept it locked" in python(enter).stderr


def test_a_search_in_the_middle_of_a_read_lets_nobody_move_its_rows(store, log):
    grow(log)
    checkpoint = "PRAGMA wal_checkpoint(TRUNCATE)"

    def interrupt():
        read_store(store)
        return plainly(checkpoint)

    with log._folder as opened:
        opened.connection.create_function("interrupt", 0, interrupt)
        [(answer,)] = opened.read("SELECT interrupt() FROM records LIMIT 1")
    assert answer == "[(1, 1, 0)]"  # busy, with none of the log's one page copied
    assert plainly(checkpoint) == "[(0, 0, 0)]"


def test_a_search_in_the_middle_of_a_write_lets_nobody_rebuild_the_index(store, log):
    claim = "import fcntl, sys; fcntl.lockf(open(sys.argv[1], 'r+'), 6, 1, 122)"  # LOCK_EX | NB

    def interrupt(sql):
        read_store(store)
        return python("-S", "-c", claim, *store.glob("runs/*/*-shm")).stderr

    with log.turn() as opened:
        assert "BlockingIOError" in opened.use(interrupt)
        assert interrupt(None) == ""


def test_a_search_in_the_middle_of_closing_lets_nobody_in(store, log, monkeypatch):
    grow(log)
    connect, seen = sqlite3.connect, []

    def interrupted(*arguments, **options):
        read_store(store)
        seen.append(plainly(COUNT))
        return connect(*arguments, **options)

    monkeypatch.setattr(database.sqlite3, "connect", interrupted)
    log.close()
    assert (seen, names(store)) == (["database is locked"], {"journal.db"})
    assert plainly(COUNT) == "[(2,)]"


def test_only_the_last_to_close_takes_the_log_away(store, log):
    other = backend_at(store).open("run")
    grow(log)
    grow(other)
    log.close()
    assert plainly(COUNT) == "[(3,)]"
    assert len(names(store)) == 3
    other.close()
    assert names(store) == {"journal.db"}
    assert log.end().seq == 3


def test_a_reader_that_just_exits_leaves_one_file(store):
    with snapguard.run("r"):
        pass
    looked = python(script('kept = snapguard.inspect("r"); snapguard.inspect("r")'))
    assert (looked.stderr, names(store)) == ("", {"journal.db"})


def test_records_in_a_log_that_was_deleted_are_saved(store, log):
    grow(log)
    next(store.glob("runs/*/journal.db-wal")).unlink()
    log.close()
    assert log.end().seq == 2


def test_a_system_without_descriptor_locks_still_has_a_store(store, log, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))

    monkeypatch.setattr(fcntl, "fcntl", refuse)
    grow(log)
    log.close()
    assert (names(store), plainly(COUNT)) == ({"journal.db"}, "[(2,)]")


def test_a_new_index_is_built_only_in_a_turn(store, log):
    writer = locks.LockFile(str(next(store.glob("runs/*/mark"))))
    writer.lock(0)
    with ThreadPoolExecutor(1) as threads:
        header = threads.submit(log.header)
        with pytest.raises(TimeoutError):
            header.result(timeout=0.05)
        writer.close()
        assert header.result().key_id == "key-1"


@pytest.mark.slow
def test_owners_and_readers_that_search_all_the_time():
    searching = f"""{SEARCH}
    import threading
    def search():
        while True:
            read_store()
    threading.Thread(target=search, daemon=True).start()
    """
    owner = f"""{searching}
    send = guard(lambda n: effect(n) or os.urandom(9000), name="send")
    for entry in range(6):
        with snapguard.run("r"):
            for n in range(10):
                send(entry * 10 + n)
    """
    reader = f"""{searching}
    import select
    print(flush=True)
    while not select.select([sys.stdin], [], [], 0)[0]:
        with snapguard.connect().operate("r") as run:
            run.steps()
    """
    with snapguard.run("r"):
        pass
    with start(script(reader, "reader.py")) as looking:
        looking.stdout.readline()
        done = python(script(owner))
    assert (done.returncode, done.stderr, looking.returncode) == (0, "", 0)
    assert effects() == [str(n) for n in range(60)]
    assert [step.status for step in snapguard.inspect("r").steps()] == ["done"] * 60
