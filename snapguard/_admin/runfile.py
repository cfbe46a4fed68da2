"""One run as one file, still encrypted. docs/files.md has the format.

The sealed manifest comes first and states the file's size and last record, so a file that was cut
short or added to is refused before any record is read.
"""

import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from snapguard._admin import output
from snapguard._admin.audit import Audit, Damage, verified
from snapguard._admin.survey import Progress, reported
from snapguard._journal.journal import Journal
from snapguard._journal.journal_store import check_run_id
from snapguard._journal.keys import Keyring
from snapguard._journal.seal import LARGEST_RECORD, Sealer, Unsealable, decrypt, encrypt, subkey
from snapguard._model.errors import CorruptStore, NewerFormat, UsageError
from snapguard._stores.protocol import Header, Row, Tip, id_bytes, id_text

MAGIC = b"snapguard run\n"
VERSION = 1
_SIZES = struct.Struct(">BBHBB")  # both versions; lengths of run id, key id and wrapped key
_MANIFEST = struct.Struct(">QQ16s?d")
_SEALED_MANIFEST = _MANIFEST.size + 28  # with its nonce and tag
_FRAME = struct.Struct(">II16s")  # lengths of head and body, and the tag


class Manifest(NamedTuple):
    size: int
    records: int
    last_tag: bytes
    was_live: bool
    pruned_at: float  # the time on the tombstone if this is an archive, else 0


def _cipher(data_key: bytes) -> AESGCM:
    return AESGCM(subkey(data_key, b"export"))


def write(
    journal: Journal,
    keyring: Keyring,
    path: Path,
    *,
    was_live: bool = False,
    pruned_at: float = 0.0,
    progress: Progress | None = None,
) -> None:
    """Write the records that `journal` has read so far. A damaged run is refused."""
    header, end = journal.log.header(), journal.tip
    cipher = _cipher(keyring.unwrap(journal.run_id, header))
    parts = (id_bytes(journal.run_id), header.key_id.encode(), header.wrapped_key)
    preamble = MAGIC + _SIZES.pack(VERSION, header.format, *map(len, parts)) + b"".join(parts)
    # Another export of this run differs only in its format, and after its id.
    lengths = slice(len(MAGIC) + 2, len(MAGIC) + _SIZES.size + len(parts[0]))

    def is_same_run(opening: bytes) -> bool:
        return opening.startswith(MAGIC) and opening[lengths] == preamble[lengths]

    with output.writing(path, is_same_run) as file:
        file.write(preamble + bytes(_SEALED_MANIFEST))
        for row, *_ in reported(verified(journal), end.seq, progress):
            file.writelines((_FRAME.pack(len(row.head), len(row.payload), row.tag), *row[2:]))
        manifest = _MANIFEST.pack(file.tell(), *end, was_live, pruned_at)
        file.seek(len(preamble))
        file.write(encrypt(cipher, manifest, preamble))


class Reader:
    """Reads an export. Making one authenticates everything but the records."""

    def __init__(self, file: BinaryIO, path: Path, keyring: Keyring) -> None:
        self._file, self._path = file, path
        self._size = os.fstat(file.fileno()).st_size
        preamble, self.run_id, header = self._preamble()
        self.format = header.format
        try:
            self.data_key = keyring.unwrap(self.run_id, header)
            manifest = decrypt(_cipher(self.data_key), self._take(_SEALED_MANIFEST), preamble)
        except (Unsealable, CorruptStore):
            raise self._refusal("its opening was altered or cut short") from None
        self.manifest = Manifest(*_MANIFEST.unpack(manifest))
        if self._size != self.manifest.size:
            what = "cut short" if self._size < self.manifest.size else "added to"
            raise self._refusal(
                f"it was {what}, being {self._size:,} bytes instead of {self.manifest.size:,}"
            )
        self.sealer = Sealer(self.run_id, self.data_key)
        self.end = Tip(self.manifest.records, self.manifest.last_tag)
        self._first_row = file.tell()

    def _refusal(self, cause: str) -> CorruptStore:
        return CorruptStore(
            f"The export {self._path} is damaged: {cause}. Copy it again, or export the run again."
        )

    def _take(self, count: int) -> bytes:
        if count > self._size - self._file.tell() or len(content := self._file.read(count)) < count:
            raise self._refusal("it was cut short or altered")
        return content

    def _preamble(self) -> tuple[bytes, str, Header]:
        if (magic := self._file.read(len(MAGIC))) != MAGIC:
            note = " A fixture is for `snapguard replay`." if magic.startswith(b"{") else ""
            raise UsageError(f"{self._path} is not a file that `snapguard export` wrote.{note}")
        sizes = self._take(_SIZES.size)
        version, journal_format, *lengths = _SIZES.unpack(sizes)
        if version > VERSION:
            raise NewerFormat(
                f"The export {self._path} has version {version}, and this release reads version "
                f"{VERSION}. Upgrade snapguard."
            )
        run, key_id, wrapped_key = map(self._take, lengths)
        try:
            run_id = check_run_id(id_text(run))
            header = Header(journal_format, key_id.decode("ascii"), wrapped_key)
        except ValueError:
            raise self._refusal("its opening was altered") from None
        return MAGIC + sizes + run + key_id + wrapped_key, run_id, header

    def rows(self, audit: Audit) -> Iterator[Row]:
        """Each row once it is verified. The end is verified after the last."""
        self._file.seek(self._first_row)
        try:
            for seq in range(1, self.end.seq + 1):
                head_size, payload_size, tag = _FRAME.unpack(self._take(_FRAME.size))
                if head_size + payload_size > min(LARGEST_RECORD, self._size - self._file.tell()):
                    raise Damage(seq, "it is larger than a record of this file can be")
                row = Row(seq, tag, self._take(head_size), self._take(payload_size))
                yield audit.feed(row).row
            audit.finish(self.end)
        except Damage as damage:
            raise self._refusal(f"at record {damage.seq}, {damage}") from None

    def verify(self, progress: Progress | None = None) -> Audit:
        audit = Audit(self.sealer)
        for _ in reported(self.rows(audit), self.end.seq, progress):
            pass
        return audit
