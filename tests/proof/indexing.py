"""For the state machines: an index that is written all the time, and harmed at random."""

import random

import pytest

import snapguard
from snapguard._journal import follower, index, trie
from tests.journal.indexed import HARMS, Tables, harmed
from tests.proof.effort import tally

WANTED = ["indexes found true", "lost pages that were met", *(f"index: {how}" for how in HARMS)]


class Indexing:
    """Does nothing until `start`, so that other histories have no index, as short runs do not."""

    def __init__(self, run_id):
        self.is_on = False
        self._id, self._patch, self._earlier = run_id, pytest.MonkeyPatch(), [{}]

    def start(self, tail, *handles):
        def give_up(self, cause):
            tally["lost pages that were met"] += 1
            return real(self, cause)

        self.is_on, self._tables, real = True, Tables(self._id), index.Index._give_up
        self._patch.setattr(index.Index, "_give_up", give_up)
        self._patch.setattr(trie, "MOST_ENTRIES", 4)
        for name, value in {"FIRST_INDEX": 4, "LONGEST_TAIL": tail, "LONGEST_STRETCH": 32}.items():
            self._patch.setattr(follower, name, value)
        for handle in handles:
            handle._journal.index_due_at = 4

    def harm(self, luck):
        if not (pages := self._tables.pages()):
            return
        dice = random.Random(f"{luck} {self._tables.last_record()}")
        # Most of the older pages have been replaced, and nobody would miss them.
        how, number = dice.choice(HARMS), dice.choice([min(pages), *list(pages)[-5:]])
        self._tables.put(harmed(pages, how, number, dice.choice(self._earlier), dice))
        self._earlier.append(pages)
        tally[f"index: {how}"] += 1

    def finish(self):
        """An index may have been harmed, but none that is whole may be wrong."""
        self._patch.undo()
        if self.is_on and self._tables.pages():
            damage = snapguard.connect().check(self._id).damage
            assert [p for p in damage if "differs" in p.message or p.position] == []
            tally["indexes found true"] += not damage
