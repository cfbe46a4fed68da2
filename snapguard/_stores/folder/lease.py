"""Who owns a run in a folder store."""

import os
from contextlib import suppress

from snapguard._model.owner import Owner
from snapguard._stores.folder.run_folder import RunFolder

_OWNER = "owner"


class FolderLease:
    """Ownership is a lock on the run's folder, so it ends with the process that holds it."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder

    def acquire(self, owner: Owner) -> bool:
        # In a turn, because `holder` probes by taking the lock for a moment.
        with self._folder.turn():
            if self._folder.is_owned or not self._folder.handles.ownership.try_lock():
                return False
            self._folder.is_owned = True
            with suppress(OSError):
                (self._folder.path / _OWNER).unlink(missing_ok=True)
                fd = os.open(
                    self._folder.path / _OWNER, os.O_WRONLY | os.O_CREAT, self._folder.mode
                )
                with open(fd, "w", encoding="utf-8", errors="replace") as name:
                    os.fchmod(fd, self._folder.mode)
                    name.write(str(owner))
            return True

    def release(self) -> None:
        with self._folder.mutex:
            self._folder.is_owned = False
            self._folder.handles.ownership.close()

    def holder(self) -> str | None:
        with self._folder.turn():
            if not self._folder.is_owned and self._folder.handles.ownership.try_lock():
                self._folder.handles.ownership.close()
                return None
            with suppress(OSError, ValueError):
                if name := (self._folder.path / _OWNER).read_text(encoding="utf-8"):
                    return name
            return "another process"
