"""One argument, frozen before the body can change it: its stored form and its canonical forms."""

from collections.abc import Mapping, Sequence
from typing import Any

from snapguard._journal.journal import Journal
from snapguard._model.records import HOLDS_A_CREDENTIAL, IS_A_CREDENTIAL, Value
from snapguard._values import tree as t
from snapguard._values.canonical import canonical
from snapguard._values.classes import wraps_secret
from snapguard._values.credentials import without_credentials
from snapguard._values.encode import DEEPEST, Encoder, TooBig, TooDeep
from snapguard._values.identify import Identifier
from snapguard._values.redact import REDACTED, holds_secret, redact_tree, secrets_of
from snapguard._values.secrets import UNMISTAKABLE, Reach, Secrets
from snapguard._values.show import one_line, shown

_OWN_BLOB_FROM = 4096
_MOST_ITEMS = 5_000_000
_MOST_BYTES = 1 << 32  # MessagePack can hold no longer a canonical form
_ANY_DEPTH = 100_000
_PREVIEW = 200
TOO_DEEP = "<too deep to show>"


class Argument:
    """Freezes one value into the forms that identify a call and the form that is stored.

    `canonical` spells a nested pydantic secret by its type, and `revealed` by its value. The
    defaults below are those of a plain value.
    """

    lost: str | None = None  # why it cannot be given back as it was
    opaque: str | None = None  # what in it has no stable value
    is_secret = has_secret = False
    secrets: Secrets | None = None  # whatever was left out of `safe`, or would have been
    wrapped: Sequence[t.Tree] = ()  # what its nested pydantic secrets hold
    classes: Mapping[tuple[str, str], type] = {}  # of the objects in it
    reduced: Sequence[Any] = ()  # the values in it that are spelled as their base type
    unspelled: Sequence[Any] = ()  # what tells it from others, and is not in `tree`
    earlier_forms: Sequence[bytes] = ()  # as spelled when some of its types had no stable value
    _exact: t.Tree = None  # what is stored, where that is not `safe`
    _is_too_large = False

    def __init__(self, value: Any, depth: int, limit: int = 0, *, is_secret: bool = False) -> None:
        """`limit` is the most bytes that `store` will keep."""
        if not is_secret and _is_plain(value):
            self.tree = self.safe = value  # `safe` is the tree without credentials
            self.canonical = self.revealed = self.without_secrets = t.pack(value)
            return
        self._limit = limit
        if wraps_secret(value):
            value, is_secret = value.get_secret_value(), True
        try:
            try:
                self._freeze(value, min(depth, DEEPEST), is_secret)
            except TooDeep as error:
                self._freeze(value, _ANY_DEPTH, is_secret, str(error))
                self.safe = self.safe if self.is_secret else TOO_DEEP
        except (TooBig, RecursionError) as error:
            self._freeze(object(), depth, is_secret)
            self.opaque = str(error) if isinstance(error, TooBig) else "too many levels of nesting"
            self.lost = f"it holds {self.opaque}"

    def _freeze(self, value: Any, depth: int, is_secret: bool, too_deep: str | None = None) -> None:
        encoder = _encoder(depth, too_deep)
        self.tree = encoder.encode(value)
        self.is_secret = is_secret and holds_secret(self.tree)
        self.secrets = secrets_of(self.tree) if self.is_secret else self.secrets or Secrets()
        self.safe = REDACTED if self.is_secret else redact_tree(self.tree, found=self.secrets)
        self.canonical = self.revealed = canonical(self.tree)
        is_clean = self.safe is self.tree or (not too_deep and self.safe == self.tree)
        self.without_secrets = self.canonical if is_clean else canonical(self.safe)
        self.has_secret = self.is_secret or self.without_secrets != self.canonical
        self.lost = encoder.inexact and f"it holds {encoder.inexact}"
        self.classes, self.reduced = encoder.classes, encoder.reduced
        self.unspelled, differs = encoder.unspelled, encoder.differs
        if encoder.is_new:
            self.earlier_forms = [
                canonical(_encoder(depth, too_deep, reveal=reveal, as_before=True).encode(value))
                for reveal in (False, True)[: 1 + bool(encoder.wrapped)]
            ]
        if encoder.wrapped:
            encoder = _encoder(depth, too_deep, reveal=True)
            self.revealed = canonical(encoder.encode(value))
            self.secrets += secrets_of(encoder.wrapped)
            self.wrapped = encoder.wrapped
            self.has_secret |= self.revealed != self.canonical
        self.opaque = encoder.opaque
        if differs and self._limit and not (self.has_secret or too_deep):
            self._freeze_exactly(value, depth)

    def _freeze_exactly(self, value: Any, depth: int) -> None:
        """An array is identified by its hash and a numpy integer as an int, but both come back."""
        encoder = Encoder(depth, self._limit, lenient=True)
        try:
            exact = encoder.encode(value)
        except TooBig as error:
            self.lost, self._is_too_large = f"it holds {error}", True
            return
        self._exact = redact_tree(exact, found=self.secrets)
        self.lost = encoder.inexact and f"it holds {encoder.inexact}"
        if t.pack(self._exact) != t.pack(exact):
            self.lost = HOLDS_A_CREDENTIAL

    def store(self, journal: Journal, echoes: "Echoes", blobs: dict[bytes, bytes]) -> Value:
        lost = IS_A_CREDENTIAL if self.has_secret else self.lost
        safe = self.safe if self._exact is None else self._exact
        stored, limit = t.pack(safe), journal.settings.argument_limit
        if len(stored) > limit or self._is_too_large:
            # Room for a credential that starts inside the preview, with every character escaped.
            width = 64 * _PREVIEW + 12 * max(map(len, echoes.shown), default=0)
            start = redact_tree(_start_of(safe, [_PREVIEW], width), echoes.shown)
            preview = one_line(shown(start), _PREVIEW)
            digest = journal.sealer.digest(self.canonical)
            if self._is_too_large:  # its size is not known
                return Value(t.pack(preview), lost=self.lost, digest=digest)
            return Value(
                t.pack(f"{preview} ({len(stored):,} bytes)"),
                lost=f"it is {len(stored):,} bytes, past the limit of {limit:,}",
                size=len(stored),
                digest=digest,
            )
        if not echoes.shown:
            return place(journal, stored, blobs, lost=lost)
        is_echo = type(self.safe) is int and str(self.safe) in echoes.stored
        cleaned = t.pack(REDACTED if is_echo else redact_tree(safe, echoes.shown))
        if cleaned == stored:
            return place(journal, stored, blobs, lost=lost)
        if is_echo or self.has_secret or t.pack(redact_tree(safe, echoes.stored)) != stored:
            return place(journal, cleaned, blobs, lost=HOLDS_A_CREDENTIAL)
        return place(journal, stored, blobs, lost=lost, shown=cleaned)


class Echoes:
    """The credentials of a call that are looked for in all its arguments."""

    def __init__(self, secrets: Secrets) -> None:
        self.stored = self.shown = secrets
        if secrets:
            self.stored = secrets.reaching(Reach.STORED)
            self.shown = secrets.reaching(Reach.SHOWN, UNMISTAKABLE)
            self.shown += self.stored


def _is_plain(value: Any) -> bool:
    """Whether it is its own tree and its own canonical form, and holds no credential."""
    if type(value) is str:
        return value.isascii() and without_credentials(value) is value
    return value is None or (type(value) in (int, bool) and -(2**63) <= value < 2**64)


def _encoder(depth: int, too_deep: str | None, **options: bool) -> Identifier:
    encoder = Identifier(depth, _MOST_BYTES, items=_MOST_ITEMS, **options)
    encoder.inexact = too_deep  # so it is not packed whole to see whether it comes back
    return encoder


def _start_of(tree: t.Tree, left: list[int], width: int) -> t.Tree:
    """Enough of a large tree for a preview. `left` holds how many more items may be taken."""
    left[0] -= 1
    tag = t.tag_of(tree)
    if type(tree) in (str, bytes):
        return tree[:width]
    if type(tree) is dict:
        return {k: _start_of(v, left, width) for k, v in tree.items() if left[0] > 0}
    if tag in (t.OBJECT, t.BYTEARRAY, t.REGISTERED):
        return [_start_of(part, left, width) for part in tree]
    if tag in (t.PAIRS, t.ORDERED, t.COUNTER):
        pairs = ([k, _start_of(v, left, width)] for k, v in tree[1:] if left[0] > 0)
        return [tree[0], *pairs]
    if type(tree) is list and tag <= t.DEQUE:
        return [_start_of(v, left, width) for at, v in enumerate(tree) if at < 2 or left[0] > 0]
    return tree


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
