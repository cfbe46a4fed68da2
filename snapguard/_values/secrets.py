"""Values that are known to be credentials, and finding them again in text that quotes them."""

import bisect
import enum
import functools
import re
from collections.abc import Callable, Iterable, Iterator

from snapguard._values.credentials import REDACTED, Span, blanked
from snapguard._values.scalars import odd_bytes

UNMISTAKABLE = 8  # anything shorter may turn up in ordinary data by chance
_SHORTEST = 3  # and one as short as this counts only as a whole word
_FEW = 100  # up to here, a search for each is faster than a look-up at every character
_LAYERS = 3  # as in the repr of JSON that holds a URL
_NEVER_ESCAPED = re.compile(r"[A-Za-z0-9_.-]*+")
_LETTERS = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f"}


def _backslashed(escape: str) -> str:
    if len(escape) == 2:
        return _LETTERS.get(escape[1], escape[1])
    halves = escape.encode().decode("unicode_escape").encode("utf-16", "surrogatepass")
    return halves.decode("utf-16", "surrogatepass")


def _entity(escape: str) -> str:
    import html

    return html.unescape(escape)


# Each kind of escape, and what one stands for. An escaped byte becomes its Latin-1 character.
_ESCAPES: dict[str, Callable[[str], str]] = {
    r"%[0-9a-fA-F]{2}": lambda escape: chr(int(escape[1:], 16)),
    r"\\(?:u(?i:d[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|[0-9a-f]{4})|U000[0-9a-f]{5}"
    r"|x[0-9a-fA-F]{2}|[nrtbf\W])": _backslashed,
    r"&(?:amp|lt|gt|quot|apos|#[0-9]{2,6}|#x[0-9a-fA-F]{2,5});": _entity,
    r"""'(?:"'"|\\')'""": lambda escape: "'",  # a shell's
}


def _unescaped(text: str, kind: str) -> str:
    return re.sub(kind, lambda escape: _ESCAPES[kind](escape[0]), text)


def readings(text: str, layers: int = _LAYERS) -> set[str]:
    """The text, and what it says with its escapes undone."""
    plainer = {_unescaped(text, kind) for kind in _ESCAPES} - {text} if layers else set()
    return {text}.union(*(readings(plain, layers - 1) for plain in plainer))


class Reach(enum.IntEnum):
    """Where a value is hidden. The less sure we are of it, the less it may spoil."""

    MESSAGES = 0  # errors and hints
    SHOWN = 1  # also in results and other arguments, as they are shown
    STORED = 2  # also in other arguments as they are stored, which loses them


class Secrets(dict[str, Reach]):
    """Credentials, each with its reach. Finding them takes time by the text, not by their number.

    Change it only by `add`, `+=` and `forget_beyond`. Loop over a copy: another thread may add one.
    """

    __slots__ = ("_finder", "_size")

    def __init__(self, values: Iterable[str] = (), reach: Reach = Reach.SHOWN) -> None:
        self._size = 0
        self._finder: _Finder | None = None
        for value in values:
            self.add(value, reach)

    def __repr__(self) -> str:
        return f"<{len(self)} secrets>"

    def __iadd__(self, other: "Secrets") -> "Secrets":
        for value, reach in other.copy().items():
            self.add(value, reach)
        return self

    def add(self, value: str, reach: Reach) -> None:
        if len(value) >= _SHORTEST and value not in REDACTED:
            self._size += 0 if value in self else len(value)
            self[value] = max(reach, self.get(value, reach))

    def reaching(self, least: Reach, shortest: int = 0) -> "Secrets":
        """Those that are hidden at least that widely."""
        known = self.copy().items()
        return Secrets(v for v, reach in known if reach >= least and len(v) >= shortest)

    def forget_beyond(self, characters: int) -> None:
        """If they come to more text than that, drop the older half of it."""
        if self._size > characters:
            for value in self.copy():
                if self._size > characters // 2 and self.pop(value, None) is not None:
                    self._size -= len(value)
            self._finder = None

    def hide(self, text: str) -> str:
        """The text without them, however they are escaped. The same object if it has none."""
        if not self:
            return text
        finder = self._current_finder()
        return blanked(text, sorted(finder.spans(text, _LAYERS if finder.may_be_escaped else 0)))

    def may_be_in(self, packed: bytes) -> bool:
        """A quick look at a stored value, for a part of each that no escaping changes."""
        spellings = self._current_finder().spellings
        parts = [max(_NEVER_ESCAPED.findall(one), key=len) for one in spellings]
        if any(len(part) < _SHORTEST for part in parts):
            return True
        return any(_Finder(parts).literal(packed.decode("latin-1")))

    def hide_start(self, text: str) -> str:
        """The text without the start of one at its very end."""
        known = self._current_finder().in_order
        for start in range(len(text) - _SHORTEST):
            at = bisect.bisect_left(known, rest := text[start:])
            if at < len(known) and known[at].startswith(rest):
                return text[:start] + REDACTED
        return text

    def _current_finder(self) -> "_Finder":
        finder = self._finder
        if finder is None or finder.count != len(self):
            finder = self._finder = _Finder(list(self))
        return finder


class _Finder:
    """Searches text for a fixed list of credentials, in each spelling that they may have."""

    def __init__(self, values: list[str]) -> None:
        self.count = len(values)
        self.spellings = set(values)
        odd = [value for value in values if not _NEVER_ESCAPED.fullmatch(value)]
        self.may_be_escaped = bool(odd)
        for value in odd:
            for plain in (value.strip(), *readings(value, 1)):
                as_bytes = odd_bytes(plain).decode("latin-1")
                forms = (plain, as_bytes, plain.replace(" ", "+"), as_bytes.replace(" ", "+"))
                self.spellings.update(form for form in forms if len(form) >= _SHORTEST)
        self._lengths: dict[str, set[int]] = {}  # by how they start
        for spelling in self.spellings:
            self._lengths.setdefault(spelling[:_SHORTEST], set()).add(len(spelling))

    @functools.cached_property
    def in_order(self) -> list[str]:
        return sorted(self.spellings)

    def spans(self, text: str, layers: int) -> Iterator[Span]:
        for start, end in self.literal(text):
            beside = text[start - 1 : start], text[end : end + 1]
            if end - start > _SHORTEST or not any(map(str.isalnum, beside)):
                yield start, end
        for kind in _ESCAPES if layers else ():
            plain = _unescaped(text, kind)
            if plain != text and (inner := list(self.spans(plain, layers - 1))):
                yield from _as_escaped(inner, text, kind)

    def literal(self, text: str) -> Iterator[Span]:
        if len(self.spellings) <= _FEW:
            for spelling in self.spellings:
                end = 0
                while (start := text.find(spelling, end)) >= 0:
                    yield start, (end := start + len(spelling))
            return
        for start in range(len(text)):
            for length in self._lengths.get(text[start : start + _SHORTEST], ()):
                if start + length <= len(text) and text[start : start + length] in self.spellings:
                    yield start, start + length


def _as_escaped(spans: list[Span], text: str, kind: str) -> Iterator[Span]:
    """Where spans of the unescaped text are in the text itself."""
    ends, shifts = [0], [0]
    for escape in re.finditer(kind, text):
        shifts.append(shifts[-1] + len(escape[0]) - len(_ESCAPES[kind](escape[0])))
        ends.append(escape.end() - shifts[-1])
    for span in spans:
        start, end = (at + shifts[bisect.bisect_right(ends, at) - 1] for at in span)
        yield start, end
