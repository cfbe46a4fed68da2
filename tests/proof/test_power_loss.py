"""A kill leaves the page cache intact and a power cut does not, so read the system calls."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.journal.indexed import EAGER, root_of
from tests.proof.effort import SCALE, tally
from tests.support import script

# Enough calls for the write-ahead log to be checkpointed and used again.
CALLS = 60 * SCALE
PROGRAM = f"""
    marks = os.open("marks", os.O_WRONLY | os.O_CREAT)

    def work(n):
        os.write(marks, b"body")
        snapguard.current_step().hint("clean up")
        os.write(marks, b"hinted")
        return os.urandom(3000)

    async def awaited(n):
        return work(n)

    tools = [guard(work), guard(work, name="timed", timeout=600), guard(awaited)]
    for entry in range(2):
        if entry:  # only now, since a write of the index would pass for a new record
            exec({EAGER!r})
        with snapguard.run("r") as run:
            for n in range({CALLS // 2}):
                result = tools[n % 3]((entry, n))
                if n % 3 == 2:
                    asyncio.run(result)
                os.write(marks, b"returned")
            run.memory.goal = str(entry)
            run.save()
            os.write(marks, b"saved")
"""
_WRITES = ("write", "pwrite64", "writev", "pwritev", "ftruncate")
_SYNCS = ("fsync", "fdatasync")
_TRACED = "/^(" + "|".join((*_WRITES, *_SYNCS)) + "|(open|mkdir|rename|unlink)(at2?)?)$"
# The store does without these: SQLite rebuilds its index, and the rest only advise.
_EXPENDABLE = re.compile(r"(-shm|/mark|/owner|/\.gitignore|/scratch)$")


class Disk:
    """What a power cut would lose under one folder: unsynced contents, and unsynced names."""

    def __init__(self, root):
        self.root = f"{root}/"
        self.known, self.contents, self.names = set(), set(), set()
        self.committed = False

    def apply(self, call, arguments):
        opened = re.match(r"\d+<(.*?)>", arguments)
        paths = re.findall(r'"(.*?)"', arguments) if not opened else [opened[1]]
        if call in _SYNCS:
            self.committed |= paths[0] in self.contents and paths[0].endswith("-wal")
            self.contents.discard(paths[0])
            self.names = {name for name in self.names if os.path.dirname(name) != paths[0]}
        elif not paths or not paths[0].startswith(self.root):
            return
        elif call in _WRITES:
            self.contents.add(paths[0])
        elif call.startswith("unlink"):
            for group in (self.known, self.contents, self.names):
                group.discard(paths[0])
        elif call.startswith("rename"):
            old, new = paths
            for group in (self.known, self.contents, self.names):
                moved = {path for path in group if f"{path}/".startswith(f"{old}/")}
                group -= moved
                group |= {new + path[len(old) :] for path in moved}
            self.names.add(new)
        elif (call.startswith("mkdir") or "O_CREAT" in arguments) and paths[0] not in self.known:
            self.known.add(paths[0])
            self.names.add(paths[0])

    def at_risk(self):
        return {path for path in self.contents | self.names if not _EXPENDABLE.search(path)}


def judge(trace, root):
    """The disk at the end, and each mark with what a power cut there would lose."""
    disk, marks = Disk(root), []
    for call, arguments in trace:
        if mark := re.match(r'\d+<.*/marks>, "(\w+)"', arguments):
            marks.append((mark[1], disk.at_risk() if disk.committed else {"no new record"}))
            disk.committed = False
        else:
            disk.apply(call, arguments)
    return disk, marks


def test_all_that_a_body_depends_on_is_synced_before_it_starts(tmp_path, monkeypatch):
    if not shutil.which("strace"):
        pytest.skip("strace is not installed")
    strace = ["strace", "-f", "-y", "-z", "-qq", "--seccomp-bpf", "-e", f"trace={_TRACED}"]
    if subprocess.run([*strace, "true"], capture_output=True).returncode:
        pytest.skip("strace is too old, or may not trace here")
    root = tmp_path.resolve() / "disk"
    root.mkdir()
    monkeypatch.delenv("SNAPGUARD_KEY")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(root / "new" / "config"))
    monkeypatch.setenv("SNAPGUARD_STORE", str(root / "also" / "new" / "store"))
    subprocess.run([*strace, "-o", "trace", sys.executable, script(PROGRAM)], check=True)
    trace = re.findall(r"(?m)^\d+ +(\w+)\((.*)", (tmp_path / "trace").read_text())

    disk, marks = judge(trace, root)
    tally.update({"system calls": len(trace), "power cuts": len(marks)})
    assert [name for name, _ in marks].count("body") == CALLS
    assert [mark for mark in marks if mark[1]] == []
    # The check saw every file and folder being made, and would miss none of their syncs.
    assert {str(path) for path in root.rglob("*")} <= disk.known
    assert root_of().last_page > CALLS
    for synced in (r"-wal", r"/journal\.db", r"/runs", r"/also", r"/snapguard", r"\.tmp"):
        kept = [(c, a) for c, a in trace if not (c in _SYNCS and re.search(f"{synced}>", a))]
        assert any(lost for _, lost in judge(kept, root)[1]), synced
