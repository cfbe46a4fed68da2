"""For tests of the index: its pages as a SQL prompt shows them, and a run to compare with."""

import random
import sqlite3
from collections import Counter
from contextlib import closing, contextmanager, suppress

import msgspec
import pytest

import snapguard
from snapguard import guard
from snapguard._api.handles import RunView
from snapguard._journal.journal_store import JournalStore
from snapguard.testing import SimulatedCrash
from tests.support import effects, raises

LATEST = 2 * 64  # opening authenticates the heads and payloads of the newest records
# For a child process, what the fixture `eager_index` does.
EAGER = """
from snapguard._journal import follower, trie
follower.FIRST_INDEX, follower.LONGEST_TAIL, follower.LONGEST_STRETCH = 4, 3, 16
trie.MOST_ENTRIES = 4
"""


def effect(line):
    with open("effects", "a") as file:
        file.write(f"{line}\n")


@guard(name="send", undo=lambda step: effect(f"unsent {step.args['n']}"))
def send(n):
    effect(n)
    return f"sent {n}"


@guard(name="pay")
def pay(n):
    effect(f"paid {n}")
    raise ConnectionResetError


@guard(name="touch", target="lead", position="position")
def touch(lead, position, dies=False):
    effect(f"{lead} {position}")
    if dies:
        raise SimulatedCrash


def send_all(numbers, run_id="r", store=None):
    with snapguard.run(run_id, store=store):
        assert [send(n) for n in numbers] == [f"sent {n}" for n in numbers]


def start_run(count=12, run_id="r", store=None):
    """One dirty step, a target that is halfway, and `count` finished calls after them."""
    with snapguard.run(run_id, store=store) as run:
        run.ledger.add(["ana", "ben"], length=2)
        raises(ConnectionResetError, pay, 1)
        touch("ana", 1)
    send_all(range(count), run_id, store)


def assert_nothing_is_repeated(count=12, run_id="r", store=None):
    before = effects()
    with snapguard.run(run_id, store=store) as run:
        assert [send(n) for n in range(count)] == [f"sent {n}" for n in range(count)]
        raises(snapguard.DirtyStep, pay, 1)
        touch("ana", 1)
        assert run.ledger.add(["ana", "ben"], length=2) == 0
        assert [entry.position for entry in run.ledger.entries()] == [1, 0]
    assert effects() == before


def picture(view):
    """All that a reader can learn, in a form that compares."""
    timeline = view._journal.read(lambda state: msgspec.to_builtins(list(state.timeline())))
    steps = [(s.number, s.tool, s.status, s.args, s.error, s.progress) for s in view.steps()]
    results = [step.result for step in view.steps() if step.status == "done"]
    ledger = view.ledger.entries(), view.ledger.pending(), view.ledger.counts()
    return view.status, view.memory, view.briefing(), timeline, steps, results, ledger


def folded(run_id="r", store=None):
    """A reader that knows of no index."""
    journal = JournalStore(store).journal(run_id)
    journal.pages = None
    return RunView(journal)


def assert_is_indexed_and_true(run_id="r", store=None):
    snapguard.inspect(run_id, store)  # which makes an index if there is none
    view = snapguard.inspect(run_id, store)
    assert picture(view) == picture(folded(run_id, store))
    index = view._journal.index
    assert index is not None and index._refolded is None
    report = snapguard.connect(store).check(run_id)
    assert (report.damage, report.runs) == ([], 1)


class Tables:
    """One run's rows, reached without snapguard. Statements use SQLite's names and `?`."""

    def __init__(self, run_id="r", store=None):
        journals = JournalStore(store)
        self.is_folder = journals.backend.embedded
        if self.is_folder:
            self.folder = journals.backend.where(run_id)
            self.own = "true"
        else:
            import psycopg

            from snapguard._stores.postgres.schema import run_key

            options = "-c search_path=snapguard"
            self._server = psycopg.connect(journals.address, autocommit=True, options=options)
            self._key = f"'{run_key(run_id).hex()}'::uuid"
            self.own = f"run = {self._key}"

    def __enter__(self):
        return self

    def __exit__(self, *error):
        if not self.is_folder:
            self._server.close()

    @contextmanager
    def _transaction(self):
        if self.is_folder:
            # Never kept: it would lose its locks when snapguard, in this process, closes the run.
            with closing(sqlite3.connect(f"{self.folder}/journal.db")) as database, database:
                database.execute("PRAGMA synchronous=OFF")
                yield database.execute
        else:
            with self._server.transaction():
                yield lambda text, values: self._server.execute(text.replace("?", "%s"), values)

    def sql(self, statement, *values):
        with self._transaction() as execute:
            cursor = execute(statement, values)
            return cursor.fetchall() if cursor.description else None

    def pages(self):
        if self.is_folder and not self.sql("SELECT 1 FROM sqlite_master WHERE name = 'pages'"):
            return {}
        return dict(self.sql(f"SELECT number, content FROM pages WHERE {self.own} ORDER BY 1"))

    def change(self, pages):
        """None deletes a page."""
        columns, key = ("", "") if self.is_folder else (", run", f", {self._key}")
        insert = f"INSERT INTO pages (number, content{columns}) VALUES (?, ?{key})"
        with self._transaction() as execute:
            for number, content in pages.items():
                execute(f"DELETE FROM pages WHERE {self.own} AND number = ?", [number])
                if content is not None:
                    execute(insert, [number, content])

    def put(self, pages):
        """Leave these pages and no others."""
        now = self.pages()
        self.change({n: pages.get(n) for n in now | pages if pages.get(n) != now.get(n)})

    def last_record(self):
        return self.sql(f"SELECT max(position) FROM records WHERE {self.own}")[0][0]

    def spoil_record(self, seq):
        self.sql(f"UPDATE records SET head = ? WHERE {self.own} AND position = ?", bytes(40), seq)

    def cut(self, seq):
        self.sql(f"DELETE FROM records WHERE {self.own} AND position > ?", seq)

    def vouch(self):
        """Tell the store that the journal is meant to end where it does."""
        if self.is_folder:
            with open(f"{self.folder}/mark", "r+b") as mark:
                mark.write(b"reset")
        else:
            last = f"SELECT position, tag FROM records WHERE {self.own} ORDER BY 1 DESC LIMIT 1"
            self.sql(f"UPDATE runs SET (position, tag) = ({last}) WHERE key = {self._key}")


def root_of(run_id="r", store=None):
    pages = JournalStore(store).journal(run_id).pages
    return pages.root_in(pages.store.read(0))


def lag():
    """By how many records the index is behind, or None if there is none."""
    root = root_of()
    return root and JournalStore().journal("r").log.end().seq - root.tip.seq


def live_pages(run_id="r"):
    """The numbers of the pages that the root leads to, and its own."""
    pages, numbers = JournalStore().journal(run_id).pages, {0}
    read = pages.store.read
    pages.store.read = lambda number: numbers.add(number) or read(number)
    pages.contents(pages.root_in(read(0)))
    return sorted(numbers)


def flipped(content, at):
    at %= len(content)
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


HARMS = ("delete", "alter", "truncate", "swap", "put back a page", "put back all", "delete all")


def harmed(pages, how, number, earlier, dice=random):
    """The pages after one harm to page `number`. `earlier` are the pages of another time."""
    content, other = pages[number], dice.choice([n for n in pages if n != number] or [number])
    match how:
        case "delete":
            return pages | {number: None}
        case "alter":
            return pages | {number: flipped(content or b"?", dice.randrange(1 << 16))}
        case "truncate":
            return pages | {number: content[: dice.randrange(len(content) or 1)]}
        case "swap":
            return pages | {number: pages[other], other: content}
        case "put back a page":
            return pages | {number: earlier.get(number) or dice.choice([*earlier.values(), b""])}
    return {"put back all": earlier, "delete all": {}}[how]


@contextmanager
def counting():
    """How many records and pages this process fetches, and how many pages it writes."""
    from snapguard._stores.folder.log import SqliteLog
    from snapguard._stores.folder.pages import SqlitePages

    logs, stores, counts = [SqliteLog], [SqlitePages], Counter()
    with suppress(ImportError):
        from snapguard._stores.postgres.log import PostgresLog
        from snapguard._stores.postgres.pages import PostgresPages

        logs, stores = [*logs, PostgresLog], [*stores, PostgresPages]

    def count(kind, method, name, size):
        def counted(*arguments):
            answer = real(*arguments)
            counts[name] += size(arguments, answer)
            return answer

        real = getattr(kind, method)
        patch.setattr(kind, method, counted)

    with pytest.MonkeyPatch.context() as patch:
        for log, store in zip(logs, stores, strict=True):
            count(log, "heads", "records", lambda _, rows: len(rows))
            count(log, "rows", "records", lambda _, rows: len(rows))
            count(store, "read", "pages", lambda *_: 1)
            count(store, "swap", "written", lambda arguments, _: len(arguments[2]))
        yield counts
