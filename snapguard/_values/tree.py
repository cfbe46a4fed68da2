"""The stored form of a value.

A tree is what MessagePack holds exactly: None, booleans, 64-bit integers, floats, text, bytes,
lists, and dicts with text keys. Any other value is a list that starts with a tag. A tag is a
MessagePack extension, which no user value can be, so data is never mistaken for one.
"""

from typing import Any

import msgspec
from msgspec.msgpack import Ext

Tree = Any

# These numbers are part of the stored format.
TUPLE, SET, FROZENSET, DEQUE = 1, 2, 3, 4  # items; a deque's maxlen comes first
PAIRS, ORDERED, COUNTER = 5, 6, 7  # [key, value] items
BIG_INT, ODD_TEXT, BYTEARRAY, COMPLEX, DECIMAL, UUID, PATH = 8, 9, 10, 11, 12, 13, 14
DATE, TIME, DATETIME, TIMEDELTA = 15, 16, 17, 18
ENUM = 19  # module, class, value; then true if the member equals its value
OBJECT = 20  # module, class, declared fields, other state
URL = 21  # module, class, text
OPAQUE = 22  # the name of a type that has no stable value
LIBRARY = 23  # kind, content, form, notes: see `Parts`
ALIKE = 24  # the same, for a value that counts as its content
REGISTERED = 25  # module or None, name, what its `dump` gave
BUFFER = 26  # packed numbers; or only their start, and then the SHA-256 of them all
DOCUMENT = 27  # bytes or text that may be JSON

TAGS = {code: Ext(code, b"") for code in range(1, 28)}

pack = msgspec.msgpack.Encoder().encode
unpack = msgspec.msgpack.Decoder().decode


def tag_of(tree: Tree) -> int:
    """The tag's number, or 0 for a plain value."""
    return tree[0].code if type(tree) is list and tree and type(tree[0]) is Ext else 0
