import pytest

import snapguard
from snapguard._journal.chain import encode
from snapguard._model import records as r
from snapguard._values.tree import pack
from tests.admin.keeping import command, edit, journal_file, make_run, rows_of, send, spoil
from tests.support import OTHER_KEY


def places(report):
    return [(problem.run_id, problem.position) for problem in report.damage]


def test_a_whole_store_passes_also_while_a_run_is_live(any_store):
    make_run("a")
    seen = []
    with snapguard.run("b"):
        send("ana")
        report = snapguard.connect().check(progress=lambda *done: seen.append(done))
        assert report.records == len(rows_of("a")) + len(rows_of("b"))
    assert (bool(report), report.runs, seen) == (True, 2, [(1, 2), (2, 2)])
    assert "2 runs ok" in command("check")


def test_damage_is_named_and_stops_no_other_run(any_store):
    for run_id in "abc":
        make_run(run_id)
    spoil("a", 4)
    spoil("a", 6)
    spoil("b", 3, "head")
    report = snapguard.connect().check()
    assert (bool(report), report.runs) == (False, 1)
    assert places(report) == [("a", 4), ("a", 6), ("b", 3)]
    assert "Run 'b' is damaged at record 3" in command("check", code=1)
    assert command("check", "b", "--json", code=1)["damage"][0]["position"] == 3
    assert command("check", "c", "--json")["ok"]


def test_every_part_of_every_record_is_covered():
    make_run()
    for row in rows_of("r"):
        for column in ("tag", "head", "body"):
            good = getattr(row, column.replace("body", "payload"))
            change = f"UPDATE records SET {column} = ? WHERE position = {row.seq}"
            for bad in {good + b"\0", good[:-1], b"", "text"} - {good}:
                edit("r", change, bad)
                assert places(snapguard.connect().check())[0] == ("r", row.seq)
            edit("r", change, good)
    assert snapguard.connect().check().ok


@pytest.mark.parametrize("which", ["= 1", "= 4", "> 5", "> 0"])
def test_missing_records_are_damage(which):
    make_run()
    edit("r", f"DELETE FROM records WHERE position {which}")
    (first, *_) = snapguard.connect().check().damage
    assert first.position == int(which[2]) if "=" in which else "ends at record" in first.message


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (lambda digest: encode(r.Saved(bytes(16))), "refers to is missing"),
        (lambda digest: encode(r.StoppedACall(99)), "not there"),
        (lambda digest: encode(r.Held(True), blobs={bytes(16): b"x"}), "match its hash"),
        (
            lambda digest: encode(r.Hinted(1), r.Outcome(r.Value(blob=bytes(16)))),
            "refers to is missing",
        ),
        (
            lambda digest: encode(
                r.Saved(digest(blob := pack(r.Snapshot(1, ("m", "M"), {"plan": (bytes(16),)})))),
                blobs={digest(blob): blob},
            ),
            "refers to is missing",
        ),
    ],
)
def test_an_authentic_record_must_also_make_sense(entry, cause):
    make_run()
    journal = snapguard.connect()._journals.journal("r")
    journal.catch_up()
    tip = journal.log.end()
    encoded = entry(journal.sealer.digest)
    row = journal.sealer.seal(tip, encoded.head_bytes, encoded.payload_bytes)
    journal.log.append([row], tip, 0)
    (problem,) = snapguard.connect().check().damage
    assert problem.position == row.seq
    assert cause in problem.message


@pytest.mark.parametrize("how", ["garbage", "page", "gone", "nameless", "header"])
def test_a_ruined_folder_is_damage(how):
    make_run("a")
    make_run("b")
    path = journal_file("a")
    if how == "header":
        edit("a", "UPDATE run SET wrapped_key = zeroblob(60)")
    elif how == "gone":
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[: 8192 if how == "page" else 0] + b"\xff" * 4096)
    if how == "nameless":
        path.with_name("mark").unlink()
    report = snapguard.connect().check()
    assert (len(report.damage), report.runs, report.unchecked) == (1, 1, [])


def test_a_missing_key_is_not_damage(any_store):
    make_run("mine")
    make_run("theirs", store=snapguard.connect(keys=[OTHER_KEY]))
    found = command("check", "--json", code=1)
    assert (found["runs"], found["damage"]) == (1, [])
    assert [(p["run_id"], p["kind"]) for p in found["unchecked"]] == [("theirs", "no key")]


def test_leftovers_are_harmless_and_left_alone(store):
    make_run()
    (left := store / "scratch" / "new-0123").mkdir()
    assert "Harmless" in command("check")
    assert left.exists()


def test_nothing_to_check_is_not_a_pass():
    with pytest.raises(snapguard.StoreUnavailable, match="no store"):
        snapguard.connect().check()
    make_run()
    assert "no run 'typo'" in command("check", "typo", code=1)
