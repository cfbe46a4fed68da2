"""Large fields of memory, stored as what changed."""

import hashlib
import os

import pytest
import zstandard
from msgspec.structs import replace

import snapguard
from snapguard import guard
from snapguard._journal import patches
from snapguard._journal.patches import Patch
from tests.support import KILLED, python, script, start_in_format_1

note = guard(lambda n: n, name="note")


def ids(count):
    return [hashlib.md5(b"%d" % n).hexdigest() for n in range(count)]


def grow(first, last):
    with snapguard.run("r") as run:
        for count in range(first, last):
            run.memory.plan = ids(count)
            note(count)


def stored_blobs():
    journal = snapguard.inspect("r")._journal
    journal.catch_up()
    rows = [row for row in journal.log.rows(1, journal.tip.seq) if row.payload]
    return [blob for row in rows for blob in journal.payload(row.seq, row).blobs]


def stored_patches():
    return [blob for blob in stored_blobs() if isinstance(blob, Patch)]


def test_every_step_has_its_own_memory_and_only_changes_are_stored(any_store):
    for first in (200, 230, 260):  # each entry goes on from what it finds
        grow(first, first + 30)
    steps = snapguard.inspect("r").steps()
    assert all(step.memory.plan == ids(step.result) for step in reversed(steps))
    assert [patch.version for patch in stored_patches()] == list(range(1, 90))
    assert sum(len(patch.frame) for patch in stored_patches()) < 3 * len("".join(ids(90)))
    assert snapguard.connect().check().ok


def test_a_snapshot_is_few_patches_away():
    grow(400, 530)
    by_digest = {patch.digest: patch for patch in stored_patches()}

    def depth(digest):
        return 1 + depth(by_digest[digest].base) if digest in by_digest else 0

    assert max(map(depth, by_digest)) == 1 + 7 + 7  # version 127


def test_a_field_that_changes_wholly_shrinks_or_comes_back_is_still_exact():
    plans = [ids(99), [os.urandom(2000).hex()], ids(100), ids(101), [], ids(100), ids(102)[50:]]
    with snapguard.run("r") as run:
        for number, plan in enumerate(plans):
            run.memory.plan = run.memory.constraints = plan
            note(number)
    memories = [step.memory for step in snapguard.inspect("r").steps()]
    assert [memory.plan for memory in memories] == [m.constraints for m in memories] == plans


def test_a_killed_run_resumes_restores_moves_and_replays():
    agent = script("""
        note = guard(lambda n: n != 120 or die(), name="note")
        with snapguard.run("r") as run:
            for n in range(100, 121):
                run.memory.plan = [f"lead {n:030}" for n in range(n)]
                note(n)
    """)
    assert python(agent).returncode == KILLED and stored_patches()
    store = snapguard.connect()
    store.export_run("r", "r.run"), store.export_run("r", "r.json", fixture=True)
    (copy := snapguard.connect("copy")).import_run("r.run")
    for source in ("r", "r.json"):
        with snapguard.replay(source, 12, store=copy) as run:
            assert len(run.memory.plan) == 111
    with snapguard.run("r") as run:
        assert len(run.memory.plan) == 120
        run.restore(10)
        run.memory.plan.append("one more")
    assert len(snapguard.inspect("r").memory.plan) == 110


def test_a_format_1_run_gets_no_patch():
    start_in_format_1("r")
    grow(200, 203)
    assert not stored_patches()


@pytest.mark.parametrize(
    "spoil",
    [
        lambda patch: replace(patch, frame=zstandard.compress(b"something else")),
        lambda patch: replace(patch, frame=b"nonsense"),
        lambda patch: replace(patch, base=patch.digest),
        lambda patch: replace(patch, base=bytes(16)),
    ],
)
def test_a_wrong_patch_is_damage_and_never_other_memory(spoil, monkeypatch):
    made = patches.Versions.patch
    monkeypatch.setattr(patches.Versions, "patch", lambda *given: spoil(made(*given)))
    grow(200, 202)
    with pytest.raises(snapguard.CorruptStore):
        snapguard.inspect("r").step(2).memory  # noqa: B018
