"""The JSON in a response's body or a command's output."""

import json
from typing import Any

from snapguard._values import tree as t
from snapguard._values.tree import Tree

_DEEPEST = 100  # redaction recurses


def parsed(document: Tree) -> Any:
    """The object or array that a `DOCUMENT` holds, or None if it is some other text."""
    text = document[1]
    if type(text) not in (str, bytes) or text[:64].lstrip()[:1] not in ("{", "[", b"{", b"["):
        return None
    try:
        data = json.loads(text)
    except (ValueError, RecursionError):
        return None
    level = [data]
    for _ in range(_DEEPEST):
        inner = (part.values() if type(part) is dict else part for part in level)
        if not (level := [one for part in inner for one in part if type(one) in (dict, list)]):
            return data
    return None


def holding(document: Tree, data: Any) -> Tree:
    """The document with other data in it."""
    text = json.dumps(data)
    return [t.TAGS[t.DOCUMENT], text.encode() if type(document[1]) is bytes else text]
