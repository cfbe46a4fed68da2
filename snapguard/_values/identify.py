"""From a value to the tree that identifies a call.

Digests of it are stored, so whatever a release once spelled keeps that spelling. A subclass of a
built-in type counts as its base even if it can now be kept exactly, or has been registered since.
"""

from contextlib import suppress
from typing import Any

from snapguard._values import classes, libraries, registry, scalars
from snapguard._values import tree as t
from snapguard._values.encode import Encoder
from snapguard._values.kinds import is_reducible
from snapguard._values.parts import Buffer, Parts
from snapguard._values.tree import TAGS, Tree

_SHOWN_BYTES = 1024


class Identifier(Encoder):
    """With `as_before`, types that release 1.0 could not spell have no stable value, as then."""

    identifies = True

    def __init__(
        self, depth: int, size: int = 2**62, *, as_before: bool = False, **options: Any
    ) -> None:
        super().__init__(depth, size, lenient=True, **options)
        self.differs = False  # whether the value is stored as another tree
        self.is_new = False  # whether release 1.0 spelled it otherwise
        self.unspelled: list[Any] = []  # what tells values apart, and cannot be in the tree
        self._as_before = as_before

    def _prove(self, tree: Tree) -> None:
        if not self.differs:
            super()._prove(tree)

    def _scalar(self, value: Any, cls: type) -> Tree:
        tree = super()._scalar(value, cls)
        fixed = scalars.at_fixed_offset(tree)
        self.differs |= fixed is not tree
        return fixed

    def _other(self, value: Any, cls: type, depth: int) -> Tree:
        registered = registry.of_class(cls)
        if not registered and not libraries.writer(cls):
            return self._unknown(value, cls, depth)
        self.differs = True
        if not (self._as_before or is_reducible(cls)):
            self.is_new = True
            return super()._other(value, cls, depth)
        if registered and is_reducible(cls):
            with suppress(Exception):  # which the exact walk reports
                self.unspelled.append(registered.dump(value))
        return self._unknown(value, cls, depth)

    def _state(self, value: Any, other: classes.State, depth: int) -> Tree:
        """A model's extra fields are part of its spelling, even those that have no stable value."""
        before, differed, unspelled = self._as_before, self.differs, len(self.unspelled)
        self._as_before, self.differs = True, False
        tree = super()._state(value, other, depth)
        del self.unspelled[unspelled:]
        if self.differs and classes.is_pydantic(type(value)) and other["extra"]:
            self.unspelled.append(other["extra"])
        self._as_before, self.differs = before, differed or self.differs
        return tree

    def _parts(self, parts: Parts, depth: int) -> Tree:
        if parts.is_alike:
            return self._walk(parts.content, depth)
        return super()._parts(parts._replace(notes=None), depth)

    def _buffer(self, buffer: Buffer) -> Tree:
        import hashlib

        self.expect(0, buffer.size)
        digest, start = hashlib.sha256(), b""
        for chunk in buffer.chunks:
            digest.update(chunk)
            start = start or chunk[:_SHOWN_BYTES]
        return [TAGS[t.BUFFER], start, digest.digest()]
