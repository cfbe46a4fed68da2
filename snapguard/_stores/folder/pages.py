"""The pages of a run's index, in a table beside its records."""

import sqlite3
from collections.abc import Mapping, Sequence

from snapguard._stores.folder.database import READING
from snapguard._stores.folder.run_folder import RunFolder

_CREATE = "CREATE TABLE pages (number INTEGER PRIMARY KEY, content BLOB NOT NULL)"
_READ = "SELECT CAST(content AS BLOB) FROM pages WHERE number = ?"


class SqlitePages:
    """The table is made by the first index. Release 1.0 ignores it."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder

    def read(self, number: int) -> bytes:
        with self._folder as database:
            return database.use(_read, number, span=READING)

    def check_writable(self) -> None:
        """Whoever can open the run can write to it."""

    def swap(
        self, old_root: bytes, pages: Mapping[int, bytes], drop: Sequence[int] | None, seq: int
    ) -> bool:
        def swap(sql: sqlite3.Connection) -> bool:
            with sql:
                sql.execute("BEGIN IMMEDIATE")
                if _read(sql, 0) != old_root:
                    return False
                if drop is None:
                    sql.execute("DROP TABLE IF EXISTS pages")
                    sql.execute(_CREATE)
                else:
                    sql.executemany("DELETE FROM pages WHERE number = ?", zip(drop))
                sql.executemany("INSERT OR REPLACE INTO pages VALUES (?, ?)", pages.items())
            return True

        with self._folder.turn() as database:
            return database.use(swap)


def _read(sql: sqlite3.Connection, number: int) -> bytes:
    try:
        found = sql.execute(_READ, (number,)).fetchall()
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode & 0xFF not in (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CORRUPT):
            raise
        return b""  # the table is missing or damaged
    return (found and found[0][0]) or b""
