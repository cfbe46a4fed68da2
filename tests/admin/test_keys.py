import shutil
import stat
from pathlib import Path

import pytest

import snapguard
from snapguard._journal.keys import MasterKey, default_key_file
from tests.admin.keeping import DIE_AT, command, edit, make_run, rows_of, send
from tests.support import KEY, KILLED, OTHER_KEY, effects, python, script, start

OLD_ID, NEW_ID = MasterKey(KEY, "").id, MasterKey(OTHER_KEY, "").id


@pytest.fixture
def key_file(monkeypatch):
    monkeypatch.delenv("SNAPGUARD_KEY")
    return default_key_file()


def usage():
    return [(key.id, key.runs) for key in snapguard.connect().list_keys().keys]


def counts():
    return [runs for _, runs in usage()]


def test_new_prints_only_a_key_and_makes_nothing(key_file):
    key = command("keys", "new")
    assert key == MasterKey(key, "").text + "\n" != command("keys", "new")
    assert list(Path().iterdir()) == []


def test_rotation_changes_the_wrapping_and_nothing_else(any_store, monkeypatch):
    make_run("a", "dirty")
    rows = rows_of("a")
    keys = [step.idempotency_key for step in snapguard.inspect("a").steps()]
    with snapguard.run("live"):
        send("cy")
        monkeypatch.setenv("SNAPGUARD_KEY", f"{OTHER_KEY},{KEY}")
        assert usage() == [(NEW_ID, 0), (OLD_ID, 2)]
        assert "still in use" in command("keys", "retire", OLD_ID, code=1)
        done = command("keys", "rotate", "--json")
        send("di")
    assert (done["rewrapped"], done["made_key"], done["key_id"]) == (2, False, NEW_ID)
    assert "Remove it from SNAPGUARD_KEY" in command("keys", "retire", OLD_ID)
    assert not default_key_file().exists()

    monkeypatch.setenv("SNAPGUARD_KEY", KEY)
    assert [p.kind for p in snapguard.connect().check().unchecked] == ["no key"] * 2
    assert "MISSING" in command("keys", "list")
    monkeypatch.setenv("SNAPGUARD_KEY", OTHER_KEY)
    assert snapguard.connect().check().runs == 2
    assert rows_of("a") == rows
    assert [step.idempotency_key for step in snapguard.inspect("a").steps()] == keys
    make_run("a")
    assert effects().count("ana") == 1


def test_a_managed_file_gets_a_new_key_and_retiring_destroys_none(key_file, monkeypatch):
    make_run("a")
    make_run("b", store="other")
    old = key_file.read_text().strip()
    assert "first" in command("keys", "retire", code=1)
    assert "Back up" in command("keys", "rotate")
    assert counts() == [1, 0]
    assert old not in command("keys", "list") + command("keys", "retire")
    assert counts() == [1]
    retired = key_file.with_name("keys.retired")
    assert {stat.S_IMODE(path.stat().st_mode) for path in (key_file, retired)} == {0o600}
    assert not snapguard.connect("other").check().ok
    monkeypatch.setenv("SNAPGUARD_KEY_FILE", str(retired))
    assert snapguard.connect("other").check().ok


def test_a_second_store_follows_to_the_same_key(key_file):
    make_run("a")
    make_run("b", store="other")
    first, second = snapguard.connect().rotate_keys(), snapguard.connect("other").rotate_keys()
    assert (second.key_id, second.made_key, second.rewrapped) == (first.key_id, False, 1)


def test_a_key_file_that_is_linked_and_edited_by_hand_survives(key_file):
    real = Path("dotfiles-keys")
    real.write_text(f"# mine\r\n{KEY.rstrip('=')}  # laptop\r\n", encoding="utf-16")
    key_file.parent.mkdir(parents=True)
    key_file.symlink_to(real.resolve())
    make_run()
    snapguard.connect().rotate_keys()
    assert snapguard.connect().retire_key(KEY).key_ids == [OLD_ID]
    assert key_file.is_symlink()
    assert real.read_text().splitlines()[1:] == ["# mine"]
    assert snapguard.connect().check().ok


def test_a_file_that_the_user_names_is_never_changed(key_file, monkeypatch):
    Path("mine").write_text(KEY)
    monkeypatch.setenv("SNAPGUARD_KEY_FILE", "mine")
    make_run()
    assert "keys new" in command("keys", "rotate")
    assert Path("mine").read_text() == KEY


def test_a_run_made_under_the_old_key_meanwhile_is_caught(any_store):
    make_run("b")
    late = ["a"]

    def stale_worker(done, total):
        if late:
            make_run(late.pop())

    store = snapguard.connect(keys=[OTHER_KEY, KEY])
    assert store.rotate_keys(progress=stale_worker).rewrapped == 2
    assert snapguard.connect(keys=[OTHER_KEY]).check().runs == 2


def test_bad_runs_are_reported_and_hold_nothing_up(key_file):
    for run_id in "ab":
        make_run(run_id)
    make_run("foreign", store=snapguard.connect(keys=[OTHER_KEY]))
    edit("a", "UPDATE run SET wrapped_key = zeroblob(60)")
    for _ in range(2):
        done = command("keys", "rotate", "--json", code=1)
        assert (done["made_key"], done["rewrapped"], len(done["skipped"])) == (True, 1, 2)


def test_list_names_the_lost_keys(monkeypatch):
    make_run()
    monkeypatch.delenv("SNAPGUARD_KEY")
    assert command("keys", "list", "--json")["keys"] == [
        {"id": OLD_ID, "runs": 1, "first": False, "available": False}
    ]


def test_a_mistyped_key_is_not_echoed():
    make_run()
    assert KEY[:20].lower() not in command("keys", "retire", KEY[:-5], code=1).lower()


def test_a_killed_rotation_is_finished_by_a_rerun_without_another_key(key_file):
    for run_id in "abc":
        make_run(run_id)
    program = script(
        "snapguard.connect().rotate_keys(progress=lambda n, _: n == int(sys.argv[1]) and die())"
    )
    for point in (1, 2):
        assert python(program, point).returncode == KILLED
        assert counts() == [point, 3 - point]
        assert snapguard.connect().check().runs == 3
    assert "No key was made" in command("keys", "rotate")
    assert counts() == [3, 0]


def test_another_process_goes_on_through_a_killed_rotation(any_store, monkeypatch):
    make_run("b")
    agent = script("""
        tell = guard(lambda line: effect(line.strip()), name="tell")
        with snapguard.run("a"):
            print(flush=True)
            for line in sys.stdin:
                print(tell(line), flush=True)
    """)
    rotate = script("snapguard.connect().rotate_keys(progress=lambda *_: die())", "rotate.py")
    with start(agent) as live:
        live.stdout.readline()
        monkeypatch.setenv("SNAPGUARD_KEY", f"{OTHER_KEY},{KEY}")
        assert (python(rotate).returncode, counts()) == (KILLED, [1, 1])
        print("between", file=live.stdin, flush=True)
        live.stdout.readline()
        assert snapguard.connect().rotate_keys().rewrapped == 1
        live.communicate("after\nbetween\n")
    assert (live.returncode, effects()) == (0, ["ana", "bo", "between", "after"])
    assert snapguard.connect(keys=[OTHER_KEY]).check().runs == 2


def test_a_killed_retirement_loses_no_key(key_file):
    make_run()
    old = key_file.read_text().strip()
    snapguard.connect().rotate_keys()
    shutil.copy(key_file, "before")
    program = script(DIE_AT + "sys.addaudithook(count)\nsnapguard.connect().retire_key()")
    for point in (2, 4, 5):  # the first is the removal of SQLite's index
        shutil.copy("before", key_file)
        assert python("-B", program, point).returncode == KILLED
        assert old in "".join(path.read_text() for path in key_file.parent.glob("keys*"))
        assert snapguard.connect().check().ok
    assert old not in key_file.read_text()


def test_rotation_brings_back_a_store_that_was_missed_when_its_key_was_retired(key_file):
    make_run()
    make_run(store="missed")
    new = snapguard.connect().rotate_keys().key_id
    snapguard.connect().retire_key()
    missed = snapguard.connect("missed")
    assert not missed.check().ok
    done = missed.rotate_keys()
    assert (done.key_id, done.rewrapped, missed.check().ok) == (new, 1, True)
