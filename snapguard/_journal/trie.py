"""A map in pages that never change, where each page names the ones below it.

A key's path is given by its checksum, four bits a level. It can lie in any page on that path, and
the highest one counts. New entries go to the top page, and a page that is too full hands its
largest groups down. So a change rewrites few pages for each key, and a look-up reads one path.
Reaching the end of that path proves that the key is absent.
"""

from collections.abc import Callable
from typing import Any
from zlib import crc32

import msgspec

MOST_ENTRIES = 384
_FAN, _DEEPEST = 16, 8
_TURNS = bytes.maketrans(b"0123456789abcdef", bytes(range(_FAN)))


class Node(msgspec.Struct, array_like=True, frozen=True, gc=False):
    below: list[bytes]  # the name of each page, or nothing
    entries: bytes  # a map, which is decoded only if it has the bytes of the key


EMPTY = Node([b""] * _FAN, msgspec.msgpack.encode({}))
decode_node = msgspec.msgpack.Decoder(Node).decode
decode_entries = msgspec.msgpack.Decoder(dict[bytes, Any]).decode
_encode = msgspec.msgpack.Encoder().encode


def path(key: bytes) -> bytes:
    """Where to turn at each level, and then nowhere.

    It leaves out the table's name, so that what several tables say about one digest lies together.
    """
    return (b"%08x0" % crc32(key[1:])).translate(_TURNS)


def with_entries(
    name: bytes,
    new: dict[bytes, Any],
    take: Callable[[bytes], Node],
    put: Callable[[Node], bytes],
    depth: int = 0,
) -> bytes:
    """The name of the page that replaces this one. `take` reads a page that is being replaced."""
    node = take(name) if name else EMPTY
    below, entries = list(node.below), decode_entries(node.entries) | new
    if len(entries) > MOST_ENTRIES and depth < _DEEPEST:
        groups: list[dict[bytes, Any]] = [{} for _ in below]
        left = len(entries)
        for key, value in entries.items():
            groups[path(key)[depth]][key] = value
        entries = {}
        for place, group in sorted(enumerate(groups), key=lambda pair: -len(pair[1])):
            if left > MOST_ENTRIES:
                below[place] = with_entries(below[place], group, take, put, depth + 1)
                left -= len(group)
            else:
                entries |= group
    return put(Node(below, _encode(entries)))


def everything(name: bytes, read: Callable[[bytes], Node]) -> dict[bytes, Any]:
    if not name:
        return {}
    node, found = read(name), dict[bytes, Any]()
    for lower in node.below:
        found |= everything(lower, read)
    return found | decode_entries(node.entries)
