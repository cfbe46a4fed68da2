"""From a value to its tree."""

import collections
import datetime as dt
import enum
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from snapguard._values import classes, libraries, registry, scalars
from snapguard._values import tree as t
from snapguard._values.decode import Foreign, Unrestorable, decode
from snapguard._values.kinds import BASES, FLAT, MAPPINGS, SEQUENCES, advice_for
from snapguard._values.parts import Buffer, Document, Inexact, Parts
from snapguard._values.tree import TAGS, Tree

_MOST_NODES = 20_000_000
DEEPEST = 10_000  # packing recurses in C, where too many levels crash the process
_MOST_FLAT = 1000  # items
_WORTH_SHARING = 256  # items


class Unstorable(Exception):
    """The value cannot be kept exactly. The message completes "it holds ..."."""

    def __init__(self, what: str, advice: str = "") -> None:
        super().__init__(what)
        self.advice = advice  # a sentence, with a space before it


class TooBig(Unstorable):
    """The value is past the size or nesting limit."""


class TooDeep(TooBig):
    """The value is past the nesting limit."""


class Encoder:
    """Walks one value, and stops as soon as it is sure to be past a limit.

    With `lenient`, it notes what it could not keep instead of raising. With `reveal`, a pydantic
    secret counts as what it wraps.
    """

    identifies = False

    def __init__(
        self,
        depth: int,
        size: int = 2**62,
        *,
        items: int = _MOST_NODES,
        lenient: bool = False,
        reveal: bool = False,
    ) -> None:
        self.inexact: str | None = None  # something that would come back as another type
        self.opaque: str | None = None  # something that has no stable value at all
        self.wrapped: list[Tree] = []  # for each pydantic secret, its tree
        self._depth = depth
        # A value that shares its parts can be exponentially larger than it looks.
        self._size = self._bytes_left = size
        self._most_nodes = self._nodes_left = items
        # By id and depth: the value, so that its id stays its own, its tree, and what it cost.
        self._walked: dict[tuple[int, int], tuple[Any, Tree, int, int]] = {}
        self._reveal = reveal
        self._lenient = lenient
        self._has_objects = self._has_foreign = False
        self.classes: dict[tuple[str, str], type] = {}  # of the objects that identify the value
        self.reduced: list[Any] = []  # values that are spelled as their base type

    def encode(self, value: Any) -> Tree:
        try:
            tree = self._walk(value, self._depth)
        except RecursionError:
            raise TooBig("more levels of nesting than Python can walk") from None
        if self._has_objects and not self.inexact:
            self._prove(tree)
        return tree

    def _prove(self, tree: Tree) -> None:
        """Classes can do anything, so trust only what has been seen to come back."""
        try:
            decode(t.unpack(t.pack(tree)), self._stand_in)
        except Unrestorable as error:
            self._lose(f"a value that cannot be rebuilt ({error})")

    def _stand_in(self, tree: Tree, fields: dict[str, Any]) -> Foreign:
        """Only what was already foreign may fail to come back."""
        if not self._has_foreign and t.tag_of(tree) >= t.LIBRARY:
            raise Unrestorable(f"loading the {tree[1 + (t.tag_of(tree) == t.REGISTERED)]} failed")
        return Foreign(tree, fields)

    def _lose(self, what: str, advice: str = "") -> None:
        if not self._lenient:
            raise Unstorable(what, advice)
        self.inexact = self.inexact or what

    def _walk(self, value: Any, depth: int) -> Tree:
        cls = type(value)
        if cls is bytes or (cls is str and (value.isascii() or _is_unicode(value))):
            self._bytes_left -= len(value)
            if self._bytes_left < 0:
                self._spend(0, 0)
            return value
        if cls is int and -(2**63) <= value < 2**64:
            return value
        if value is None or cls is bool or cls is float:
            return value
        if self._walked and (walked := self._walked.get((id(value), depth))):
            self._spend(*walked[2:])
            return walked[1]
        nodes, size = self._nodes_left, self._bytes_left
        if cls is list:
            tree = self._items(value, depth)
        elif cls is dict:
            tree = self._dict(value.copy(), depth)
        elif cls in SEQUENCES:
            tree = [TAGS[SEQUENCES[cls]], *self._items(value, depth)]
        else:
            tree = self._uncommon(value, scalars.real_class(cls), depth)
        nodes -= self._nodes_left
        if (nodes >= _WORTH_SHARING or size - self._bytes_left >= 16 * _WORTH_SHARING) and (
            not self.opaque  # which only a walk would note again
        ):
            self._walked[id(value), depth] = value, tree, nodes, size - self._bytes_left
        return tree

    def _spend(self, nodes: int, size: int) -> None:
        """`size` is never more than the packed form takes, so nothing that fits is refused."""
        self._nodes_left -= nodes
        self._bytes_left -= size
        if self._nodes_left < 0:
            raise TooBig(f"more than {self._most_nodes:,} items")
        if self._bytes_left < 0:
            raise TooBig(f"data past the limit of {self._size:,} bytes")

    def expect(self, items: int, size: int) -> None:
        """Refuse a large value before it is copied."""
        self._spend(items, size)
        self._spend(-items, -size)

    def _descend(self, count: int, depth: int) -> int:
        if depth <= 0:
            raise TooDeep(f"more than {self._depth} levels of nesting, or a reference to itself")
        self._spend(count, count)
        return depth - 1

    def _measured(self, tree: Tree) -> Tree:
        self._spend(0, len(t.pack(tree)))
        return tree

    def _items(self, items: Iterable[Any], depth: int) -> list[Tree]:
        items = list(items)
        walk, depth = self._walk, self._descend(len(items), depth)
        return [walk(item, depth) for item in items]

    def _dict(self, copy: dict[Any, Any], depth: int) -> Tree:
        for key in copy:
            if type(key) is not str or not (key.isascii() or _is_unicode(key)):
                return self._pairs(t.PAIRS, copy, depth)
        self._bytes_left -= sum(map(len, copy))
        depth = self._descend(len(copy), depth)
        for key, value in copy.items():
            copy[key] = self._walk(value, depth)
        return copy

    def _pairs(self, tag: int, mapping: Mapping[Any, Any], depth: int) -> Tree:
        keys, values = self._items(mapping.keys(), depth), self._items(mapping.values(), depth)
        return [TAGS[tag], *map(list, zip(keys, values, strict=True))]

    def _uncommon(self, value: Any, cls: type, depth: int) -> Tree:
        if cls is int:
            length = value.bit_length() // 8 + 1
            return self._measured([TAGS[t.BIG_INT], value.to_bytes(length, signed=True)])
        if cls is str:
            return self._measured([TAGS[t.ODD_TEXT], scalars.odd_bytes(value)])
        if cls in scalars.WRITERS:
            return self._scalar(value, cls)
        if cls in MAPPINGS:
            return self._pairs(MAPPINGS[cls], value, depth)
        if cls is collections.deque:
            return [TAGS[t.DEQUE], value.maxlen, *self._items(value, depth)]
        if cls is Foreign:
            self._has_foreign = True
            return self._measured(value.tree)
        if cls is Buffer:
            return self._buffer(value)
        if cls is Document:
            return [TAGS[t.DOCUMENT], self._walk(value.text, depth)]
        if issubclass(cls, enum.Enum):
            member = [TAGS[t.ENUM], *self._name(cls), *self._items([value._value_], depth)]
            return [*member, True] if issubclass(cls, (str, int)) else member
        if classes.is_url(cls):
            return self._measured([TAGS[t.URL], *self._name(cls), str(value)])
        if (names := classes.field_names(cls)) is not None:
            return self._object(value, names, depth)
        return self._other(value, cls, depth)

    def _scalar(self, value: Any, cls: type) -> Tree:
        tag, parts = scalars.WRITERS[cls]
        try:
            return self._measured([TAGS[tag], *parts(value)])
        except TypeError as error:
            self._lose(str(error))
            fixed = value.utcoffset()
            zone = None if fixed is None else dt.timezone(fixed)
            return [TAGS[tag], *parts(value.replace(tzinfo=zone))]

    def _other(self, value: Any, cls: type, depth: int) -> Tree:
        try:
            if registered := registry.of_class(cls):
                self._has_objects = True
                (data,) = self._items([registered.checked_dump(value)], depth)
                return [TAGS[t.REGISTERED], registered.module, registered.name, data]
            if write := libraries.writer(cls):
                return self._parts(write(value, self), depth)
        except Inexact as error:
            return self._unknown(value, cls, depth, str(error))
        return self._unknown(value, cls, depth)

    def _parts(self, parts: Parts, depth: int) -> Tree:
        self._has_objects |= parts.kind.startswith(("pandas.", "stripe."))
        tag = TAGS[t.ALIKE if parts.is_alike else t.LIBRARY]
        return [tag, *self._items(parts[:4], depth)]

    def _buffer(self, buffer: Buffer) -> Tree:
        self._spend(0, buffer.size)
        return [TAGS[t.BUFFER], b"".join(buffer.chunks)]

    def _name(self, cls: type) -> tuple[str, str]:
        self._has_objects = True
        name = classes.name_of(cls)
        self._bytes_left -= len(name[0]) + len(name[1])
        if classes.loaded(*name) is not cls:
            self._lose(f"a value of type {cls.__qualname__}, a name that now means another class")
        return name

    def _object(self, value: Any, names: tuple[str, ...], depth: int) -> Tree:
        try:
            fields, other = classes.take_apart(value, names)
        except (AttributeError, KeyError, TypeError):
            return self._unknown(value, type(value), depth)
        declared = self._walk(fields, depth)
        rest = self._state(value, other, depth)
        self.classes[name := self._name(type(value))] = type(value)
        return [TAGS[t.OBJECT], *name, declared, rest]

    def _state(self, value: Any, other: classes.State, depth: int) -> Tree:
        # Only declared fields identify an object, so a cached client among the rest is no obstacle.
        opaque, reduced = self.opaque, len(self.reduced)
        rest = self._walk(other, depth + 1)
        self.opaque = opaque
        del self.reduced[reduced:]
        return rest

    def _unknown(self, value: Any, cls: type, depth: int, why: str | None = None) -> Tree:
        what = why or f"a value of type {cls.__qualname__}"
        self._lose(what, "" if why else advice_for(cls))
        if issubclass(cls, (*BASES, Mapping)):
            self.reduced.append(value)
        for base, convert in BASES.items():
            if issubclass(cls, base):
                return self._walk(convert(value), depth)
        if isinstance(value, Mapping) and issubclass(cls, Mapping):
            return self._walk(dict(value), depth)
        if cls is range:
            return self._walk((value.start, value.stop, value.step, "range"), depth)
        if classes.is_secret(cls):
            tree = self._walk(value.get_secret_value(), depth) if self._reveal else None
            self.wrapped.append(tree)
            if self._reveal:
                return tree
        self.opaque = self.opaque or what
        return [TAGS[t.OPAQUE], cls.__qualname__]


def _is_unicode(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def dump(value: Any, depth: int, size: int) -> bytes:
    """The value's exact stored form. Raises `Unstorable`."""
    # Most values are a scalar, or one list or dict of them. Those are checked and packed in C.
    cls, flat, keys, items = type(value), value, [], [value]
    if depth > 0 and cls in (list, dict) and len(value) <= _MOST_FLAT:
        flat = value.copy()  # another thread may change it
        keys, items = (list(flat), list(flat.values())) if cls is dict else ([], flat)
    is_flat = {str}.issuperset(map(type, keys)) and FLAT.issuperset(map(type, items))
    if is_flat and sum(map(sys.getsizeof, keys + items)) <= size:
        try:
            if len(stored := t.pack(flat)) <= size:
                return stored
        except (OverflowError, UnicodeEncodeError):
            pass  # a huge integer or odd text, which needs a tag
    stored = t.pack(Encoder(min(depth, DEEPEST), size).encode(value))
    if len(stored) > size:
        raise TooBig(f"{len(stored):,} bytes, past the limit of {size:,}")
    return stored
