"""Private files and synced folders."""

import fcntl
import os
import stat
from contextlib import suppress
from pathlib import Path


def is_shared(folder: Path) -> bool:
    return bool(folder.stat().st_mode & stat.S_IWGRP)


def sync(fd: int) -> None:
    if hasattr(fcntl, "F_FULLFSYNC"):
        with suppress(OSError):
            fcntl.fcntl(fd, fcntl.F_FULLFSYNC)
            return
    os.fsync(fd)


def sync_folder(folder: Path) -> None:
    fd = os.open(folder, os.O_RDONLY)
    try:
        sync(fd)
    finally:
        os.close(fd)


def make_folder(folder: Path, *, shared: bool = False) -> None:
    """Make a folder and any missing parents, durably. One that exists is left as it is."""
    missing = [path for path in (folder, *folder.parents) if not path.exists()]
    for path in reversed(missing):
        with suppress(FileExistsError):
            path.mkdir(0o700 if path == folder else 0o777)
            if path == folder and shared:
                path.chmod(0o2770)
        sync_folder(path.parent)


def write_file(path: Path, content: bytes, *, shared: bool = False) -> None:
    """Write and sync a private file in place."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        if shared:
            os.fchmod(file.fileno(), 0o660)
        file.write(content)
        file.flush()
        sync(file.fileno())


def replace_file(path: Path, content: bytes, *, shared: bool = False) -> None:
    """Write a private file so that a crash leaves the old content or the new."""
    draft = path.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        write_file(draft, content, shared=shared)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync_folder(path.parent)


def folder_size(folder: str | Path) -> int:
    total = 0
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                total += folder_size(entry.path)
            elif not entry.name.endswith("-shm"):  # SQLite's index is there only while it is open
                with suppress(FileNotFoundError):
                    total += entry.stat().st_size
    return total
