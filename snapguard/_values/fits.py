"""Whether a value is what its annotation says.

msgspec's own check refuses values that the codec keeps, such as huge integers and frozen dates.
"""

import types
import typing
from collections.abc import Collection, Mapping
from typing import Any

from snapguard._values import libraries
from snapguard._values.decode import Foreign
from snapguard._values.scalars import real_class

_ANY_DICT = dict[Any, Any]  # cursors, which change on every call
_ALIKE: dict[type, tuple[type, ...]] = {
    float: (float, int),
    list: (list, tuple),
    tuple: (tuple, list),
}


def fits(value: Any, annotation: Any) -> bool:
    """Annotations that say nothing checkable accept anything."""
    if annotation is Any or type(value) is annotation or type(value) is Foreign:
        return True
    if annotation is None:
        return value is None
    if annotation == _ANY_DICT:
        return isinstance(value, dict)
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Union or origin is types.UnionType:
        return any(fits(value, part) for part in parts)
    if origin is typing.Literal:
        try:
            return value in parts
        except (TypeError, ValueError):  # an array compares item by item
            return False
    if origin is typing.Annotated:
        return fits(value, parts[0])
    cls = dict if typing.is_typeddict(annotation) else origin or annotation
    if not isinstance(cls, type) or getattr(cls, "_is_protocol", False):
        return True
    if not isinstance(value, _ALIKE.get(cls) or real_class(cls)):
        return (plain := libraries.plain(value)) is not value and fits(plain, annotation)
    # The parameters of an array or a registered class need not be the types of its items.
    is_container = cls.__module__.partition(".")[0] in ("builtins", "collections")
    return not (parts and is_container) or _contents_fit(value, cls, parts)


def _contents_fit(value: Any, cls: type, parts: tuple[Any, ...]) -> bool:
    if isinstance(value, Mapping) and len(parts) == 2:
        return all(fits(key, parts[0]) and fits(item, parts[1]) for key, item in value.items())
    if cls is tuple and parts[-1] is not Ellipsis:
        return len(value) == len(parts) and all(map(fits, value, parts))
    return not isinstance(value, Collection) or all(fits(item, parts[0]) for item in value)
