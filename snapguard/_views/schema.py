"""A memory class as a JSON Schema that changes only when the class does.

Memory can hold more than JSON Schema can describe. Such a type is named in `x-python-type`, so
that a change to it still shows.
"""

import inspect
import re
import sys
import types
import typing
from typing import Annotated, Any

import msgspec

from snapguard._journal.snapshots import schema_version
from snapguard._model.memory import Memory
from snapguard._values.classes import is_pydantic
from snapguard._values.show import shown_value

Schema = dict[str, Any]
_EMPTY_FACTORIES = (list, dict, set, frozenset, tuple)


def memory_schema(cls: type[Memory]) -> Schema:
    borrowed: Schema = {}

    def describe_custom(kind: Any) -> Schema:
        if isinstance(kind, type) and is_pydantic(kind):
            schema: Schema = typing.cast(Any, kind).model_json_schema()
            borrowed.update(schema.pop("$defs", {}))
            return schema
        return _named(kind)

    def describable(annotation: Any) -> list[Any]:
        """The alternatives that the annotation allows, in a form that msgspec accepts."""
        try:
            msgspec.json.schema(annotation, schema_hook=describe_custom)
        except Exception:  # msgspec's own refusals, and whatever evaluating a user's types raises
            if typing.get_origin(annotation) in (typing.Union, types.UnionType):
                return [one for part in typing.get_args(annotation) for one in describable(part)]
            return [Annotated[Any, msgspec.Meta(extra_json_schema=_named(annotation))]]
        return [annotation]

    fields = {name: describable(_annotation(cls, name)) for name in cls.__struct_fields__}
    # In one call, so that two classes with one name get different definitions.
    schemas, definitions = msgspec.json.schema_components(
        [one for alternatives in fields.values() for one in alternatives],
        schema_hook=describe_custom,
    )
    described, defaults = iter(schemas), _defaults(cls)
    properties = {}
    for name, alternatives in fields.items():
        found = [next(described) for _ in alternatives]
        schema = found[0] if len(found) == 1 else {"anyOf": found}
        properties[name] = schema | defaults.get(name, {})
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "$defs": _steady(borrowed | definitions),
        "title": cls.__name__,
        "schema_version": schema_version(cls),
        "type": "object",
        "properties": _steady(properties),
        "required": sorted(fields.keys() - defaults.keys()),
        "additionalProperties": False,
    }


def _annotation(cls: type, name: str) -> Any:
    """Evaluated alone, so that a name imported only for type checkers spoils no other field."""
    owner = next(base for base in cls.__mro__ if name in inspect.get_annotations(base))
    written = inspect.get_annotations(owner)[name]
    alone = types.SimpleNamespace(__annotations__={name: written})
    scope = getattr(sys.modules.get(owner.__module__), "__dict__", {})
    try:
        return typing.get_type_hints(alone, dict(vars(owner)), scope, include_extras=True)[name]
    except Exception:
        return Annotated[Any, msgspec.Meta(extra_json_schema=_named(written))]


def _named(annotation: Any) -> Schema:
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    return {"x-python-type": re.sub(r" at 0x[0-9a-f]+", "", text)}


def _defaults(cls: type[Memory]) -> dict[str, Schema]:
    """For each optional field. A factory is not called: it may give a new value every time."""
    found: dict[str, Schema] = {}
    names, defaults = reversed(cls.__struct_fields__), reversed(cls.__struct_defaults__)
    for name, default in zip(names, defaults, strict=False):
        if type(default).__module__ == "msgspec._core" and hasattr(default, "factory"):
            empty = default.factory in _EMPTY_FACTORIES
            found[name] = {"default": shown_value(default.factory())} if empty else {}
        elif default is not msgspec.NODEFAULT:
            found[name] = {"default": shown_value({name: default})[name]}
    return found


def _steady(schema: Any) -> Any:
    """Sorted wherever order means nothing: a set's differs from one process to the next."""
    if isinstance(schema, list):
        return [_steady(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    unordered = ("required", "enum", *(["default"] if schema.get("uniqueItems") is True else []))
    return {
        key: sorted(value, key=repr) if key in unordered and type(value) is list else _steady(value)
        for key, value in schema.items()
    }
