"""One run's folder: a SQLite journal, its mark, and its locks."""

import atexit
import os
import sqlite3
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path
from types import TracebackType
from typing import Any

from snapguard._model.errors import CorruptStore, StoreUnavailable
from snapguard._model.owner import Owner
from snapguard._os import files
from snapguard._stores.folder import mark
from snapguard._stores.folder.database import JOURNAL, Database
from snapguard._stores.protocol import Header, Row, Summary, Tip, id_bytes

MARK = "mark"
_OWNER = "owner"

_SCHEMA = (
    "CREATE TABLE run (id BLOB NOT NULL, format INTEGER NOT NULL, key_id TEXT NOT NULL,"
    " wrapped_key BLOB NOT NULL)",
    "CREATE TABLE records (position INTEGER PRIMARY KEY, tag BLOB NOT NULL, head BLOB NOT NULL,"
    " body BLOB NOT NULL)",
)
_INSERT = "INSERT INTO records VALUES (?, ?, ?, ?)"
_END = "SELECT position, tag FROM records ORDER BY position DESC LIMIT 1"
# The tag is NULL, which the table refuses, unless the journal ends where the writer thinks.
_INSERT_AFTER = (
    "INSERT INTO records VALUES (?1, (SELECT CASE WHEN position = ?5 AND tag = ?6 THEN ?2 END"
    " FROM records ORDER BY position DESC LIMIT 1), ?3, ?4)"
)
_DAMAGE = {sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR}

# Python swallows what a signal handler raises inside a finalizer, so a folder has none. One that
# is dropped is noted by `list.append`, which runs no Python code, and closed by `_close_dropped`.
_folders: dict["weakref.ref[RunFolder]", "_Handles"] = {}
_dropped: list["weakref.ref[RunFolder]"] = []
_held_for_fork: list["RunFolder"] = []
_listing_folders = threading.RLock()


def build(
    folder: Path, run_id: str, header: Header, rows: Iterable[Row], at: float, shared: bool
) -> None:
    """Fill a new folder that nobody else can see yet."""
    files.write_file(folder / JOURNAL, b"", shared=shared)
    with closing(sqlite3.connect(folder / JOURNAL, isolation_level=None)) as database:
        database.executescript("PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF; BEGIN")
        for statement in _SCHEMA:
            database.execute(statement)
        database.execute("INSERT INTO run VALUES (?, ?, ?, ?)", (id_bytes(run_id), *header))
        count = database.executemany(_INSERT, rows).rowcount
        database.commit()
        database.executescript("PRAGMA journal_mode=WAL")
    with open(folder / JOURNAL, "rb") as journal:
        files.sync(journal.fileno())
    files.write_file(folder / MARK, mark.initial(run_id, count, at), shared=shared)
    files.sync_folder(folder)


class _Handles:
    """What a `RunFolder` keeps open, apart from it so that they can be closed once it is gone."""

    def __init__(self, folder: Path, timeout: float, mode: int) -> None:
        self.database = Database(folder, timeout, mode)
        self.mark = files.LockFile(str(folder / MARK), os.O_RDWR | os.O_CREAT, mode)
        self.ownership = files.LockFile(str(folder))

    def close(self) -> None:
        self.database.close()
        self.mark.close()
        self.ownership.close()


class RunFolder:
    """A run's open files, which its log and its lease share.

    Writers take turns by a lock on the mark, because older SQLite versions can corrupt a WAL
    database when two connections write at the same moment.
    """

    def __init__(self, path: Path, run_id: str, timeout: float) -> None:
        self.path = path
        self.timeout = timeout
        self.mode = 0o660 if files.is_shared(path) else 0o600
        self.mutex = threading.RLock()
        self.in_turn = False
        self.is_owned = False
        self.handles = _Handles(path, timeout, self.mode)
        self._run_id = run_id
        _close_dropped()
        with _listing_folders:
            _folders[weakref.ref(self, _dropped.append)] = self.handles

    def __enter__(self) -> Database:
        """The connection, for this thread alone, with failures translated."""
        self.mutex.acquire()
        try:
            return self._database()
        except BaseException as error:
            self.__exit__(type(error), error, None)
            raise

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            if error is not None and isinstance(
                error, (sqlite3.Error, OSError, UnicodeDecodeError)
            ):
                self.handles.database.close()
                raise self._translate(error) from error
        finally:
            self.mutex.release()

    def _translate(self, error: Exception) -> Exception:
        code = getattr(error, "sqlite_errorcode", None)
        unreadable = not isinstance(error, OSError) and (code is None or code & 0xFF in _DAMAGE)
        if unreadable:
            return self.damaged(str(error))
        if self.path.is_dir() and not os.path.lexists(self.path / JOURNAL):
            return self.damaged(f"{JOURNAL} is missing")
        return StoreUnavailable(
            f"Run {self._run_id!r} cannot be read or written at {self.path}: {error}. "
            "Check that the folder is there and writable and that the disk has space, then retry."
        )

    def damaged(self, cause: str) -> CorruptStore:
        return CorruptStore(
            f"Run {self._run_id!r} is damaged at {self.path}: {cause}. "
            "Run `snapguard check`, and put the folder back from a backup."
        )

    def _database(self) -> Database:
        database = self.handles.database
        if database.is_open and database.is_replaced():
            database.close()
            if not self.in_turn:
                self.handles.mark.close()
        if not database.is_open:
            database.open(self._holding_mark)
        return database

    @contextmanager
    def _holding_mark(self) -> Iterator[None]:
        if self.in_turn:
            yield
            return
        try:
            self.handles.mark.lock(self.timeout)
            self.in_turn = True
            yield
        finally:
            self.in_turn = False
            self.handles.mark.unlock()

    @contextmanager
    def turn(self) -> Iterator[Database]:
        with self as database, self._holding_mark():
            yield database

    def close(self) -> None:
        _close_dropped()
        with self.mutex:
            self.handles.database.close()
            self.handles.mark.close()
            if not self.is_owned:
                self.handles.ownership.close()


def _close_dropped() -> None:
    if _dropped:
        with _listing_folders:
            while _dropped:
                if handles := _folders.pop(_dropped.pop(), None):
                    handles.close()


@atexit.register
def _disconnect_at_exit() -> None:
    """Leaves each journal as one file. Ownership stays, since a later exit handler may need it."""
    _close_dropped()
    for reference in list(_folders):
        if (folder := reference()) and folder.mutex.acquire(blocking=False):
            try:
                folder.handles.database.close()
            finally:
                folder.mutex.release()


def _disconnect_before_fork() -> None:
    """A connection must not cross a fork, not even to be closed. Each reconnects on demand."""
    _listing_folders.acquire()
    for reference, handles in list(_folders.items()):
        if folder := reference():
            folder.mutex.acquire()
            _held_for_fork.append(folder)
        handles.database.close()


def _release_after_fork(*, in_child: bool) -> None:
    while _held_for_fork:
        folder = _held_for_fork.pop()
        folder.is_owned = folder.is_owned and not in_child
        folder.mutex.release()
    _listing_folders.release()


os.register_at_fork(
    before=_disconnect_before_fork,
    after_in_parent=lambda: _release_after_fork(in_child=False),
    after_in_child=lambda: _release_after_fork(in_child=True),
)


class FolderLease:
    """Ownership is a lock on the run's folder, so it ends with the process that holds it."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder

    def acquire(self, owner: Owner) -> bool:
        # In a turn, because `holder` probes by taking the lock for a moment.
        with self._folder.turn():
            if self._folder.is_owned or not self._folder.handles.ownership.try_lock():
                return False
            self._folder.is_owned = True
            with suppress(OSError):
                (self._folder.path / _OWNER).unlink(missing_ok=True)
                fd = os.open(
                    self._folder.path / _OWNER, os.O_WRONLY | os.O_CREAT, self._folder.mode
                )
                with open(fd, "w", encoding="utf-8", errors="replace") as name:
                    os.fchmod(fd, self._folder.mode)
                    name.write(str(owner))
            return True

    def release(self) -> None:
        with self._folder.mutex:
            self._folder.is_owned = False
            self._folder.handles.ownership.close()

    def holder(self) -> str | None:
        with self._folder.turn():
            if not self._folder.is_owned and self._folder.handles.ownership.try_lock():
                self._folder.handles.ownership.close()
                return None
            with suppress(OSError, ValueError):
                if name := (self._folder.path / _OWNER).read_text(encoding="utf-8"):
                    return name
            return "another process"


class SqliteLog:
    """One run's rows in its folder."""

    def __init__(
        self, folder: Path, run_id: str, timeout: float, remove: Callable[[float], None]
    ) -> None:
        self._folder = RunFolder(folder, run_id, timeout)
        self._remove = remove
        self.lease = FolderLease(self._folder)

    def turn(self) -> AbstractContextManager[Database]:
        return self._folder.turn()

    def _select(self, query: str, *parameters: int) -> list[Any]:
        with self._folder as database:
            return database.read(query, parameters)

    def stored_id(self) -> bytes:
        found = self._select("SELECT CAST(id AS BLOB) FROM run WHERE id IS NOT NULL")
        return bytes(found[0][0]) if found else b""

    def header(self) -> Header:
        found = self._select("SELECT format, key_id, wrapped_key FROM run")
        if [tuple(map(type, row)) for row in found] != [(int, str, bytes)]:
            raise self._folder.damaged("its header is missing or malformed")
        return Header(*found[0])

    def swap_header(self, old: Header, new: Header) -> bool:
        def swap(sql: sqlite3.Connection) -> bool:
            # The old wrapping must not linger in a free page or in the log.
            sql.execute("PRAGMA secure_delete=ON")
            changed = sql.execute(
                "UPDATE run SET format=?, key_id=?, wrapped_key=? WHERE wrapped_key=?",
                (*new, old.wrapped_key),
            ).rowcount
            sql.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
            return changed == 1

        with self._folder.turn() as database:
            return database.write(swap)

    def end(self) -> Tip:
        with self._folder as database:
            reached, _ = mark.reach(self._read_mark())
            found = database.read(_END)
        tip = Tip(*found[0]) if found else Tip(0, b"")
        if tip.seq < reached:
            raise self._folder.damaged(f"it ends at record {tip.seq} but had reached {reached}")
        return tip

    def _read_mark(self) -> bytes:
        if mark.is_readable(content := os.pread(self._folder.handles.mark.fileno(), 32, 0)):
            return content
        with self._folder.turn():  # a writer may have been in the middle of it
            if mark.is_readable(content := os.pread(self._folder.handles.mark.fileno(), 32, 0)):
                return content
        raise self._folder.damaged(
            f"its `{MARK}` file is lost, so lost records would go unnoticed (if you know that the "
            f"journal is whole, write the word `{mark.RESET}` in that file)"
        )

    def heads(self, after: int, limit: int) -> Sequence[tuple[int, bytes, bytes]]:
        return self._select(
            "SELECT position, tag, head FROM records WHERE position > ? ORDER BY position LIMIT ?",
            after,
            limit,
        )

    def rows(self, first: int, last: int) -> Sequence[Row]:
        query = "SELECT * FROM records WHERE position BETWEEN ? AND ? ORDER BY position"
        return list(map(Row._make, self._select(query, first, last)))

    def append(self, rows: Sequence[Row], after: Tip, at: float) -> bool:
        def insert(sql: sqlite3.Connection) -> None:
            if len(rows) == 1:
                sql.execute(_INSERT_AFTER, rows[0] + after)
                return
            with sql:
                sql.execute("BEGIN IMMEDIATE")
                sql.execute(_INSERT_AFTER, rows[0] + after)
                sql.executemany(_INSERT, rows[1:])

        lock = self._folder.handles.mark
        with self._folder as database:
            try:
                if not self._folder.in_turn:
                    lock.lock(self._folder.timeout)
                database.write(insert)
                mark.write_reach(lock.fileno(), rows[-1].seq, at)
            except sqlite3.IntegrityError:
                return False
            finally:
                if not self._folder.in_turn:
                    lock.unlock()
        return True

    def publish(self, summary: Summary) -> None:
        with self._folder:
            mark.write_summary(self._folder.handles.mark.fileno(), summary)

    def replace_with_tombstone(self, after: Tip, at: float) -> bool:
        with self._folder.turn():
            if self.end() != after:
                return False
            self._folder.handles.database.close()
            self._remove(at)
            return True

    def size(self) -> int:
        return files.folder_size(self._folder.path)

    def close(self) -> None:
        self._folder.close()
