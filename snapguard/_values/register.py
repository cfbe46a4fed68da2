"""`register_type`, by which a program teaches the codec a class."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from snapguard._model.errors import UsageError
from snapguard._values import classes, registry
from snapguard._values.kinds import is_kept

T = TypeVar("T")
_LONGEST_NAME = 200


def register_type(
    cls: type[T], *, dump: Callable[[T], Any], load: Callable[[Any], T], name: str | None = None
) -> None:
    """Let instances of a class be kept in results, memory and arguments.

    Call it in every process that reads or writes them, before the run is entered. It covers
    exactly this class, and not its subclasses.

    Args:
        cls: A class that snapguard does not keep by itself.
        dump: Gives data that can be stored. It also identifies an argument, so it must give the
            same data for equal values, in every process.
        load: Rebuilds the value from that data.
        name: What the type is called in the store. The default is the name of the class.

    >>> class Money:
    ...     def __init__(self, cents):
    ...         self.cents = cents
    >>> snapguard.register_type(Money, dump=lambda money: money.cents, load=Money)
    >>> @snapguard.guard
    ... def charge(customer):
    ...     print("charging")
    ...     return Money(1250)
    >>> with snapguard.run("billing"):
    ...     charge("ana").cents, charge("ana").cents
    charging
    (1250, 1250)
    """
    if not isinstance(cls, type):
        raise UsageError(f"register_type takes a class, not a {type(cls).__name__}.")
    for word, function in (("dump", dump), ("load", load)):
        if not callable(function) or inspect.iscoroutinefunction(function):
            raise UsageError(f"The {word} of register_type must be a plain function.")
    is_text = type(name) is str and name.isprintable() and 0 < len(name) <= _LONGEST_NAME
    if name is not None and not is_text:
        raise UsageError(f"A type's name is printable text of 1 to {_LONGEST_NAME} characters.")
    if is_kept(cls):
        raise UsageError(f"snapguard already keeps {cls.__qualname__}, so it cannot be registered.")
    if classes.is_secret(cls):
        raise UsageError(f"{cls.__qualname__} cannot be registered: its secret would be shown.")
    registry.add(cls, dump, load, name)
