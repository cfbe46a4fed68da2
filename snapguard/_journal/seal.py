"""Sealing records: compressed, encrypted, and bound to their place in their run."""

import os
import struct
import threading

import zstandard
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.hmac import HMAC
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from snapguard._stores.protocol import Row, Tip, id_bytes

START = Tip(0, bytes(16))
LARGEST_RECORD = 1 << 30
_NONCE, _TAG, _DIGEST = 12, 16, 16
_RAW, _ZSTD = b"\0", b"\1"
_WORTH_COMPRESSING = 384
_PLACE = struct.Struct(">cBQ")


class _Zstd(threading.local):
    """Its contexts are not thread-safe."""

    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(level=1).compress
        self.decompress = zstandard.ZstdDecompressor().decompress


_zstd = _Zstd()


class Unsealable(Exception):
    """The bytes are not what was sealed in this place."""


def subkey(key: bytes, purpose: bytes) -> bytes:
    return HKDF(SHA256(), 32, None, b"snapguard 1 " + purpose).derive(key)


def encrypt(cipher: AESGCM, content: bytes, bound_to: bytes) -> bytes:
    # Random, because a place is sealed again when an append loses a race.
    nonce = os.urandom(_NONCE)
    return nonce + cipher.encrypt(nonce, content, bound_to)


def decrypt(cipher: AESGCM, sealed: bytes, bound_to: bytes) -> bytes:
    try:
        return cipher.decrypt(sealed[:_NONCE], sealed[_NONCE:], bound_to)
    except (InvalidTag, ValueError, TypeError):
        raise Unsealable("it fails authentication") from None


class Sealer:
    """Seals and opens one run's records, and makes its keyed hashes.

    `identity_key` is given only for a fixture, which matches calls as its original did.
    """

    def __init__(self, run_id: str, data_key: bytes, identity_key: bytes | None = None) -> None:
        self.identity_key = identity_key or subkey(data_key, b"identity")
        self.run_id = run_id
        self._run = id_bytes(run_id)
        self.formats = [(0, 1)]  # each with the seq after which it holds, the latest first
        self._cipher = AESGCM(subkey(data_key, b"seal"))
        self._content = HMAC(subkey(data_key, b"content"), SHA256())
        self._identity = HMAC(self.identity_key, SHA256())

    def digest(self, content: bytes) -> bytes:
        """The keyed hash by which a blob is known."""
        return _keyed_hash(self._content, content)

    def identify(self, call: bytes) -> bytes:
        return _keyed_hash(self._identity, call)

    def use_format(self, format: int, *, after: int) -> None:
        self.formats = sorted({*self.formats, (after, format)}, reverse=True)

    def _place(self, part: bytes, seq: int, tag: bytes) -> bytes:
        after, format = self.formats[0]
        if seq <= after:
            format = next((format for after, format in self.formats if seq > after), 1)
        return _PLACE.pack(part, format, seq) + tag + self._run

    def seal(self, after: Tip, head: bytes, payload: bytes) -> Row:
        """A head is bound to its predecessor's tag, and a payload to its own head's."""
        seq = after.seq + 1
        sealed = encrypt(self._cipher, _compress(head), self._place(b"h", seq, after.tag))
        tag = sealed[-_TAG:]
        if payload:
            payload = encrypt(self._cipher, _compress(payload), self._place(b"b", seq, tag))
        return Row(seq, tag, sealed[:-_TAG], payload)

    def open_head(self, seq: int, previous_tag: bytes, tag: bytes, head: bytes) -> bytes:
        if type(head) is not bytes or type(tag) is not bytes or len(tag) != _TAG:
            raise Unsealable("it is malformed")
        return _expand(decrypt(self._cipher, head + tag, self._place(b"h", seq, previous_tag)))

    def open_payload(self, seq: int, tag: bytes, payload: bytes) -> bytes:
        return _expand(decrypt(self._cipher, payload, self._place(b"b", seq, tag)))

    def seal_page(self, number: int, content: bytes) -> bytes:
        """A page of the index. Its last bytes are its tag."""
        return encrypt(self._cipher, _compress(content), _PLACE.pack(b"i", 0, number) + self._run)

    def open_page(self, number: int, page: bytes) -> bytes:
        return _expand(decrypt(self._cipher, page, _PLACE.pack(b"i", 0, number) + self._run))


def _keyed_hash(keyed: HMAC, content: bytes) -> bytes:
    running = keyed.copy()
    running.update(content)
    return running.finalize()[:_DIGEST]


def _compress(content: bytes) -> bytes:
    if len(content) >= _WORTH_COMPRESSING:
        smaller = _zstd.compress(content)
        if len(smaller) < len(content):
            return _ZSTD + smaller
    return _RAW + content


def _expand(content: bytes) -> bytes:
    kind, content = content[:1], content[1:]
    if kind == _RAW:
        return content
    try:
        if kind == _ZSTD and 0 < zstandard.frame_content_size(content) <= LARGEST_RECORD:
            return _zstd.decompress(content)
    except zstandard.ZstdError:
        pass
    raise Unsealable("it cannot be decompressed")
