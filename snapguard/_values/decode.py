"""From a tree back to its value."""

import collections
import enum
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from snapguard._values import classes, libraries, registry, scalars
from snapguard._values import tree as t
from snapguard._values.tree import Tree

# Given a tree whose class is missing or has changed, and its fields, gives a stand-in.
Fallback = Callable[[Tree, dict[str, Any]], Any]

_COLLECTIONS: dict[int, Callable[[list[Any]], Any]] = {
    t.TUPLE: tuple,
    t.SET: set,
    t.FROZENSET: frozenset,
    t.DEQUE: lambda items: collections.deque(items[1:], items[0]),
    t.PAIRS: dict,
    t.ORDERED: collections.OrderedDict,
    t.COUNTER: lambda pairs: collections.Counter(dict(pairs)),
}


class Unrestorable(Exception):
    """The stored value cannot be rebuilt as it was. The message says why."""


class Foreign(dict[str, Any]):
    """The fields of an object whose class is not loaded. It is stored again unchanged."""

    def __init__(self, tree: Tree, fields: dict[str, Any]) -> None:
        super().__init__(fields)
        self.tree = tree

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(t.pack(self.tree))

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def as_plain(tree: Tree, fields: dict[str, Any]) -> Any:
    return fields if t.tag_of(tree) == t.OBJECT else fields["value"]


def load(stored: bytes, fallback: Fallback | None = None) -> Any:
    try:
        tree = t.unpack(stored)
    except (ValueError, RecursionError) as error:
        raise Unrestorable("it is not a stored value") from error
    return decode(tree, fallback)


def decode(tree: Tree, fallback: Fallback | None = None) -> Any:
    try:
        return _walk(tree, fallback)
    except Unrestorable:
        raise
    except Exception as error:
        # The text of an error from a user's class could quote the value.
        raise Unrestorable(f"rebuilding it raised {type(error).__name__}") from error


def _walk(tree: Tree, fallback: Fallback | None) -> Any:
    cls = type(tree)
    if cls is dict:
        return {key: _walk(value, fallback) for key, value in tree.items()}
    if cls is not list:
        return tree
    tag = t.tag_of(tree)
    if not tag:
        return [_walk(item, fallback) for item in tree]
    if tag in scalars.READERS:
        return scalars.READERS[tag](*tree[1:])
    if tag in _COLLECTIONS:
        return _COLLECTIONS[tag](_walk(tree[1:], fallback))
    if tag == t.DOCUMENT or (tag == t.BUFFER and len(tree) == 2):
        return _walk(tree[1], fallback)
    if tag not in (t.OBJECT, t.ENUM, t.URL, t.LIBRARY, t.ALIKE, t.REGISTERED):
        raise Unrestorable("it holds a value that was not kept")
    parts, is_of_library = _walk(tree[1:], fallback), tag in (t.LIBRARY, t.ALIKE)
    try:
        if is_of_library:
            return _of_library(*parts)
        return _registered(*parts) if tag == t.REGISTERED else _instance(tag, *parts)
    except Unrestorable:
        if fallback is None:
            raise
        content = parts[1 if is_of_library else 2]
        return fallback(tree, content if tag == t.OBJECT else {"value": content})


def _of_library(kind: str, *parts: Any) -> Any:
    try:
        if read := libraries.reader(kind):
            return read(*parts)
    except ImportError as error:
        raise Unrestorable(f"it holds a {kind}, which needs {error.name or 'a library'}") from error
    except Exception as error:
        raise Unrestorable(f"rebuilding a {kind} raised {type(error).__name__}") from error
    raise Unrestorable(f"it holds a {kind}, which this release of snapguard does not know")


def _registered(module: str | None, name: str, data: Any) -> Any:
    label = f"{module}.{name}" if module else name
    if (registered := registry.named(module, name)) is None:
        raise Unrestorable(
            f"its type {label} is not registered; call snapguard.register_type for it first"
        )
    try:
        return registered.load(data)
    except Exception as error:
        raise Unrestorable(f"the load of its type {label} raised {type(error).__name__}") from error


def _instance(tag: int, module: str, name: str, content: Any, other: Any = None) -> Any:
    cls = classes.loaded(module, name)
    if cls is None:
        raise Unrestorable(f"its class {module}.{name} is not loaded; import it first")
    if tag == t.ENUM and issubclass(cls, enum.Enum):
        with suppress(ValueError):
            if (member := cls(content))._value_ == content:
                return member
    elif tag == t.URL and classes.is_url(cls):
        return cls(content)
    elif tag == t.OBJECT:
        names = classes.field_names(cls)
        if names is not None and set(names) == set(content):
            return classes.put_together(cls, content, other)
    raise Unrestorable(f"its class {module}.{name} has changed since it was stored")
