"""Steps that are under way, killed, inside a window or judged."""

from contextlib import contextmanager, suppress

import snapguard
from snapguard import guard
from snapguard._journal.journal import Journal
from snapguard._model.rules.timing import Clock
from tests.support import script, start

EXPORT = """
    @guard(compensation="cancel job {result[id]}", budget=600, settle_after=%r)
    def export(table):
        for rows in sys.stdin:
            snapguard.current_step().checkpoint({"job": "j-17", "rows": int(rows)})
            print("stored", flush=True)

    with snapguard.run("r"):
        export("leads")
"""


class Export:
    """A process whose only step checkpoints when it is told to."""

    def __init__(self, process):
        self._process = process

    def reach(self, rows):
        print(rows, file=self._process.stdin, flush=True)
        assert self._process.stdout.readline() == "stored\n"

    def kill(self):
        self._process.kill()
        self._process.wait()


@contextmanager
def exporting(settle_after=None):
    with start(script(EXPORT % settle_after)) as process:
        export = Export(process)
        try:
            export.reach(1)
            yield export
        finally:
            export.kill()


@guard(name="upload", settle_after=120)
def upload(progress=None):
    if progress is not None:
        snapguard.current_step().checkpoint(progress)
    raise ConnectionError("the line dropped")


@guard(name="ask", outcome=lambda reply: reply["fate"], compensation="close {result[id]}")
def ask(fate, text="busy"):
    return {"fate": fate, "text": text}


def uploaded(progress=None):
    with snapguard.run("r"), suppress(ConnectionError):
        upload(progress)


def move_store_clock(monkeypatch, seconds):
    """This machine's own clock stays where it is."""
    read = Journal.clock

    def clock(journal):
        real = read(journal)
        return Clock(real.now + seconds, real.is_shared)

    monkeypatch.setattr(Journal, "clock", clock)
