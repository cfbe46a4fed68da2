"""One argument, frozen before the body can change it: its stored form and its canonical forms."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from snapguard._journal.journal import Journal
from snapguard._model.records import Value
from snapguard._values import tree as t
from snapguard._values.canonical import canonical
from snapguard._values.encode import Encoder, TooBig, is_own_tree
from snapguard._values.redact import REDACTED, holds_secret, redact_tree, secret_values
from snapguard._values.show import one_line, shown

_OWN_BLOB_FROM = 4096
_MOST_ITEMS = 5_000_000
_ANY_DEPTH = 100_000
# Shorter credentials are removed from errors and hints, but would spoil other arguments by chance.
_UNMISTAKABLE = 8


class Argument:
    classes: Mapping[tuple[str, str], type] = {}  # of the objects in it
    reduced: Sequence[Any] = ()  # the values in it that are spelled as their base type

    def __init__(self, value: Any, depth: int, *, is_secret: bool = False) -> None:
        self.lost: str | None = None
        self.opaque: str | None = None
        self.safe: t.Tree = None  # the tree without credentials
        if not is_secret and is_own_tree(value) and redact_tree(value) is value:
            self.tree = self.safe = value
            self.canonical = self.without_secrets = canonical(value)
            self.is_secret = self.has_secret = False
            return
        if hasattr(type(value), "get_secret_value"):
            value, is_secret = value.get_secret_value(), True
        try:
            try:
                self._freeze(value, depth, is_secret)
            except TooBig as error:
                self._freeze(value, _ANY_DEPTH, is_secret)
                self.lost = f"it holds {error}"
                self.safe = self.safe if self.is_secret else "<too deep to show>"
        except (TooBig, RecursionError) as error:
            self._freeze(object(), depth, is_secret)
            self.opaque = str(error) if isinstance(error, TooBig) else "too many levels of nesting"
            self.lost = f"it holds {self.opaque}"

    def _freeze(self, value: Any, depth: int, is_secret: bool) -> None:
        encoder = Encoder(depth, _MOST_ITEMS, lenient=True)
        self.tree = encoder.encode(value)
        self.opaque = encoder.opaque
        self.classes, self.reduced = encoder.classes, encoder.reduced
        self.lost = encoder.inexact and f"it holds {encoder.inexact}"
        self.is_secret = is_secret and holds_secret(self.tree)
        self.safe = REDACTED if self.is_secret else redact_tree(self.tree)
        self.canonical = canonical(self.tree)
        self.without_secrets = self.canonical if self.safe is self.tree else canonical(self.safe)
        self.has_secret = self.is_secret or self.without_secrets != self.canonical

    def secrets(self) -> list[str]:
        return list(secret_values(self.tree, is_secret=self.is_secret))

    def store(self, journal: Journal, secrets: Collection[str], blobs: dict[bytes, bytes]) -> Value:
        lost = "it is or holds a credential" if self.has_secret else self.lost
        stored = t.pack(self.safe)
        if secrets and (known := [secret for secret in secrets if len(secret) >= _UNMISTAKABLE]):
            cleaned = t.pack(redact_tree(self.safe, known))
            if cleaned != stored:
                stored, lost = cleaned, "it holds a credential"
        limit = journal.settings.argument_limit
        if len(stored) > limit:
            return Value(
                t.pack(f"{one_line(shown(t.unpack(stored)), 200)} ({len(stored):,} bytes)"),
                lost=f"it is {len(stored):,} bytes, past the limit of {limit:,}",
                size=len(stored),
                digest=journal.sealer.digest(self.canonical),
            )
        return place(journal, stored, blobs, lost=lost)


def place(
    journal: Journal,
    stored: bytes,
    blobs: dict[bytes, bytes],
    *,
    lost: str | None = None,
    shown: bytes | None = None,
) -> Value:
    """A small value goes in its record, and a large one in a blob that is stored once."""
    if len(stored) < _OWN_BLOB_FROM:
        return Value(stored, lost=lost, shown=shown)
    blobs[digest := journal.sealer.digest(stored)] = stored
    return Value(blob=digest, lost=lost, size=len(stored), shown=shown)
