"""One spelling for values that mean the same, to tell whether two calls are the same call.

Digests of this form are stored, so it can never change.
"""

import datetime as dt
import decimal
import math

from snapguard._values import scalars
from snapguard._values import tree as t
from snapguard._values.encode import Encoder
from snapguard._values.tree import TAGS, Tree


def canonical(tree: Tree) -> bytes:
    return t.pack(_normal(tree))


def _normal(tree: Tree) -> Tree:
    cls = type(tree)
    if cls is float:
        if tree.is_integer():
            return Encoder(1).encode(int(tree))
        return math.nan if math.isnan(tree) else tree
    if cls is dict:
        return _unordered(t.PAIRS, [[key, value] for key, value in tree.items()])
    if cls is not list:
        return tree
    match t.tag_of(tree):
        case 0:
            return [_normal(item) for item in tree]
        case t.TUPLE:
            return _normal(tree[1:])
        case t.DEQUE:
            return _normal(tree[2:])
        case t.SET | t.FROZENSET:
            return _unordered(t.SET, tree[1:])
        case t.PAIRS | t.ORDERED | t.COUNTER:
            return _unordered(t.PAIRS, tree[1:])
        case t.BYTEARRAY:
            return tree[1]
        case t.URL:
            return tree[3]
        case t.PATH:
            return [tree[0], tree[2]]
        case t.DECIMAL:
            return [tree[0], _trimmed(decimal.Decimal(tree[1]))]
        case t.TIME | t.DATETIME if (fixed := scalars.at_fixed_offset(tree)) is not tree:
            return _normal(fixed)
        case t.DATETIME if tree[-1] is not None:
            moment = scalars.READERS[t.DATETIME](*tree[1:])
            since = moment - dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
            return [tree[0], since.days, since.seconds, since.microseconds]
        case t.ENUM if len(tree) > 4:
            return _normal(tree[3])
        # The module is left out: a script's classes move to another one when it is imported.
        case t.ENUM:
            return [tree[0], tree[2], _normal(tree[3])]
        case t.OBJECT:
            extra = tree[4].get("extra") if "private" in tree[4] else None
            return [tree[0], tree[2], _normal(tree[3]), _normal(extra or None)]
        case t.REGISTERED:
            return [tree[0], tree[2], _normal(tree[3])]
        case t.ALIKE:
            return _normal(tree[2])
        case t.LIBRARY:
            return [tree[0], tree[1], _normal(tree[2]), _normal(tree[3])]
        case t.BUFFER:
            import hashlib

            return [tree[0], tree[2] if len(tree) > 2 else hashlib.sha256(tree[1]).digest()]
    return tree


def _unordered(tag: int, items: list[Tree]) -> Tree:
    packed = []
    for item in items:  # through `map`, deep nesting would overflow the C stack
        packed.append(t.pack(_normal(item)))
    return [TAGS[tag], *sorted(packed)]


def _trimmed(number: decimal.Decimal) -> str:
    exact = decimal.Context(decimal.MAX_PREC, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX)
    if not number.is_finite():
        return str(number)
    return str(number.normalize(exact)) if number else "0"
