"""Opening a file that a user named, and turning its bytes into text."""

import json
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from snapguard._model.errors import UsageError


@contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Only a regular file: a pipe could keep its reader waiting, and a device may never end."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise UsageError(f"{path} is not a regular file.")
        with open(path, "rb") as file:
            yield file
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from error


def decode_text(content: bytes, errors: str = "strict") -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte order mark, and with any line endings."""
    text = content.decode(json.detect_encoding(content), errors)
    return text.replace("\r\n", "\n").replace("\r", "\n")
