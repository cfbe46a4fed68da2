"""Master keys: where they come from, and wrapping a run's data key."""

import base64
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from snapguard._journal import formats
from snapguard._journal.seal import Unsealable, decrypt, encrypt, subkey
from snapguard._model.errors import CorruptStore, KeyUnavailable
from snapguard._os import files, locks
from snapguard._os.logs import log
from snapguard._os.reading import decode_text
from snapguard._stores.protocol import Header, id_bytes

_HOW_TO_SUPPLY = "Put the key in SNAPGUARD_KEY, or name its file in SNAPGUARD_KEY_FILE."
_LARGEST_KEY_FILE = 1 << 20


def new_key() -> str:
    return base64.urlsafe_b64encode(os.urandom(32)).decode()


class MasterKey:
    """Wraps and unwraps the data keys of runs."""

    def __init__(self, text: str | bytes, source: str) -> None:
        text = text.decode("latin-1") if isinstance(text, bytes) else text
        if not isinstance(text, str) or not re.fullmatch(r"[\w+/-]{43}=?", text.strip(), re.ASCII):
            raise KeyUnavailable(
                f"A key in {source} is not URL-safe base64 of 32 bytes. "
                "Copy it again in full, or make a new one with `snapguard keys new`."
            )
        self.text = text.strip().rstrip("=") + "="
        secret = base64.urlsafe_b64decode(self.text)
        self.id = subkey(secret, b"key id")[:6].hex()
        self._cipher = AESGCM(subkey(secret, b"wrap"))

    def wrap(self, run_id: str, data_key: bytes, format: int = 1) -> Header:
        return Header(format, self.id, encrypt(self._cipher, data_key, _binding(run_id, format)))

    def unwrap(self, run_id: str, header: Header) -> bytes:
        return decrypt(self._cipher, header.wrapped_key, _binding(run_id, header.format))


def _binding(run_id: str, format: int) -> bytes:
    return bytes([max(format, 0)]) + id_bytes(run_id)


class Keyring(NamedTuple):
    """The master keys at hand, and where they came from."""

    keys: list[MasterKey]  # the first one wraps
    source: str
    managed_file: Path | None = None  # set if snapguard made the file and may change it

    def unwrap(self, run_id: str, header: Header) -> bytes:
        """The run's data key."""
        formats.check(run_id, header.format)
        for key in self.keys:
            try:
                data_key = key.unwrap(run_id, header)
            except Unsealable:
                if key.id != header.key_id:
                    continue
            else:
                if header.key_id == key.id:
                    return data_key
            raise CorruptStore(
                f"Run {run_id!r} is damaged: its header was altered or belongs to another run. "
                "Put the run back from a backup."
            )
        have = ", ".join(key.id for key in self.keys)
        raise KeyUnavailable(
            f"Run {run_id!r} needs the master key with id {header.key_id[:32]!r}, and "
            f"{self.source} has only {have}. {_HOW_TO_SUPPLY}"
        )


def load_keyring(given: Sequence[str] | None, *, embedded: bool, create: bool = False) -> Keyring:
    """Read afresh each time, so that a long-lived process follows a rotation."""
    if given is not None:
        return _keyring(given, "keys=")
    if (text := os.environ.get("SNAPGUARD_KEY")) is not None and (
        text.strip() or not os.environ.get("SNAPGUARD_KEY_FILE")
    ):
        return _keyring(_split(text), "SNAPGUARD_KEY")
    if name := os.environ.get("SNAPGUARD_KEY_FILE"):
        return _keyring(_read(Path(name).expanduser()), name)
    if not embedded:
        raise KeyUnavailable(
            "A Postgres store needs a master key that all its workers share. "
            f"Make one with `snapguard keys new`. {_HOW_TO_SUPPLY}"
        )
    path = default_key_file()
    if create and not os.path.lexists(path):
        _create(path)
    return _keyring(_read(path), str(path), path)


def default_key_file() -> Path:
    import platformdirs

    return platformdirs.user_config_path("snapguard") / "keys"


def _keyring(texts: Iterable[str], source: str, managed_file: Path | None = None) -> Keyring:
    keys = [MasterKey(text, source) for text in texts]
    if not keys:
        raise KeyUnavailable(f"There is no key in {source}. {_HOW_TO_SUPPLY}")
    return Keyring(keys, source, managed_file)


def _split(text: str) -> list[str]:
    return re.sub(r"#.*", "", text).replace(",", " ").split()


def _read(path: Path) -> list[str]:
    try:
        with open(path, "rb") as file:
            return _split(decode_text(file.read(_LARGEST_KEY_FILE)))
    except (OSError, UnicodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not text"
        # A key pasted where its file's name belongs must not be echoed.
        name = "that was named" if re.fullmatch(r"[\w-]{43}=.*", path.name) else path
        raise KeyUnavailable(
            f"The key file {name} cannot be read: {cause}. Put it back from a backup. "
            f"{_HOW_TO_SUPPLY}"
        ) from None


def _create(path: Path) -> None:
    try:
        files.make_folder(path.parent)
        with locks.locked(path.parent, 10):
            if not path.exists():
                files.replace_file(path, f"{new_key()}\n".encode())
                log.warning("Made a master key in %s. Back it up: no run opens without it.", path)
    except OSError as error:
        raise KeyUnavailable(
            f"The key file {path} cannot be made: {error.strerror}. "
            f"Make a key with `snapguard keys new`. {_HOW_TO_SUPPLY}"
        ) from error
