"""One statement on one connection: one round trip, in binary, against a deadline.

psycopg's cursors wait for ever on a server that hangs, so this drives its libpq wrapper.
"""

import select
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import msgspec
from psycopg import pq

from snapguard._os.clock import steady

Value = bytes | str | bool | int | float | list[bytes]
Rows = list[tuple[Any, ...]]

_BOOL, _BYTEA, _INT8, _TEXT, _FLOAT8 = 16, 17, 20, 25, 701
_int4, _int8, _float8 = struct.Struct(">i"), struct.Struct(">q"), struct.Struct(">d")
_array_header = struct.Struct(">5i")
_FAILED = pq.ExecStatus.FATAL_ERROR


class Prepared(NamedTuple):
    """A shortcut that the server plans once. Behind a pooler it is not sent, and gives no rows."""

    name: bytes
    text: bytes


class Patience(msgspec.Struct):
    """How long to wait: until the steady time `end`, and for `silence` seconds of no traffic."""

    end: float
    silence: float


class StatementFailed(Exception):
    """The server answered with an error."""

    def __init__(self, state: str, message: str) -> None:
        super().__init__(message)
        self.state = state


def _array(items: list[bytes]) -> bytes:
    parts = [_array_header.pack(1, 0, _BYTEA, len(items), 1)]
    for item in items:
        parts += _int4.pack(len(item)), item
    return b"".join(parts)


_ENCODE: dict[type, Callable[[Any], bytes]] = {
    bytes: bytes,
    str: str.encode,
    bool: struct.Struct("?").pack,
    int: _int8.pack,
    float: _float8.pack,
    list: _array,
}
_DECODE: dict[int, Callable[[Any], Any]] = {
    _BOOL: b"\1".__eq__,
    _INT8: lambda raw: _int8.unpack(raw)[0],
    _TEXT: lambda raw: raw.decode(errors="replace"),
    _FLOAT8: lambda raw: _float8.unpack(raw)[0],
}


def exchange(
    connection: pq.abc.PGconn, statement: bytes | Prepared, values: Sequence[Value], wait: Patience
) -> Rows:
    """Raises `TimeoutError` when `wait` runs out.

    The statement must take an int as bigint and a float as float8. If it has no columns, it
    gives an empty row for each row that it changed.
    """
    encoded = [_ENCODE[type(value)](value) for value in values]
    if isinstance(statement, Prepared):
        connection.send_query_prepared(statement.name, encoded, [1] * len(encoded), 1)
    else:
        connection.send_query_params(statement, encoded, None, [1] * len(encoded), 1)
    return _reply(connection, wait)


def prepare(connection: pq.abc.PGconn, statement: Prepared, wait: Patience) -> None:
    connection.send_prepare(statement.name, statement.text)
    _reply(connection, wait)


def _reply(connection: pq.abc.PGconn, wait: Patience) -> Rows:
    while connection.flush():
        _wait(connection, select.POLLIN | select.POLLOUT, wait)
    results: list[pq.abc.PGresult] = []
    while True:
        while connection.is_busy():
            _wait(connection, select.POLLIN, wait)
        if (result := connection.get_result()) is None:
            return _rows(results[-1])
        results.append(result)


def _wait(connection: pq.abc.PGconn, events: int, wait: Patience) -> None:
    poller = select.poll()
    poller.register(connection.socket, events)
    if not poller.poll(max(0.0, min(wait.end - steady(), wait.silence)) * 1000):
        raise TimeoutError("the server did not answer")
    connection.consume_input()


def _rows(result: pq.abc.PGresult) -> Rows:
    if result.status == _FAILED:
        state = result.error_field(pq.DiagnosticField.SQLSTATE) or b"08006"  # connection failure
        message = result.error_field(pq.DiagnosticField.MESSAGE_PRIMARY) or result.error_message
        raise StatementFailed(state.decode(), message.decode(errors="replace"))
    if not result.nfields:
        return [()] * (result.command_tuples or 0)
    columns = []
    for column in range(result.nfields):
        cells = [result.get_value(row, column) for row in range(result.ntuples)]
        if decode := _DECODE.get(result.ftype(column)):
            cells = [None if cell is None else decode(cell) for cell in cells]
        columns.append(cells)
    return list(zip(*columns, strict=True))
