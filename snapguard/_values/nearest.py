"""Finding what a misspelt name was meant to be."""

from collections.abc import Mapping
from typing import TypeVar

K = TypeVar("K")
_MOST_COMPARED, _SHORTLIST = 2000, 200


def nearest(wanted: str, spellings: Mapping[K, str], least: float = 0.0) -> list[K]:
    """The keys whose spelling is at `least` that alike (0 to 1), the nearest or earliest first."""
    import difflib
    import heapq

    keys = list(spellings)
    if len(keys) > _MOST_COMPARED:  # difflib would take seconds over a large ledger
        mine = _pairs(wanted)
        keys = heapq.nsmallest(_SHORTLIST, keys, lambda key: len(mine ^ _pairs(spellings[key])))
    ratios = {key: difflib.SequenceMatcher(None, wanted, spellings[key]).ratio() for key in keys}
    return sorted((key for key in keys if ratios[key] >= least), key=lambda key: -ratios[key])


def _pairs(text: str) -> set[str]:
    return {text[at : at + 2] for at in range(len(text))}
