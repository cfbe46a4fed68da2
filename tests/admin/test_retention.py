import shutil
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path

import pytest
from freezegun import freeze_time

import snapguard
from snapguard._admin import retention
from snapguard._engine import session
from snapguard._model import records as r
from tests.admin.keeping import DIE_AT, command, make_run, run_ids, send, spoil
from tests.support import KILLED, OTHER_KEY, effects, python, script

THEN = datetime(2024, 3, 1, tzinfo=UTC)


def prune(**options):
    return snapguard.connect().prune(**options)


def removed(report):
    return [run.run_id for run in report.removed]


@pytest.fixture
def no_wait(monkeypatch):
    monkeypatch.setenv("SNAPGUARD_KEEP_COMPLETED_DAYS", "0")
    monkeypatch.setenv("SNAPGUARD_KEEP_OTHER_DAYS", "0")


@pytest.mark.parametrize(
    ("settings", "days"), [("", (7, 30)), ("keep_completed_days=0.5\nkeep_other_days=2", (0.5, 2))]
)
def test_both_sides_of_each_boundary(any_store, settings, days):
    Path("snapguard.toml").write_text(settings)
    with freeze_time(THEN) as clock:
        make_run("completed")
        make_run("failed", "failed")
        with snapguard.run("paused") as run:
            run.ledger.add(["open work"])
        for limit, due in zip(days, (["completed"], ["failed", "paused"]), strict=True):
            clock.move_to(THEN + timedelta(limit, -1))
            assert removed(prune()) == []
            clock.move_to(THEN + timedelta(limit, 1))
            assert removed(prune()) == due
    assert run_ids() == []


def test_age_counts_from_the_last_work_and_a_hold_is_not_work():
    with freeze_time(THEN) as clock:
        make_run("resumed")
        make_run("held")
        clock.move_to(THEN + timedelta(6))
        make_run("resumed")
        command("hold", "held")
        clock.move_to(THEN + timedelta(8))
        assert prune().kept == {"held": "held", "resumed": "recent"}
        command("hold", "held", "--release")
        assert removed(prune()) == ["held"]


def test_a_pruned_run_is_refused_until_it_is_forgotten(any_store, no_wait):
    make_run()
    assert "Would remove 'r'" in command("prune", "--dry-run", "--archive", "old")
    assert (run_ids(), Path("old").exists()) == (["r"], False)
    assert "no tombstone" in command("prune", "--forget", "r", code=1)
    assert "Removed 'r'" in command("prune")
    command("prune")
    command("prune", "--forget", "r", "--dry-run")
    with pytest.raises(snapguard.RunPruned):
        make_run()
    assert effects() == ["ana", "bo"]
    command("prune", "--forget", "r")
    make_run()
    assert effects() == ["ana", "bo"] * 2


def test_it_frees_the_space_and_cleans_leftovers(store, no_wait):
    make_run()
    (store / "scratch" / "new-0123").mkdir()
    assert len(prune(dry_run=True).leftovers) == len(prune().leftovers) == 1
    assert snapguard.connect()._journals.backend.size() < 200
    assert snapguard.connect().check().leftovers == []


def test_what_matters_stays_however_old(any_store, no_wait):
    for run_id in ("old", "held", "ticket", "bad body"):
        make_run(run_id)
    make_run("dirty", "dirty")
    make_run("keyless", store=snapguard.connect(keys=[OTHER_KEY]))
    store = snapguard.connect()
    store.hold("held")
    spoil("bad body", 4)
    unreported = r.Began(3, "hooked", (b"id",), b"", b"key", None, ticket="t1")
    store._journals.journal("ticket").transact(lambda draft: draft.add(unreported, r.Intent({})))
    agent = script("with snapguard.run('killed'):\n    guard(lambda: die(), name='die')()")
    assert python(agent).returncode == KILLED
    with snapguard.run("live"):
        for dry_run in (True, False):
            report = prune(dry_run=dry_run)
            assert removed(report) == ["old"]
            # A server may not yet have noticed that the killed owner's connection is gone.
            assert report.kept.pop("killed") in (
                "dirty",
                *["live"] * (not store._journals.backend.embedded),
            )
            assert report.kept == {
                "dirty": "dirty",
                "held": "held",
                "live": "live",
                "ticket": "dirty",
            }
            assert [(p.run_id, p.kind) for p in report.skipped] == [
                ("bad body", "damaged"),
                ("keyless", "no key"),
            ]
    assert "Skipped (damaged)" in command("prune")


@pytest.mark.parametrize("meanwhile", ["held", "entered", "entered and left"])
def test_a_run_that_changes_after_the_decision_stays(any_store, no_wait, monkeypatch, meanwhile):
    make_run()
    remove = retention._remove

    def raced(*arguments):
        if meanwhile == "held":
            snapguard.connect().hold("r")
        else:
            with snapguard.run("r"):
                send("cy")
                if meanwhile == "entered":
                    return remove(*arguments)
        return remove(*arguments)

    monkeypatch.setattr(retention, "_remove", raced)
    assert prune(archive="old").kept == {"r": "live" if meanwhile == "entered" else "changed"}
    assert list(Path().glob("old/*")) == []
    make_run()
    assert effects().count("ana") == 1


def test_an_archive_goes_back_over_its_tombstone_and_an_older_export_does_not(any_store, no_wait):
    make_run("a/b é")
    command("export", "a/b é", "stale")
    with snapguard.run("a/b é"):
        send("cy")
    archive = command("prune", "--archive", "deep/old", "--json")["removed"][0]["archive"]
    assert "prune --forget" in command("import", "stale", "--restore", code=1)
    assert "import --restore" in command("import", archive, code=1)
    command("import", archive, "--restore")
    with snapguard.run("a/b é"):
        send("cy")
    assert effects() == ["ana", "bo", "cy"]
    assert snapguard.connect()._journals.backend.tombstones() == {}


def test_a_later_run_with_the_same_id_keeps_the_earlier_archive(no_wait):
    for _ in range(2):
        make_run()
        prune(archive="old")
        snapguard.connect().forget("r")
    assert len(list(Path("old").iterdir())) == 2


def test_a_run_stays_unless_its_archive_is_written_and_reads_back(no_wait, monkeypatch):
    make_run()
    Path("file").touch()
    assert "not a folder" in command("prune", "--archive", "file", code=1)
    assert "could not be archived" in command("prune", "--archive", "file/old", code=1)
    write = retention.runfile.write

    def lossy(journal, keyring, path, **options):
        write(journal, keyring, path, **options)
        path.write_bytes(path.read_bytes()[:-9] + bytes(9))

    monkeypatch.setattr(retention.runfile, "write", lossy)
    assert "could not be archived" in command("prune", "--archive", "old", code=1)
    assert run_ids() == ["r"]


def test_a_disk_that_fills_during_a_long_run_is_announced_once(monkeypatch, caplog):
    store = snapguard.connect()
    with snapguard.run("r", store=store):
        monkeypatch.setattr(store._journals.backend, "free_space", lambda: 5 << 20)
        for number in range(2 * session._STEPS_BETWEEN_DISK_CHECKS):
            send(number)
    assert caplog.text.count("has 5 MiB left") == 1


def test_no_key_at_all_is_an_error(no_wait, monkeypatch):
    make_run()
    monkeypatch.delenv("SNAPGUARD_KEY")
    assert "key file" in command("prune", code=1)


@pytest.mark.slow
def test_killed_at_every_point_it_loses_nothing(store, no_wait):
    make_run()
    shutil.copytree(store, "pristine")
    program = script(DIE_AT + "sys.addaudithook(count)\nsnapguard.connect().prune(archive='old')")
    for point in count(1):
        ended = python("-B", program, point)
        assert snapguard.connect().check().ok
        prune(archive="old")
        assert snapguard.connect().check().leftovers == []
        with pytest.raises(snapguard.RunPruned):
            make_run()
        (archive,) = Path("old").iterdir()
        snapguard.connect().import_run(archive, restore=True)
        make_run()
        assert effects() == ["ana", "bo"]
        if ended.returncode != KILLED:
            break
        for folder in (store, "old"):
            shutil.rmtree(folder)
        shutil.copytree("pristine", store)
    assert (ended.returncode, point > 8) == (0, True)


def test_killed_between_archive_and_removal_it_is_finished_by_a_rerun(any_store, no_wait):
    make_run()
    program = script("""
        from snapguard._admin import runfile

        runfile.Reader.verify = lambda self: die()
        snapguard.connect().prune(archive="old")
    """)
    assert python(program).returncode == KILLED
    assert removed(prune(archive="old")) == ["r"]
    (archive,) = Path("old").iterdir()
    snapguard.connect().import_run(archive, restore=True)
    make_run()
    assert effects() == ["ana", "bo"]


@pytest.mark.parametrize("part", ["scratch", "runs/r"])
def test_archives_are_not_put_where_prune_would_remove_them(no_wait, part):
    make_run(store="store")
    with pytest.raises(snapguard.UsageError, match="archives cannot be put"):
        snapguard.connect("store").prune(archive=f"store/{part}")
    assert run_ids("store") == ["r"]


def test_a_disk_too_full_to_prune_loses_nothing_and_says_how_much_to_free(no_wait):
    make_run(store="store")
    # No file may grow past what is said to be free, which a test can arrange without a mount.
    program = script("""
        import resource, shutil, types
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        room = int(sys.argv[1])
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
        shutil.disk_usage = lambda path: types.SimpleNamespace(free=room)
        report = snapguard.connect("store").prune()
        print(len(report.removed), len(report.skipped))
    """)
    full = python("-B", program, 0)
    assert (full.stdout, "Free 64 KiB" in full.stderr) == ("0 1\n", True)
    assert snapguard.connect("store").check().runs == 1
    assert python("-B", program, 64 * 1024).stdout == "1 0\n"
