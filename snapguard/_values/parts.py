"""What a library's value is taken apart into, before the parts are encoded like any other value."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol

from msgspec import Struct


class Parts(NamedTuple):
    """One value, taken apart."""

    kind: str  # the library and the type, as in "numpy.ndarray". It is stored, so it never changes
    content: Any  # the data, which is shown and redacted
    form: Any = None  # what gives the data its meaning, and holds no credential
    notes: Any = None  # what it needs to come back exactly, but does not identify it
    is_alike: bool = False  # whether it counts as its content, as an argument


class Buffer(Struct, frozen=True):
    """Packed numbers. Redaction would find credentials in them by chance, so it leaves them."""

    size: int
    chunks: Iterable[bytes]  # read only if the size is within the limit


class Document(Struct, frozen=True):
    """A body or a command's output. If it is JSON, it is still JSON once it is redacted."""

    text: bytes | str


class Inexact(Exception):
    """The value cannot be kept exactly. The message completes "it holds ..."."""


class Walk(Protocol):
    """What a writer may ask of the encoder."""

    identifies: bool  # if so, equal values must give equal parts, which are never loaded

    def expect(self, items: int, size: int) -> None:
        """Raises if that much more would be past a limit."""


Writer = Callable[[Any, Walk], Parts]
Reader = Callable[[Any, Any, Any], Any]  # given content, form and notes
