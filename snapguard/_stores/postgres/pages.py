"""The pages of a run's index in Postgres."""

import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from snapguard._model.errors import CorruptStore, StoreUnavailable
from snapguard._stores.postgres.server import Server
from snapguard._stores.postgres.wire import Rows, Value

Access = Literal["none", "read", "write"]
# Of the table `pages`, which a store made by 1.0 lacks. It is a part of a larger query.
ACCESS = """(
    SELECT CASE
        WHEN has_table_privilege(pages, 'SELECT') IS NOT true THEN 'none'
        WHEN has_table_privilege(pages, 'INSERT') AND has_table_privilege(pages, 'UPDATE')
            AND has_table_privilege(pages, 'DELETE')
            AND current_setting('transaction_read_only') = 'off' THEN 'write'
        ELSE 'read' END
    FROM to_regclass('snapguard.pages') AS pages
)"""
_BYTES_AFTER = """(
    SELECT coalesce(sum(length(tag)::bigint + length(head) + length(body)), 0)::bigint
    FROM snapguard.records WHERE run = $1 AND position > {}
)"""
_BATCH_BYTES = 4 * 1024 * 1024

_ACCESS = f"SELECT {ACCESS}".encode()
_READ = b"SELECT content FROM snapguard.pages WHERE run = $1 AND number = $2"
# A writer that is frozen in its transaction must not hold up the next one's call.
_IMPATIENTLY = b"""
SELECT set_config('lock_timeout', '100ms', true), set_config('synchronous_commit', 'off', true)
"""
# The root's row also counts the bytes of the records that it covers, for `size`.
_SWAP_ROOT = f"""
INSERT INTO snapguard.pages AS root (run, number, content, reached, bytes)
SELECT key, 0, $3, $4::bigint, coalesce(old.bytes, 0)
    + {_BYTES_AFTER.format("coalesce(old.reached, 0) AND position <= $4")}
FROM snapguard.runs LEFT JOIN snapguard.pages AS old ON old.run = key AND number = 0 AND NOT $5
WHERE key = $1 AND NOT pruned AND ($2 = ''::bytea OR $5 OR old.run IS NOT NULL)
ON CONFLICT (run, number) DO UPDATE
SET (content, reached, bytes) = (excluded.content, excluded.reached, excluded.bytes)
WHERE root.content = $2
""".encode()
_NUMBER = "('x' || encode(packed, 'hex'))::bit(64)::bigint"
_DROP = f"""
DELETE FROM snapguard.pages
WHERE run = $1 AND number = ANY (ARRAY (SELECT {_NUMBER} FROM unnest($2::bytea[]) AS packed))
""".encode()
_DROP_BELOW_ROOT = b"DELETE FROM snapguard.pages WHERE run = $1 AND number <> 0"
_WRITE = f"""
INSERT INTO snapguard.pages (run, number, content)
SELECT $1, {_NUMBER}, content FROM unnest($2::bytea[], $3::bytea[]) AS added (packed, content)
ON CONFLICT (run, number) DO UPDATE SET content = excluded.content
""".encode()
_REMOVE = b"DELETE FROM snapguard.pages WHERE run = $1"
_SIZE = f"SELECT {_BYTES_AFTER.format(0)}".encode()
_SIZE_BY_ROOT = f"""
SELECT coalesce(bytes, 0) + {_BYTES_AFTER.format("coalesce(reached, 0)")}
FROM (SELECT) AS always LEFT JOIN snapguard.pages ON run = $1 AND number = 0
""".encode()
_pack = struct.Struct(">q").pack


def access_to_pages(server: Server) -> Access:
    access: Access = server.ask(_ACCESS)[0][0]
    return access


class PostgresPages:
    """Without the table, or the right to read it, there are no pages."""

    def __init__(self, server: Server, key: bytes, access: Access) -> None:
        self._server = server
        self._key = key
        self._access = access

    def read(self, number: int) -> bytes:
        found = self._ask(_READ, number)
        return (found and found[0][0]) or b""

    def _ask(self, statement: bytes, *values: Value) -> Rows:
        """No rows if the table cannot be read, which can come about while a run is open."""
        try:
            if self._access != "none":
                return self._server.ask(statement, self._key, *values)
        except CorruptStore:
            pass
        except StoreUnavailable:
            if self._server.is_down or access_to_pages(self._server) != "none":
                raise
        return []

    def check_writable(self) -> None:
        if self._access != "write":
            raise StoreUnavailable(
                f"This role cannot write the table `snapguard.pages` at {self._server.location}. "
                "If the store was made by release 1.0, run `snapguard init` as its owner."
            )

    def swap(
        self, old_root: bytes, pages: Mapping[int, bytes], drop: Sequence[int] | None, seq: int
    ) -> bool:
        self.check_writable()
        key = self._key
        with self._server.transaction() as ask:
            ask(_IMPATIENTLY)
            if not ask(_SWAP_ROOT, key, old_root, pages.get(0, b""), seq, drop is None):
                return False
            if drop is None:
                ask(_DROP_BELOW_ROOT, key)
            elif drop:
                ask(_DROP, key, list(map(_pack, drop)))
            for numbers in _batches(pages):
                ask(_WRITE, key, list(map(_pack, numbers)), [pages[n] for n in numbers])
        return True

    def remove(self) -> None:
        if self._access == "write":
            self._ask(_REMOVE)

    def bytes_of_records(self) -> int:
        """Only those past the index are added up."""
        return int((self._ask(_SIZE_BY_ROOT) or self._server.ask(_SIZE, self._key))[0][0])


def _batches(pages: Mapping[int, bytes]) -> Iterator[list[int]]:
    batch: list[int] = []
    size = 0
    for number in filter(None, pages):
        batch.append(number)
        if (size := size + len(pages[number])) >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
