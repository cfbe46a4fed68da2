"""Ways to spoil bytes and trees, and a run to spoil."""

import os
import signal
from contextlib import contextmanager, suppress
from random import Random
from unittest.mock import patch

from freezegun import freeze_time
from hypothesis import strategies as st

import snapguard
from snapguard._model.owner import Owner
from snapguard._os import processes
from tests.proof.effort import tally

# Names that a forged value would use to have code imported or run.
LURES = st.sampled_from(["this", "os", "system", "builtins", "print", "fixed", "PosixPath"])
ATOMS = st.one_of(
    *(st.none(), st.booleans(), st.integers(-2, 12), st.integers(-(2**63), 2**64 - 1)),
    *(st.floats(), st.binary(max_size=16), st.text(max_size=4), LURES),
)
_FEW_BYTES = st.binary(max_size=4)
_CPU_SECONDS = 10  # not time on the clock, which a busy machine would use up


@st.composite
def garbled(draw, content, inserts=_FEW_BYTES):
    start = draw(st.integers(0, len(content)))
    end = draw(st.integers(start, start + 4) | st.just(len(content)))
    return content[:start] + draw(inserts) + content[end:]


def places(node, path=()):
    """The path to every part of a tree of lists and dicts."""
    yield path
    if isinstance(node, (dict, list)):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield from places(node[key], (*path, key))


def replaced(node, path, value):
    if not path:
        return value
    twin = node.copy()
    twin[path[0]] = replaced(node[path[0]], path[1:], value)
    return twin


@contextmanager
def read_or_refused(*refusals):
    """Any other error fails the test, and so does an endless loop."""

    def give_up(number, frame):
        raise AssertionError("Reading it never ends.")

    before = signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, _CPU_SECONDS)
    try:
        yield
        tally["read"] += 1
    except refusals:
        tally["refused"] += 1
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


@snapguard.guard(name="note")
def _note(text):
    return {"noted": (text, b"\0")}


@snapguard.guard(name="send", target="lead", compensation="recall {result}", undo=lambda step: None)
def _send(lead, text):
    snapguard.current_step().hint("sent")
    return [text, 1 / len(text), _note(len(text))]


def varied_run():
    """The journal of run "r", with most kinds of record. It is the same bytes every time."""
    with (
        freeze_time("2031-01-01"),
        patch.object(os, "urandom", Random(0).randbytes),
        patch.object(processes, "describe", lambda pid, token: Owner(token, "host", 1)),
        snapguard.run("r", pins={"model": "m"}, max_attempts=2) as run,
    ):
        run.memory.plan = ["ana", "ben"]
        run.ledger.add(["ana", "ben"])
        _send("ana", "long " * 2000)
        for _ in range(2):
            with suppress(ZeroDivisionError, snapguard.DirtyStep):
                _send("ben", "")
        run.resolve(3, applied=False)
        _send("ben", "hi")
        _send("ben", "hi")
        run.rollback(4)
        run.ledger.block("ben", "asked")
        run.ledger.lap()
        run.hold()
    return snapguard.inspect("r")._journal
