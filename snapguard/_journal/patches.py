"""Storing a large field of memory as what changed since an earlier version of it.

A field's versions count from the last that was stored whole. Version n is a patch on the one
that is one less in n's lowest octal digit that is not zero: 9 on 8, 15 on 14, and 16 on 8. So a
change is stored once for each digit, and loading any version takes at most seven patches a digit.
"""

import threading
from collections.abc import Callable

import zstandard
from msgspec import Struct

from snapguard._journal.seal import LARGEST_RECORD, Unsealable
from snapguard._os.recent import Recent

WORTH_PATCHING = 1024  # bytes
_RADIX, _MOST_VERSIONS = 8, 8**6
_LEVEL = 3  # the first at which zstd finds a match all over a megabyte
_LEAST_GAIN = 4  # times smaller than the content, which zstd would otherwise halve by itself


class Patch(Struct, array_like=True):
    """A blob as a zstd frame whose dictionary is an earlier blob."""

    digest: bytes  # of the content that it gives
    base: bytes
    version: int
    frame: bytes


# Gives a blob as its record has it.
Loader = Callable[[bytes], bytes | Patch]


class _Version(Struct, frozen=True):
    number: int
    base: bytes | None
    content: bytes


def _dictionary(base: bytes) -> zstandard.ZstdCompressionDict:
    return zstandard.ZstdCompressionDict(base, dict_type=zstandard.DICT_TYPE_RAWCONTENT)


def _applied(patch: Patch, base: bytes) -> bytes:
    try:
        if 0 < zstandard.frame_content_size(patch.frame) <= LARGEST_RECORD:
            return zstandard.ZstdDecompressor(dict_data=_dictionary(base)).decompress(patch.frame)
    except zstandard.ZstdError:
        pass
    raise Unsealable("a patch in it cannot be applied")


class Versions:
    """Loads and patches one run's blobs, and keeps the latest at hand. Threads may share it."""

    def __init__(self, digest: Callable[[bytes], bytes]) -> None:
        self._digest = digest
        self._recent: Recent[bytes, _Version] = Recent(16)
        self._lock = threading.RLock()

    def content(self, digest: bytes, read: Loader) -> bytes:
        """Raises `Unsealable` if a patch does not give what its hash says."""
        return self._load(digest, read).content

    def _load(self, digest: bytes, read: Loader) -> _Version:
        patches: list[Patch] = []
        while (found := self._recent.get(digest)) is None:
            if isinstance(stored := read(digest), bytes):
                found = _Version(0, None, stored)
                break
            if patches and not 0 < stored.version < patches[-1].version:
                raise Unsealable("its patches are out of order")
            patches.append(stored)
            digest = stored.base
        for patch in reversed(patches):
            found = _Version(patch.version, patch.base, _applied(patch, found.content))
            if self._digest(found.content) != patch.digest:
                raise Unsealable("a patch in it does not match its hash")
            self._keep(patch.digest, found)
        return found

    def _keep(self, digest: bytes, version: _Version) -> None:
        with self._lock:
            self._recent[digest] = version

    def patch(self, digest: bytes, content: bytes, previous: bytes, read: Loader) -> bytes | Patch:
        """The smaller way to store a field whose last version has the hash `previous`."""
        base = self._load(previous, read)
        number, stride = base.number + 1, 1
        while number % (stride * _RADIX) == 0:
            stride *= _RADIX
        while base.base is not None and base.number > number - stride:
            previous, base = base.base, self._load(base.base, read)
        packer = zstandard.ZstdCompressor(_LEVEL, _dictionary(base.content))
        patch = Patch(digest, previous, number, packer.compress(content))
        is_small = len(patch.frame) * _LEAST_GAIN <= len(content) and number < _MOST_VERSIONS
        # Nothing else would notice a patch that does not apply until the memory is needed.
        return patch if is_small and _applied(patch, base.content) == content else content
