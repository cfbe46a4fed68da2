"""The fields of an argument that its caller did not give.

A deploy adds an optional field, or a model fills in an id by itself, and the call is still the
same call. So a call is also spelled without such fields.
"""

import functools
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import msgspec

from snapguard._values import classes
from snapguard._values import tree as t
from snapguard._values.canonical import canonical
from snapguard._values.encode import Encoder, Unstorable
from snapguard._values.identify import Identifier

Shapes = Mapping[str, frozenset[str]]  # the fields that each class had, by its name
_MADE = b"made by a factory"
_EMPTY = {
    kind: canonical(Encoder(2).encode(kind())) for kind in (list, tuple, dict, set, frozenset)
}
_SCALAR_TAGS = set(range(t.BIG_INT, t.LIBRARY)) - {t.OBJECT}
_NO_DEFAULT = ("_MISSING_TYPE", "NoDefaultType", "PydanticUndefinedType", "_Nothing")


class Thinner:
    """Takes optional fields out of trees, and notes which. With `shapes`, only the newer ones."""

    def __init__(self, known: Mapping[tuple[str, str], type], shapes: Shapes | None = None) -> None:
        self.defaults: dict[str, bytes] = {}  # by "Class.field"
        self.filled: dict[str, list[t.Tree]] = {}  # what factories made
        self.given: set[str] = set()  # a model's fields that were set to their defaults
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
        label, value, tag = f"{tree[2]}.{name}", tree[3][name], t.tag_of(tree[3][name])
        is_model = classes.is_pydantic(self._known[tree[1], tree[2]])
        is_given = is_model and name in tree[4]["set"]
        is_unset = is_model and not is_given
        # A container or a model may have been filled in since it was made.
        is_scalar = type(value) not in (list, dict) or tag in _SCALAR_TAGS
        if default is not _MADE:
            # A model may have converted its default.
            if canonical(value) != default and not (is_unset and is_scalar):
                return False
            self.defaults[label] = canonical(value)
            self.given |= {label} if is_given else set()
            return True
        if is_scalar and is_unset:
            self.filled.setdefault(label, []).append(value)
            return True
        is_empty = not thinned[3] if tag == t.OBJECT else canonical(value) in _EMPTY.values()
        if not is_empty and not is_given:
            self.unsure.add(label)
        return is_empty


@functools.lru_cache(1024)
def defaults_of(cls: type | None) -> dict[str, bytes]:
    """Each optional field's default in canonical form. No factory is called."""
    found = {}
    for name, default, factory in _declared(cls):
        if type(default).__name__ == "FieldInfo":  # in a pydantic dataclass
            default, factory = default.default, default.default_factory
        elif type(default).__name__ == "Factory":  # msgspec's, or attrs'
            factory = default.factory
        if callable(factory):
            found[name] = next((empty for kind, empty in _EMPTY.items() if kind is factory), _MADE)
        elif type(default).__name__ not in _NO_DEFAULT:
            with suppress(Unstorable):
                found[name] = canonical(Identifier(50).encode(default))
    return found


def _declared(cls: Any) -> Iterable[tuple[str, Any, Any]]:
    """The name, default and factory of each field that may have one."""
    if cls is None:
        return ()
    if issubclass(cls, tuple):
        return ((k, v, None) for k, v in getattr(cls, "_field_defaults", {}).items())
    if issubclass(cls, msgspec.Struct):
        names, defaults = reversed(cls.__struct_fields__), reversed(cls.__struct_defaults__)
        return ((k, v, None) for k, v in zip(names, defaults, strict=False))
    if classes.is_pydantic(cls):
        return ((k, v, None) for k, v in cls.model_fields.items())
    if hasattr(cls, "__dataclass_fields__"):
        import dataclasses  # as the class's own module has

        return ((f.name, f.default, f.default_factory) for f in dataclasses.fields(cls))
    return ((field.name, field.default, None) for field in cls.__attrs_attrs__)


def shapes_in(tree: t.Tree) -> Iterator[tuple[str, frozenset[str]]]:
    """The class and the fields of each object in a stored value."""
    if t.tag_of(tree) == t.OBJECT and type(tree[3]) is dict:
        yield tree[2], frozenset(tree[3])
    for part in tree.values() if type(tree) is dict else tree if type(tree) is list else ():
        yield from shapes_in(part)
