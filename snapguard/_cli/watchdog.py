"""Finds and stops everything that a command started.

Run as a script, it outlives `snapguard exec` and does so when that dies. It starts once for each
command, so it imports nothing of snapguard's, and psutil only when there is something to find.
"""

import os
import signal
import sys
import time

# In the environment of a command, and so of descendants that leave its process group.
MARK = "SNAPGUARD_EXEC"


class Family:
    """A command's live processes: its group, those with its mark, and their descendants."""

    def __init__(self, mark: str, leader: int | None = None, spare: int | None = None) -> None:
        self._mark = mark
        self._leader = leader
        self._spared = {os.getpid(), spare}
        self._known = {leader}

    def members(self) -> set[int]:
        return set(self._parents_first())

    def _parents_first(self) -> list[int]:
        import psutil

        found, parents = set(), {}
        for pid in set(psutil.pids()) - self._spared:
            try:
                facts = psutil.Process(pid).as_dict(["ppid", "status", "num_threads", "environ"])
                # A process whose first thread has ended is a zombie while the others work on.
                if facts["status"] in ("zombie", "dead") and (facts["num_threads"] or 1) == 1:
                    continue
                parents[pid] = facts["ppid"]
                is_marked = (facts["environ"] or {}).get(MARK) == self._mark
                if is_marked or pid in self._known or os.getpgid(pid) == self._leader:
                    found.add(pid)
            except (psutil.Error, OSError):
                continue
        while children := {pid for pid, parent in parents.items() if parent in found} - found:
            found |= children
        self._known = {*found}
        ordered: list[int] = []
        while found:
            eldest = {pid for pid in found if parents[pid] not in found} or found
            ordered, found = [*ordered, *eldest], found - eldest
        return ordered

    def send(self, number: int) -> set[int]:
        """Parents go first: a shell that outlived its child would run its next line."""
        for pid in (members := self._parents_first()):
            _signal_if_there(pid, number)
        return set(members)

    def kill(self) -> set[int]:
        """Returns those that were still there. Stopping them first keeps any from slipping out."""
        self.send(signal.SIGSTOP)
        return self.send(signal.SIGKILL)


def _signal_if_there(pid: int, number: int) -> None:
    try:  # noqa: SIM105 - contextlib would slow the start
        os.kill(pid, number)
    except OSError:
        pass


def _watch() -> None:
    """Standard input gives the command's pid, and ends when `exec` does."""
    sys.path.append(sys.argv[1])  # the folder that has psutil, which -I and -S hide
    if leader := sys.stdin.buffer.read():
        # Its group and itself at once, because finding the rest takes a while.
        _signal_if_there(-int(leader), signal.SIGSTOP)
        _signal_if_there(int(leader), signal.SIGSTOP)
        family = Family(os.environ[MARK], int(leader))
        pause = 0.01
        # What cannot be killed is outlived, so that a rerun sees that it is still there.
        while family.kill():
            time.sleep(pause := min(pause * 2, 2))


if __name__ == "__main__":
    _watch()
