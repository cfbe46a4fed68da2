"""The fields of an argument that its caller did not give.

A deploy adds an optional field, or a model fills in an id by itself, and the call is still the
same call. So a call is also spelled without such fields.
"""

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from snapguard._values import classes
from snapguard._values import tree as t
from snapguard._values.canonical import canonical
from snapguard._values.encode import Encoder, Unstorable

Shapes = Mapping[str, frozenset[str]]  # the fields that each class had, by its name
_MADE = b"made by a factory"
_EMPTY = {canonical([]), canonical({}), canonical([t.TAGS[t.SET]])}


class Thinner:
    """Takes optional fields out of trees, and notes which. With `shapes`, only the newer ones."""

    def __init__(self, known: Mapping[tuple[str, str], type], shapes: Shapes | None = None) -> None:
        self.defaults: dict[str, bytes] = {}  # by "Class.field"
        self.filled: dict[str, list[t.Tree]] = {}  # what factories made
        self.unsure: set[str] = set()  # may have been given, or made by a factory
        self._known = known
        self._shapes = shapes

    def thin(self, tree: t.Tree) -> t.Tree:
        if type(tree) is dict:
            return {key: self.thin(value) for key, value in tree.items()}
        if type(tree) is not list:
            return tree
        if t.tag_of(tree) != t.OBJECT or type(tree[3]) is not dict:
            return [self.thin(item) for item in tree]
        fields = {name: self.thin(value) for name, value in tree[3].items()}
        had = None if self._shapes is None else self._shapes.get(tree[2], fields)
        for name, default in defaults_of(self._known.get((tree[1], tree[2]))).items():
            if name not in (had or ()) and self._was_not_given(tree, name, default, fields[name]):
                del fields[name]
        return [*tree[:3], fields, tree[4]]

    def _was_not_given(self, tree: t.Tree, name: str, default: bytes, thinned: t.Tree) -> bool:
        label, value = f"{tree[2]}.{name}", tree[3][name]
        if default is not _MADE:
            if is_default := canonical(value) == default:
                self.defaults[label] = default
            return is_default
        # A container or a model may have been filled in since its factory made it.
        tag = t.tag_of(value)
        if tag == t.OBJECT:
            return not thinned[3]
        if type(value) in (list, dict) and tag <= t.COUNTER:
            return canonical(value) in _EMPTY
        if not classes.is_pydantic(self._known[tree[1], tree[2]]):
            self.unsure.add(label)
        elif name not in tree[4]["set"]:
            self.filled.setdefault(label, []).append(value)
            return True
        return False


@functools.lru_cache(1024)
def defaults_of(cls: type | None) -> dict[str, bytes]:
    """Each optional field's default in canonical form. No factory is called."""
    found = {}
    for name, default, factory in _declared(cls):
        try:
            found[name] = _MADE if factory else canonical(Encoder(50, lenient=True).encode(default))
        except Unstorable:
            continue
    return found


def _declared(cls: Any) -> Iterator[tuple[str, Any, bool]]:
    """The name and default of each optional field, and whether a factory makes it instead."""
    if cls is None or classes.field_names(cls) is None:
        return
    if issubclass(cls, tuple):
        yield from ((k, v, False) for k, v in getattr(cls, "_field_defaults", {}).items())
    elif issubclass(cls, msgspec.Struct):
        pairs = zip(
            reversed(cls.__struct_fields__), reversed(cls.__struct_defaults__), strict=False
        )
        yield from ((k, v, _is_factory(v)) for k, v in pairs if v is not msgspec.NODEFAULT)
    elif classes.is_pydantic(cls):
        optional = ((k, v) for k, v in cls.model_fields.items() if not v.is_required())
        yield from ((k, v.default, v.default_factory is not None) for k, v in optional)
    elif dataclasses.is_dataclass(cls):
        for field in dataclasses.fields(cls):
            is_made = field.default_factory is not dataclasses.MISSING
            if is_made or field.default is not dataclasses.MISSING:
                yield field.name, field.default, is_made
    else:
        optional = (
            (v.name, v.default) for v in cls.__attrs_attrs__ if repr(v.default) != "NOTHING"
        )
        yield from ((k, v, _is_factory(v)) for k, v in optional)


def _is_factory(default: object) -> bool:
    return type(default).__name__ == "Factory"


def shapes_in(tree: t.Tree) -> Iterator[tuple[str, frozenset[str]]]:
    """The class and the fields of each object in a stored value."""
    if t.tag_of(tree) == t.OBJECT and type(tree[3]) is dict:
        yield tree[2], frozenset(tree[3])
    for part in tree.values() if type(tree) is dict else tree if type(tree) is list else ():
        yield from shapes_in(part)
