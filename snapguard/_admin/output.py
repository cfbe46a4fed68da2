"""Files that leave the store: private, and there whole or not at all."""

import glob
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from snapguard._model.errors import UsageError
from snapguard._os import files

FilePath = str | os.PathLike[str]
_OPENING = 4096


def as_path(given: FilePath) -> Path:
    if not isinstance(given, (str, os.PathLike)) or not os.fspath(given) or "\0" in str(given):
        raise UsageError("A file or folder is named by a path that is not empty.")
    return Path(os.path.realpath(os.path.expanduser(given)))


@contextmanager
def writing(path: Path, may_replace: Callable[[bytes], bool]) -> Iterator[BinaryIO]:
    """`may_replace` is given the first bytes of a file that is in the way."""
    draft = path.with_name(f"{_draft_prefix(path)}{os.urandom(6).hex()}.partial")
    try:
        if path.exists() and not _is_replaceable(path, may_replace):
            raise UsageError(
                f"{path} exists and is not an earlier export of this kind and run, so it was left "
                "alone. Choose another name, or remove it."
            )
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            try:
                yield file
                file.flush()
                files.sync(file.fileno())
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
        files.sync_folder(path.parent)
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}.") from error


def remove_drafts(path: Path) -> None:
    """What killed writers of `path` left. Only for a caller who knows that none is at work."""
    for draft in path.parent.glob(f"{glob.escape(_draft_prefix(path))}*.partial"):
        draft.unlink(missing_ok=True)


def _draft_prefix(path: Path) -> str:
    return f".{os.fsdecode(os.fsencode(path.name)[:120])}."


def _is_replaceable(path: Path, may_replace: Callable[[bytes], bool]) -> bool:
    if not path.is_file():
        return False
    with open(path, "rb") as file:
        opening = file.read(_OPENING)
    return not opening or may_replace(opening)
