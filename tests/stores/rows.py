"""Opaque rows and small helpers for tests below the journal."""

import os

import snapguard
from snapguard._os.clock import Deadline
from snapguard._stores.protocol import Header, Row, Tip

HEADER = Header(1, "key-1", b"wrapped")


def row(seq, payload=b"body"):
    return Row(seq, os.urandom(16), b"head %d" % seq, payload)


def tip(row):
    return Tip(row.seq, row.tag)


def new_log(backend, run_id="run", length=1):
    assert backend.create(run_id, HEADER, [row(n) for n in range(1, length + 1)], 1.0)
    return backend.open(run_id)


def backend_at(location):
    return snapguard.connect(location)._journals.backend


def until(is_so):
    deadline = Deadline(150)
    while not is_so():
        assert deadline.pause(), "it never happened"
