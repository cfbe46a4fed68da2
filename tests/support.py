"""Real processes for tests."""

import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent
KEY = "dGVzdC1rZXktZm9yLXNuYXBndWFyZC0wMDAwMDAwMDE="
OTHER_KEY = "dGVzdC1rZXktZm9yLXNuYXBndWFyZC0wMDAwMDAwMDI="
KILLED = -signal.SIGKILL

# `effect` appends to a file, so that effects are counted outside snapguard.
PRELUDE = """\
import asyncio, os, signal, sys
import snapguard
from snapguard import guard

def effect(line):
    with open("effects", "a") as file:
        file.write(f"{line}\\n")

def die():
    os.kill(os.getpid(), signal.SIGKILL)

"""


def script(source, name="agent.py"):
    """Write a program into the test's folder."""
    Path(name).write_text(PRELUDE + textwrap.dedent(source))
    return name


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=200, **options)


def start(*arguments, **options):
    """A process with pipes, for tests that wait on what it prints."""
    pipe = subprocess.PIPE
    command = [sys.executable, *map(str, arguments)]
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, **options)


def cli(*arguments, **options):
    return python("-m", "snapguard", *arguments, **options)


def effects():
    path = Path("effects")
    return path.read_text().splitlines() if path.exists() else []


def start_in_format_1(run_id):
    """An empty run, as 1.0 would have made it."""
    from snapguard._journal.chain import encode
    from snapguard._journal.journal_store import JournalStore
    from snapguard._journal.seal import START, Sealer
    from snapguard._model.records import Created

    journals, data_key = JournalStore(), os.urandom(32)
    row = Sealer(run_id, data_key).seal(START, encode(Created()).head_bytes, b"")
    header = journals.keyring().keys[0].wrap(run_id, data_key, 1)
    assert journals.backend.create(run_id, header, [row], time.time())


def raises(kind, call, *arguments, **keywords):
    """`pytest.raises` around one call."""
    import pytest

    with pytest.raises(kind) as caught:
        call(*arguments, **keywords)
    return caught
