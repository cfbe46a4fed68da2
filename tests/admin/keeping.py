"""Runs to look after, and ways to spoil them."""

import json
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from click.testing import CliRunner

import snapguard
from snapguard._cli import cli
from tests.cluster import sql


@snapguard.guard(name="send")
def send(to, body="hello"):
    with open("effects", "a") as file:
        file.write(f"{to}\n")
    if to == "nobody":
        raise ConnectionError("no reply")
    return {"to": to, "echo": body}


def make_run(run_id="r", ending="completed", store=None):
    """Two finished steps, with blobs in memory, an argument and a result."""
    with suppress(ZeroDivisionError), snapguard.run(run_id, store=store) as run:
        run.memory.plan = [f"step {n}" for n in range(700)]
        send("ana")
        send("bo", "x" * 5000)
        if ending == "dirty":
            with suppress(ConnectionError):
                send("nobody")
        if ending == "failed":
            raise ZeroDivisionError


def command(*arguments, code=0):
    result = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return json.loads(result.stdout) if "--json" in arguments else result.output


def run_ids(store=None):
    return sorted(listed.run_id for listed in snapguard.connect(store)._journals.backend.listing())


def rows_of(run_id):
    with closing(snapguard.connect()._journals.backend.open(run_id)) as log:
        return list(log.rows(1, log.end().seq))


def journal_file(run_id):
    return Path(snapguard.connect()._journals.backend.where(run_id), "journal.db")


def edit(run_id, statement, *values):
    with closing(sqlite3.connect(journal_file(run_id))) as database, database:
        assert database.execute(statement, values).rowcount


def flipped(content, at):
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


def spoil(run_id, position, column="body"):
    """Flip one bit of a stored record, in either kind of store."""
    store, row = snapguard.connect(), rows_of(run_id)[position - 1]
    spoilt = flipped(getattr(row, column.replace("body", "payload")), 14)
    if store._journals.backend.embedded:
        edit(run_id, f"UPDATE records SET {column} = ? WHERE tag = ?", spoilt, row.tag)
    else:
        change = f"{column} = '\\x{spoilt.hex()}' WHERE tag = '\\x{row.tag.hex()}'"
        sql(store._journals.address, f"UPDATE snapguard.records SET {change}")


# Dies for real at the n-th change to the file system.
DIE_AT = """
left = int(sys.argv[1])

def count(event, arguments):
    global left
    if event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir"):
        left -= 1
        if not left:
            die()
"""
