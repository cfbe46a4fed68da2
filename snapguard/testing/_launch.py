"""What the sweep shares with one start of a program: a folder that all its processes can see."""

import hashlib
import os
import signal
from contextlib import AbstractContextManager, suppress
from pathlib import Path

import msgspec

from snapguard._os import locks
from snapguard._stores.protocol import id_bytes

VARIABLE = "SNAPGUARD_SWEEP_PLAN"
_PATIENCE = 120


class Plan(msgspec.Struct):
    store: str
    key: str
    kill_at: str | None = None


class Launch:
    """The files through which the sweep and one start of a program talk."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.plan = folder / "plan"
        self.trace = folder / "trace"  # a line for each point that was passed
        self.group = folder / "group"  # the process group that the sweep started
        self.killed = folder / "killed"
        self.output = folder / "output"
        self._members = folder / "members"

    def prepare(self, plan: Plan) -> None:
        self._members.mkdir(parents=True)
        self.trace.touch()
        self.plan.write_bytes(msgspec.json.encode(plan))

    def turn(self) -> AbstractContextManager[None]:
        """Excludes the program's other threads and processes."""
        return locks.locked(self.trace, _PATIENCE)

    def join(self) -> locks.LockFile:
        """List this process. The lock proves that its id has not passed to a stranger."""
        member = locks.LockFile(str(self._members / str(os.getpid())), os.O_RDONLY | os.O_CREAT)
        member.lock(_PATIENCE)
        return member

    def kill(self, first_group: int) -> None:
        """SIGKILL the program's group, and any other that has a snapguard process of it."""
        groups = {first_group}
        for member in self._members.glob("*"):
            with suppress(ProcessLookupError):
                if _is_locked(member):
                    groups.add(os.getpgid(int(member.name)))
        for group in sorted(groups, key=lambda group: group == os.getpgrp()):
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(group, signal.SIGKILL)

    def wait_until_gone(self) -> None:
        """A killed process owns its run until it has finished dying."""
        for member in self._members.glob("*"):
            with locks.locked(member, _PATIENCE):
                pass


def body_note(trial: Path, run_id: str, step: int) -> Path:
    """Absent if the body did nothing, `=` and its result if it succeeded, and otherwise empty."""
    return trial / f"body-{hashlib.sha256(id_bytes(run_id)).hexdigest()[:24]}-{step}"


def wait_note(trial: Path, run_id: str, step: int) -> Path:
    """Present once a call has waited in the step's window."""
    return body_note(trial, run_id, step).with_suffix(".waited")


def _is_locked(path: Path) -> bool:
    try:
        with locks.locked(path, 0):
            return False
    except TimeoutError:
        return True
