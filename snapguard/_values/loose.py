"""Text as `match="loose"` compares it. Digests of this form are stored, so it can never change."""

import unicodedata

from snapguard._values import scalars
from snapguard._values import tree as t
from snapguard._values.encode import Encoder
from snapguard._values.tree import TAGS, Tree

# These hold the user's own values. The text inside any other tag spells a path, a zone or the like.
_CONTAINERS = (0, t.TUPLE, t.SET, t.FROZENSET, t.DEQUE, t.PAIRS, t.ORDERED, t.COUNTER)


def loosened(tree: Tree) -> Tree:
    """The same tree, with its text in one letter case and Unicode form, and single spaces."""
    cls, tag = type(tree), t.tag_of(tree)
    if cls is str:
        return _plain(tree)
    if cls is dict:  # as pairs, because two keys may become one
        return [TAGS[t.PAIRS], *([_plain(key), loosened(value)] for key, value in tree.items())]
    if tag == t.ODD_TEXT:
        return Encoder(1).encode(_plain(scalars.odd_text(tree[1])))
    if tag in (t.OBJECT, t.ENUM, t.URL):
        return [*tree[:3], loosened(tree[3]), *tree[4:]]
    return [loosened(item) for item in tree] if cls is list and tag in _CONTAINERS else tree


def _plain(text: str) -> str:
    # Twice, because folding can undo the form, and the form can give back capitals.
    for _ in range(2):
        text = unicodedata.normalize("NFKC", text).casefold()
    return " ".join(unicodedata.normalize("NFKC", text).split())
