"""A SQLite connection that stays safe when its own process reads the database's files.

SQLite uses POSIX locks, and a process loses those when it closes *any* descriptor of the file, as a
tool does that searches or zips the store. The next process then believes itself alone: it empties
the mapped index, which kills this one with SIGBUS, or deletes a log that is still being written.

So each lock is backed by one that belongs to a descriptor, on bytes that every SQLite respects
(https://sqlite.org/walformat.html). Writers are kept apart by the caller's turn.
"""

import errno
import os
import sqlite3
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, closing, suppress
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from snapguard._os.locks import ALONE, FREE, SHARED, ByteLocks

T = TypeVar("T")
JOURNAL = "journal.db"
_WAL = f"{JOURNAL}-wal"
_INDEX = f"{JOURNAL}-shm"

# Bytes of the database. Only someone who has them alone may delete the log and the index.
_CONNECTED = range(0x40000002, 0x40000200)
# Bytes of the index. While they are shared, nobody can:
_MAPPED = range(128, 129)  # empty the index
READING = range(123, 125)  # copy the log into the database, or write over it
_WRITING = range(122, 123)  # rebuild the index
_IS_BUILT_AT = 12

_DURABLY = "PRAGMA synchronous=FULL; PRAGMA fullfsync=ON;"
_TOUCH = "SELECT 1 FROM records LIMIT 1"
# A short log is soon reused, and syncing a file that does not grow is about twice as fast.
_CHECKPOINT_PAGES = 128
_FINE_TICK, _COARSE_TICK = 0.05, 3.0


class Database:
    """One run's `journal.db`, for one thread at a time. Raises `OSError` and `sqlite3.Error`."""

    def __init__(self, folder: Path, timeout: float, mode: int) -> None:
        self._folder = str(folder)
        self._path = folder / JOURNAL
        self._timeout = timeout
        self.connection: sqlite3.Connection | None = None
        self._inodes: tuple[int | None, int | None] = (None, None)
        self._in_place_at: tuple[int, int] | None = None  # the folder's inode and time of change
        self._journal = ByteLocks(str(self._path), os.O_RDWR)
        self._index = ByteLocks(str(folder / _INDEX), os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, mode)
        self._is_backed = False

    def open(self, turn: Callable[[], AbstractContextManager[object]]) -> None:
        """Connect. `turn` holds writers back, which building the index needs."""
        try:
            self._back_locks()
            self.connection = connection = self._connect()
            if self._is_backed and os.pread(self._index.fileno(), 1, _IS_BUILT_AT) != b"\1":
                with turn():
                    connection.executescript(_TOUCH)
            connection.executescript(
                f"{_DURABLY} PRAGMA cache_size=-512; PRAGMA journal_size_limit=4194304;"
                f"PRAGMA wal_autocheckpoint={_CHECKPOINT_PAGES}; {_TOUCH}"
            )
            self._inodes = self._inodes_now()
            if self._inodes[1] is None:
                raise sqlite3.DatabaseError("the journal is not in WAL mode")
        except BaseException:
            self.close()
            raise

    def _connect(self, options: str = "") -> sqlite3.Connection:
        # From Python 3.14 `Path.as_uri` imports urllib.request, which is slow to load.
        uri = f"file://{quote(bytes(self._path))}?mode=rw{options}"
        return sqlite3.connect(
            uri, timeout=self._timeout, isolation_level=None, check_same_thread=False, uri=True
        )

    def _back_locks(self) -> None:
        """Before SQLite takes its own, so that there is no moment without them."""
        try:
            self._journal.set(SHARED, _CONNECTED, self._timeout)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):
                raise
            return  # this system has no such locks
        self._is_backed = True
        # The first to connect discards the old index. SQLite will not think itself the first.
        # An empty one is left alone, because ext4 flushes a truncated file when it is closed.
        with suppress(TimeoutError):
            self._index.set(ALONE, _MAPPED)
            if os.fstat(self._index.fileno()).st_size:
                os.ftruncate(self._index.fileno(), 0)
        self._index.set(SHARED, _MAPPED, self._timeout)

    def is_replaced(self) -> bool:
        """SQLite would go on writing to files that were deleted or replaced under it."""
        folder = os.stat(self._folder)
        if (stamp := (folder.st_ino, folder.st_ctime_ns)) == self._in_place_at:
            return False
        # Only a stamp from an earlier tick of the file system's clock is sure to change with it.
        tick = _FINE_TICK if folder.st_ctime_ns % 10**9 else _COARSE_TICK
        is_old = time.clock_gettime(time.CLOCK_REALTIME) - folder.st_ctime > tick
        if self._inodes != self._inodes_now():
            return True
        self._in_place_at = stamp if is_old else None
        return False

    def _inodes_now(self) -> tuple[int | None, int | None]:
        """Not by `stat`: once Linux has shown a file's times, the next write to it costs more."""
        inodes = {}
        with os.scandir(self._folder) as entries:
            for entry in entries:
                inodes[entry.name] = entry.inode()
        return inodes.get(JOURNAL), inodes.get(_WAL)

    def read(self, query: str, parameters: Sequence[object] = ()) -> list[Any]:
        return self.use(lambda sql: list(sql.execute(query, parameters)), span=READING)

    def use(self, work: Callable[..., T], *arguments: object, span: range = _WRITING) -> T:
        """Call `work` with the connection and `arguments`. A write needs the caller's turn."""
        if not self._is_backed:
            return work(self.connection, *arguments)
        try:
            self._index.set(SHARED, span, self._timeout)
            return work(self.connection, *arguments)
        finally:
            self._index.set(FREE, span)

    def close(self) -> None:
        """Never raises an error of the files. The last to close folds the log into the database."""
        connection, self.connection = self.connection, None
        try:
            if connection is not None:
                with suppress(sqlite3.Error), closing(connection):
                    if not self.is_in_place():
                        self._drop_locks()  # only SQLite can still save what a deleted log holds
            if self._is_backed:
                with suppress(OSError, sqlite3.Error):  # as when another is still connected
                    self._tidy()
        finally:
            self._drop_locks()

    def is_in_place(self) -> bool:
        try:
            return self._inodes[1] is None or not self.is_replaced()
        except OSError:
            return False

    def _tidy(self) -> None:
        """What SQLite does as it closes, but under a lock that cannot be lost halfway."""
        self._journal.set(FREE, _CONNECTED)  # or two who close together would each see the other
        self._journal.set(ALONE, _CONNECTED)
        if os.path.samestat(os.fstat(self._journal.fileno()), self._path.stat()):
            self._path.with_name(_INDEX).unlink(missing_ok=True)
            with closing(self._connect("&vfs=unix-none")) as lockless:
                lockless.executescript(f"PRAGMA locking_mode=EXCLUSIVE; {_DURABLY} {_TOUCH}")

    def _drop_locks(self) -> None:
        self._is_backed, self._inodes, self._in_place_at = False, (None, None), None
        self._index.close()
        self._journal.close()
