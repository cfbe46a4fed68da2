"""Locks on files that do not outlive their process."""

import errno
import fcntl
import os
import struct
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from snapguard._os.clock import Deadline

_open_locks: set["LockFile"] = set()
# Held across a fork, so that no descriptor is open without being listed above.
_opening = threading.RLock()


class LockFile:
    """A file or folder to `flock`. A forked child does not keep it, and so cannot keep the lock.

    Raises `OSError`. Reopens on demand after `close`.
    """

    def __init__(self, path: str, flags: int = os.O_RDONLY, mode: int = 0o600) -> None:
        self._opener = (path, flags, mode)
        self._fd: int | None = None

    def fileno(self) -> int:
        if self._fd is None:
            with _opening:
                self._fd = os.open(*self._opener)
                _open_locks.add(self)
        return self._fd

    def try_lock(self) -> bool:
        try:
            fcntl.flock(self.fileno(), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def lock(self, timeout: float) -> None:
        _wait_for(self.try_lock, timeout)

    def unlock(self) -> None:
        if self._fd is not None:
            fcntl.flock(self._fd, fcntl.LOCK_UN)

    def close(self) -> None:
        # A child between fork and exec shares the descriptor, so closing alone may not unlock.
        self.unlock()
        self._drop()

    def _drop(self) -> None:
        with _opening:
            fd, self._fd = self._fd, None
            _open_locks.discard(self)
            if fd is not None:
                os.close(fd)


class ByteLocks(LockFile):
    """Locks on spans of a file that belong to this descriptor (open file description locks).

    They conflict with POSIX locks, even this process's, and outlive the closing of any other
    descriptor. A system that lacks them gives `EINVAL` or `ENOTSUP`.
    """

    def share(self, span: range, timeout: float) -> None:
        _wait_for(lambda: self._set(fcntl.F_RDLCK, span), timeout)

    def try_alone(self, span: range) -> bool:
        return self._set(fcntl.F_WRLCK, span)

    def free(self, span: range) -> None:
        self._set(fcntl.F_UNLCK, span)

    def unlock(self) -> None:
        if self._fd is not None:
            with suppress(OSError):
                self.free(range(0))  # no length means the whole file

    def _set(self, kind: int, span: range) -> bool:
        if (command := getattr(fcntl, "F_OFD_SETLK", None)) is None:
            raise OSError(errno.ENOTSUP, "there are no open file description locks")
        if sys.platform == "darwin":
            request = struct.pack("qqihh", span.start, len(span), 0, kind, os.SEEK_SET)
        else:
            request = struct.pack("hhqqi4x", kind, os.SEEK_SET, span.start, len(span), 0)
        try:
            fcntl.fcntl(self.fileno(), command, request)
        except BlockingIOError:
            return False
        return True


def _wait_for(try_lock: Callable[[], bool], timeout: float) -> None:
    if try_lock():
        return
    deadline = Deadline(timeout)
    while not try_lock():
        if not deadline.pause(0.002):
            raise TimeoutError(f"another process has kept it locked for {timeout:g} s")


def _drop_inherited_locks() -> None:
    for lock in list(_open_locks):
        lock._drop()
    _opening.release()


os.register_at_fork(
    before=_opening.acquire, after_in_parent=_opening.release, after_in_child=_drop_inherited_locks
)


@contextmanager
def locked(path: Path, timeout: float) -> Iterator[None]:
    lock = LockFile(str(path))
    try:
        lock.lock(timeout)
        yield
    finally:
        lock.close()
