"""The classes that a program has taught the codec."""

import re
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from snapguard._model.errors import UsageError
from snapguard._values.parts import Inexact


class Registered(Struct, frozen=True):
    cls: type
    module: str | None  # None if it was given a name
    name: str
    dump: Callable[[Any], Any]
    load: Callable[[Any], Any]

    def checked_dump(self, value: Any) -> Any:
        """The data of a value that has been seen to come back from it. Raises `Inexact`."""
        what, word = f"a value of type {self.cls.__qualname__}", "dump"
        try:
            data = self.dump(value)
            word = "load"
            rebuilt = value if type(data) is self.cls else self.load(_detached(data))
        except Exception as error:  # whose text could quote the value
            raise Inexact(f"{what}, whose {word} raised {type(error).__name__}") from None
        if type(data) is self.cls:
            raise Inexact(f"{what}, whose dump gives another of that type")
        if type(rebuilt) is not self.cls:
            raise Inexact(f"{what}, whose load gives a {type(rebuilt).__qualname__}")
        if _differ(rebuilt, value) and not _holds_nan(data):
            raise Inexact(f"{what}, whose load does not give an equal value")
        return data


def _detached(data: Any) -> Any:
    """`dump` may give the value's own state, and `load` may change what it is given."""
    if type(data) is dict:
        return {key: _detached(item) for key, item in data.items()}
    if type(data) in (list, tuple, set):
        return type(data)(map(_detached, data))
    return data


def _differ(one: Any, other: Any) -> bool:
    """Only a plain no counts: a class may have no equality, or compare item by item."""
    try:
        return one.__eq__(other) is False
    except Exception:
        return False


def _holds_nan(data: Any) -> bool:
    """Such a value is not equal to its copy."""
    return re.search(r"\b(?:nan|NaN|NaT)\b", repr(data)) is not None


_by_class: dict[type, Registered] = {}
_by_name: dict[tuple[str | None, str], Registered] = {}
of_class = _by_class.get


def _home(cls: type) -> tuple[str, str]:
    return "__main__" if cls.__module__ == "__mp_main__" else cls.__module__, cls.__qualname__


def add(
    cls: type, dump: Callable[[Any], Any], load: Callable[[Any], Any], name: str | None
) -> None:
    """A class that is defined again, by a reload or in a notebook, takes over its name."""
    key: tuple[str | None, str] = _home(cls) if name is None else (None, name)
    if (own := _by_class.get(cls)) and (own.module, own.name) != key:
        raise UsageError(
            f"{cls.__qualname__} is already registered under the name {own.name!r}, which "
            "identifies the calls that take one. Register it under one name."
        )
    if (other := _by_name.get(key)) and not _is_same(_home(other.cls), _home(cls)):
        raise UsageError(
            f"The name {name!r} is already registered for {'.'.join(_home(other.cls))}. "
            "Give each class a name of its own."
        )
    _by_class[cls] = _by_name[key] = Registered(cls, *key, dump, load)


def _is_same(one: tuple[str | None, str], other: tuple[str | None, str]) -> bool:
    """A script's classes move to another module when it is imported."""
    return one[1] == other[1] and (one[0] == other[0] or "__main__" in (one[0], other[0]))


def named(module: str | None, name: str) -> Registered | None:
    """What loads a stored value. A class that has moved is found if it takes its old name."""
    if found := _by_name.get((module, name)) or _by_name.get((None, name)):
        return found
    alike = [one for key, one in _by_name.copy().items() if _is_same(key, (module, name))]
    return alike[0] if len(alike) == 1 else None
