"""The classes whose instances can be stored, and finding one again without an import."""

import enum
import inspect
import re
import sys
import weakref
from contextlib import suppress
from typing import Any, TypeVar, cast

import msgspec

from snapguard._model import entries, errors, memory, step
from snapguard._values import moved

# Classes defined inside functions cannot be found through their module.
_seen: "weakref.WeakValueDictionary[tuple[str, str], type]" = weakref.WeakValueDictionary()
# Stored under the package's name, though a command may never make the package load its names.
_OWN = {
    name: value
    for home in (entries, errors, memory, step)
    for name, value in vars(home).items()
    if isinstance(value, type) and value.__module__ == home.__name__
}
_BOOKKEEPING = ("__orig_class__", "_attrs_cached_hash")
State = dict[str, Any]


def _inherits(cls: type, module: str, name: str) -> bool:
    return any(base.__name__ == name and base.__module__ == module for base in cls.__mro__)


def is_pydantic(cls: type) -> bool:
    return _inherits(cls, "pydantic.main", "BaseModel")


def is_url(cls: type) -> bool:
    return _inherits(cls, "pydantic.networks", "_BaseUrl")


def is_secret(cls: type) -> bool:
    """pydantic's `SecretStr`, `SecretBytes` and `Secret`, whose base differs between releases."""
    return any(
        base.__module__ in ("pydantic.types", "pydantic.v1.types") and "Secret" in base.__name__
        for base in cls.__mro__
    )


def wraps_secret(value: Any) -> bool:
    """Whether `get_secret_value()` gives what the value stands for, as with pydantic's secrets.

    A client of a vault has such a method too, but must be told which secret to fetch. botocore's
    do not say so in their signature.
    """
    cls = type(value)
    if not hasattr(cls, "get_secret_value") or _inherits(cls, "botocore.client", "BaseClient"):
        return False
    with suppress(ValueError):  # a method written in C may have no signature
        try:
            inspect.signature(value.get_secret_value).bind()
        except TypeError:
            return False
    return True


def field_names(cls: Any) -> tuple[str, ...] | None:
    """The declared fields, or None if instances of `cls` are not stored."""
    if issubclass(cls, enum.Enum):
        return None
    if issubclass(cls, tuple):
        return getattr(cls, "_fields", None)
    if issubclass(cls, msgspec.Struct):
        return tuple(cls.__struct_fields__)
    if is_pydantic(cls):
        return tuple(cls.model_fields)
    if cls.__new__ is not object.__new__ and _has_native_base(cls):
        return None
    if hasattr(cls, "__dataclass_fields__"):
        import dataclasses  # as the class's own module has

        return tuple(field.name for field in dataclasses.fields(cls))
    if hasattr(cls, "__attrs_attrs__"):
        return tuple(field.name for field in cls.__attrs_attrs__)
    return None


def _has_native_base(cls: type) -> bool:
    """Such a base (dict, Exception) holds state that attributes do not show."""
    return any(base.__module__ in ("builtins", "collections") for base in cls.__mro__[:-1])


def name_of(cls: type) -> tuple[str, str]:
    module = "__main__" if cls.__module__ == "__mp_main__" else cls.__module__
    if module.startswith("snapguard._model."):
        module = "snapguard"  # names are stored, and private modules may move
    _seen[module, cls.__qualname__] = cls
    return module, cls.__qualname__


def loaded(module: str, name: str) -> type | None:
    """The class of that name, if the program has already defined it."""
    if module == "snapguard" and name in _OWN:
        return _OWN[name]
    found: Any = sys.modules.get(moved.present_module(module, name))
    for part in name.split("."):
        # Through __dict__, because a module's __getattr__ may import.
        found = getattr(found, "__dict__", {}).get(part)
    if isinstance(found, type):
        return found
    return _seen.get((module, name)) or _search(module, name) or _generic(module, name)


def _generic(module: str, name: str) -> type | None:
    """A model such as `Parsed[~T]`, which OpenAI's client makes only once a reply has come."""
    match = re.fullmatch(r"([\w.]+)\[~(\w+)\]", name)
    origin: Any = match and loaded(module, match[1])
    if not (match and origin and is_pydantic(origin)):
        return None
    try:
        _seen[module, name] = found = origin[TypeVar(match[2])]
    except TypeError:
        return None
    return cast(type, found)


def _search(module: str, name: str) -> type | None:
    pending: list[type] = [object]
    visited, found = set(), None
    while pending:
        children: list[type] = type.__subclasses__(pending.pop())
        for cls in children:
            if id(cls) not in visited:
                visited.add(id(cls))
                pending.append(cls)
                if cls.__qualname__ == name and cls.__module__ == module:
                    found = cls  # the last: a slotted dataclass leaves a first draft behind
    if found:
        _seen[module, name] = found
    return found


def take_apart(value: Any, names: tuple[str, ...]) -> tuple[State, State]:
    """An instance's declared fields, and whatever else it holds."""
    cls = type(value)
    if isinstance(value, (tuple, msgspec.Struct)):
        fields = {name: getattr(value, name) for name in names}
        return fields, dict(getattr(value, "__dict__", ()))
    if is_pydantic(cls):
        state = dict(value.__dict__)
        fields = {name: state.pop(name) for name in names}
        return fields, {
            "dict": state,
            "set": sorted(value.__pydantic_fields_set__),
            "extra": getattr(value, "__pydantic_extra__", None),
            "private": getattr(value, "__pydantic_private__", None),
        }
    held: Any = object.__getstate__(value)
    parts = held if isinstance(held, tuple) else (held,)
    state = {k: v for part in parts for k, v in (part or {}).items() if k not in _BOOKKEEPING}
    fields = {name: state.pop(name) if name in state else getattr(value, name) for name in names}
    return fields, state


def put_together(cls: Any, fields: State, other: State) -> Any:
    """Rebuild an instance without validators or converters, which could change it."""
    value: Any
    if issubclass(cls, tuple):
        value = tuple.__new__(cls, [fields[name] for name in field_names(cls) or ()])
        fields = {}
    elif issubclass(cls, msgspec.Struct):
        value = cls(**fields)
        for name, field in fields.items():
            msgspec.structs.force_setattr(value, name, field)
        if other:
            vars(value).update(other)
        return value
    elif is_pydantic(cls):
        value = object.__new__(cls)
        object.__setattr__(value, "__dict__", fields | other["dict"])
        fields = {"__pydantic_fields_set__": set(other["set"])}
        if not cls.__pydantic_root_model__:
            fields.update(__pydantic_extra__=other["extra"], __pydantic_private__=other["private"])
        other = {}
    else:
        value = object.__new__(cls)
        code = getattr(cls.__hash__, "__code__", None)
        if code is not None and "_attrs_cached_hash" in code.co_names:
            other = other | {"_attrs_cached_hash": None}
    for name, field in (fields | other).items():
        object.__setattr__(value, name, field)
    return value
