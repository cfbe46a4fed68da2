"""A reuse asks the store for news, unless no news could change its answer."""

import math
import os
import shutil
import signal

import pytest

import snapguard
from snapguard import guard
from snapguard._journal import journal
from snapguard._stores.folder import database
from snapguard._tools import callers
from tests.cluster import sql
from tests.support import effects, raises, script, start

AGENT = """
import snapguard._journal.journal
snapguard._journal.journal._LONGEST_UNASKED = float(sys.argv[1])

@guard(name="book_a_room")
def book(room):
    effect(room)

with snapguard.run("r"):
    book(7)
    print(flush=True)
    input()
    try:
        book(7)
    except snapguard.RunBusy:
        print("refused")
"""


def effect(line):
    with open("effects", "a") as file:
        print(line, file=file)


@guard(name="book_a_room", undo=lambda step: effect("cancelled"))
def book(room):
    effect(room)
    return 1 / room


@pytest.fixture
def no_time_limit(monkeypatch):
    monkeypatch.setattr(journal, "_LONGEST_UNASKED", math.inf)


def asked(run, monkeypatch):
    log, times = run._journal.log, []
    monkeypatch.setattr(log, "end", lambda end=log.end: times.append(1) or end())
    return times


def test_only_a_body_that_returned_is_reused_without_asking(any_store, no_time_limit, monkeypatch):
    with snapguard.run("r") as run:
        book(1), raises(ZeroDivisionError, book, 0)
        run.resolve(2, applied=True, result="by hand")
    callers._runs.clear()  # as in a new process
    with snapguard.run("r") as run:
        times = asked(run, monkeypatch)
        assert (book(1), len(times)) == (1, 0)
        assert (book(0), len(times)) == ("by hand", 1)


@pytest.mark.parametrize("lease", ["runs out", "is cut short"])
def test_a_replaced_owner_reuses_nothing_that_was_rolled_back(postgres_url, monkeypatch, lease):
    monkeypatch.setenv("SNAPGUARD_STORE", postgres_url)
    monkeypatch.setenv("SNAPGUARD_LEASE", "0.6" if lease == "runs out" else "600")
    agent = script(AGENT)
    with start(agent, "0") as maker:  # a reuse by the process that made the call is always written
        maker.communicate("\n")
    with start(agent, "inf" if lease == "runs out" else "0.001") as first:
        first.stdout.readline()
        first.send_signal(signal.SIGSTOP)
        try:
            if lease == "is cut short":
                sql(postgres_url, "UPDATE snapguard.leases SET expires = clock_timestamp()")
            with snapguard.run("r", wait=60) as run:
                run.rollback(1)
        finally:
            first.send_signal(signal.SIGCONT)
        assert first.communicate("\n")[0] == "refused\n"
    assert effects() == ["7", "cancelled"]


@pytest.mark.parametrize("tick", [-1, 1e9], ids=["stamp is trusted", "stamp is too new"])
def test_a_journal_that_is_put_back_under_its_owner_is_noticed(
    store, no_time_limit, monkeypatch, tick
):
    monkeypatch.setattr(database, "_FINE_TICK", tick)
    with snapguard.run("r"):
        book(1)
    [path] = store.glob("runs/*/journal.db")
    shutil.copy(path, "earlier.db")
    with pytest.raises(snapguard.CorruptStore), snapguard.run("r"):
        book(2), book(1)
        stamp = path.parent.stat().st_ctime_ns
        while tick < 0 and path.parent.stat().st_ctime_ns == stamp:  # the clock's next tick
            os.utime(path.parent)
        for name in ("journal.db-wal", "journal.db-shm"):
            path.with_name(name).unlink()
        os.replace("earlier.db", path)
        raises(snapguard.CorruptStore, book, 1)
    assert effects() == ["1", "2"]
