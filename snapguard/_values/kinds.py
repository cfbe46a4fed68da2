"""Which classes the codec keeps, and which count as a plainer one."""

import collections
import enum
from collections.abc import Mapping
from typing import Any

from snapguard._values import classes, libraries, scalars
from snapguard._values import tree as t

SEQUENCES: dict[type, int] = {tuple: t.TUPLE, set: t.SET, frozenset: t.FROZENSET}
MAPPINGS: dict[type, int] = {collections.OrderedDict: t.ORDERED, collections.Counter: t.COUNTER}
BASES: dict[type, Any] = {
    str: str.__str__,
    int: int.__int__,
    float: float.__float__,
    bytes: bytes,
    list: list,
    tuple: tuple,
    set: set,
    frozenset: frozenset,
}
FLAT = {type(None), bool, int, float, str, bytes}


def advice_for(cls: type) -> str:
    """What to do about a class that is not kept, as a sentence with a space before it."""
    if any(hasattr(cls, name) for name in ("read", "__next__", "__anext__")):
        return " Read it, and keep the data instead."
    can_register = not (is_kept(cls) or classes.is_secret(cls))
    return " To keep that type, call snapguard.register_type." if can_register else ""


def is_reducible(cls: type) -> bool:
    """Whether its instances identify a call as a plainer value does."""
    return cls is range or issubclass(cls, (*BASES, Mapping))


def is_kept(cls: type) -> bool:
    """Whether instances of exactly this class are kept without being registered."""
    cls = scalars.real_class(cls)
    return (
        cls in {*FLAT, *BASES, *MAPPINGS, *scalars.WRITERS, dict, collections.deque}
        or issubclass(cls, enum.Enum)
        or classes.is_url(cls)
        or classes.field_names(cls) is not None
        or libraries.writer(cls) is not None
    )
