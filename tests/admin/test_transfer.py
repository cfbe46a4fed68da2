import os
import stat
import struct
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import snapguard
from snapguard._admin import runfile
from tests.admin.keeping import command, flipped, make_run, rows_of, run_ids, send, spoil
from tests.support import KEY, OTHER_KEY, effects


@pytest.fixture
def exported():
    make_run()
    snapguard.connect().export_run("r", "r.sgrun")
    return Path("r.sgrun").read_bytes()


def refusal(content):
    Path("bad").write_bytes(content)
    with pytest.raises(snapguard.SnapguardError) as caught:
        snapguard.connect("target").import_run("bad")
    assert not Path("target").exists()
    return str(caught.value)


@pytest.mark.parametrize("run_id", ["r", "../é\0\ud800 " + "x" * 190], ids=["plain", "odd"])
def test_a_run_moves_there_and_back_and_repeats_nothing(any_store, run_id):
    make_run(run_id, "dirty", store="first")
    command("export", run_id, "one", "--store", "first")
    command("import", "one")
    command("export", run_id, "two")
    assert command("import", "two", "--store", "last", "--json")["run_id"] == run_id
    for store in (any_store, "last"):
        assert snapguard.connect(store).check().runs == 1
        with snapguard.run(run_id, store=store) as run, pytest.raises(snapguard.DirtyStep):
            assert send("bo", "x" * 5000)["to"] == "bo"
            assert len(run.memory.plan) == 700
            send("nobody")
    assert effects() == ["ana", "bo", "nobody"]
    assert "already exists" in command("import", "one", code=1)


def test_the_file_is_private_and_encrypted(exported):
    assert stat.S_IMODE(os.stat("r.sgrun").st_mode) == 0o600
    assert not [word for word in (b"hello", b"send", b"step 1", KEY.encode()) if word in exported]


def test_import_needs_the_key_and_wraps_under_the_first(exported):
    with pytest.raises(snapguard.KeyUnavailable):
        snapguard.connect("target", [OTHER_KEY]).import_run("r.sgrun")
    assert not Path("target").exists()
    snapguard.connect("target", [OTHER_KEY, KEY]).import_run("r.sgrun")
    assert snapguard.connect("target", [OTHER_KEY]).check().runs == 1


def test_a_cut_at_any_record_boundary_is_refused(exported):
    end = len(exported)
    for row in reversed(rows_of("r")):
        end -= 24 + len(row.head) + len(row.payload)
        assert exported[end + 8 : end + 24] == row.tag
        assert "cut short" in refusal(exported[:end])


def test_a_flip_of_any_byte_is_refused(exported):
    for at in [*range(260), *range(260, len(exported), 23), len(exported) - 1]:
        assert refusal(flipped(exported, at))


def test_any_edit_is_refused(exported):
    @settings(
        max_examples=200,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.integers(0, 240) | st.integers(0, len(exported)), st.binary(max_size=40), st.data())
    def fuzz(at, new, data):
        gone = data.draw(st.just(len(new)) | st.integers(0, len(exported)))
        if (content := exported[:at] + new + exported[at + gone :]) != exported:
            assert refusal(content)

    fuzz()


def test_a_refused_file_makes_no_table(exported, postgres_url):
    store = snapguard.connect(postgres_url)
    for bad in (exported[:-1], flipped(exported, len(exported) - 1), exported + b"\0", b"PK\3\4"):
        Path("bad").write_bytes(bad)
        with pytest.raises((snapguard.CorruptStore, snapguard.UsageError)):
            store.import_run("bad")
    assert not store._journals.backend.exists()


def test_an_oversized_file_or_record_is_refused_without_reading_it(exported):
    first = exported.index(rows_of("r")[0].tag) - 8
    huge = exported[:first] + struct.pack(">II", 2**32 - 1, 2**32 - 1) + exported[first + 8 :]
    assert "larger than a record" in refusal(huge)
    os.truncate("r.sgrun", 1 << 36)
    assert "added to" in command("import", "r.sgrun", "--store", "target", code=1)


def test_a_file_that_would_fill_the_disk_is_refused(exported, monkeypatch):
    store = snapguard.connect("target")
    monkeypatch.setattr(store._journals.backend, "free_space", lambda: 100)
    with pytest.raises(snapguard.LimitExceeded):
        store.import_run("r.sgrun")


def test_a_foreign_file_is_named_for_what_it_is(exported):
    command("export", "r", "fixture.json", "--fixture")
    assert "snapguard replay" in refusal(Path("fixture.json").read_bytes())
    assert "not a file that" in refusal(b"")
    assert "Upgrade" in refusal(runfile.MAGIC + b"\2" + exported[len(runfile.MAGIC) + 1 :])
    at = len(runfile.MAGIC) + 1
    assert "Upgrade" in refusal(exported[:at] + b"\143" + exported[at + 1 :])
    os.mkfifo("pipe")
    for name, cause in {"pipe": "regular file", ".": "regular file", "absent": "No such"}.items():
        assert cause in command("import", name, code=1)


def test_a_file_that_changes_after_it_was_verified_leaves_no_run(any_store):
    with snapguard.run("r", store="first"):
        send("ana", os.urandom(50_000))
    snapguard.connect("first").export_run("r", "file")
    content = Path("file").read_bytes()

    def tamper(done, total):
        if done == total // 2:
            Path("file").write_bytes(flipped(content, len(content) // 2))

    with pytest.raises(snapguard.CorruptStore):
        snapguard.connect().import_run("file", progress=tamper)
    assert run_ids() == []


def test_export_replaces_only_an_export_of_the_same_run(exported):
    make_run("s")
    Path("notes").write_text("mine")
    command("export", "r", "r.sgrun")
    for arguments in (["s", "r.sgrun"], ["r", "r.sgrun", "--fixture"], ["r", "notes"], ["r", "."]):
        assert "left alone" in command("export", *arguments, code=1)
    assert Path("notes").read_text() == "mine"
    assert "cannot be written" in command("export", "r", "absent/file", code=1)


def test_a_damaged_run_is_not_exported_over_a_good_export(exported):
    spoil("r", 6)
    assert "record 6" in command("export", "r", "r.sgrun", code=1)
    assert Path("r.sgrun").read_bytes() == exported
    assert list(Path().glob(".*partial")) == []


def test_a_live_run_is_copied_loudly_and_its_call_in_flight_stays_unknown(caplog):
    calls = []

    @snapguard.guard(reconcile=lambda step: snapguard.NotApplied())
    def slow():
        calls.append(snapguard.connect().export_run("r", "file").was_live)

    with snapguard.run("r"):
        slow()
    assert "is live" in caplog.text
    assert snapguard.connect("copy").import_run("file").was_live
    assert "was live when it was exported" in caplog.text
    with snapguard.run("r", store="copy"), pytest.raises(snapguard.DirtyStep):
        slow()
    assert calls == [True]
    assert snapguard.connect("copy").check().ok
