"""Looking at a client's classes and an error's frames by name, so that no client is imported."""

from collections.abc import Iterator
from types import FrameType
from typing import Any


def lineage(cls: type) -> Iterator[tuple[str, str]]:
    """The top-level package and the name of a class, and then of each of its bases."""
    return ((str(base.__module__).partition(".")[0], base.__name__) for base in cls.__mro__)


def is_a(value: object, *names: str) -> bool:
    return any(name in names for _, name in lineage(type(value)))


def frames(error: BaseException) -> list[FrameType]:
    """Outermost first. A frame that raised the error again counts once."""
    import traceback  # slow to load in Python 3.14, and a hook seldom gets here

    return list(dict.fromkeys(frame for frame, _ in traceback.walk_tb(error.__traceback__)))


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def package_of(frame: FrameType) -> str:
    return module_of(frame).partition(".")[0]


def calls(error: BaseException, module: str, *functions: str) -> list[dict[str, Any]]:
    """The locals of each call that the error left in `module`: of `functions`, or else of any."""
    return [
        frame.f_locals
        for frame in frames(error)
        if module_of(frame) == module and (not functions or frame.f_code.co_name in functions)
    ]


def raised_in(error: BaseException) -> tuple[str, str]:
    """The module and function that first raised the error."""
    found = frames(error)
    return (module_of(found[-1]), found[-1].f_code.co_name) if found else ("", "")
