import os
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import snapguard
from snapguard import NoActiveRun, RunBusy, guard
from tests.support import KEY, KILLED, OTHER_KEY, effects, python, script, start


@guard
def send(to):
    return snapguard.current_step().run_id


def enter(run_id="r", **options):
    with snapguard.run(run_id, **options) as run:
        return run


def test_any_text_is_a_run_id(store):
    ids = ["a", "A", "../x", "a/b", ".", "\0", "é" * 200, "e\u0301", "é", "\udcff", " ", "-n"]
    for run_id in ids * 2:
        with snapguard.run(run_id):
            assert send("ana") == run_id
    assert len(list((store / "runs").iterdir())) == len(ids)
    assert sorted(row.run_id for row in snapguard.connect()._journals.backend.listing()) == sorted(
        ids
    )


@pytest.mark.parametrize(
    "options",
    [
        {"run_id": ""},
        {"run_id": "x" * 201},
        {"run_id": 7},
        {"resume": "maybe"},
        {"memory": {}},
        {"wait": -1},
        {"max_attempts": 0},
        {"pins": {"model": object()}},
        {"store": "mysql://db"},
        {"store": ""},
    ],
)
def test_bad_options_make_nothing(store, options):
    with pytest.raises(snapguard.UsageError):
        enter(**options)
    assert not store.exists()


def test_resume_modes():
    with pytest.raises(snapguard.RunNotFound):
        enter(resume="must")
    assert not enter(resume="never").resumed
    with pytest.raises(snapguard.RunExists):
        enter(resume="never")
    assert enter(resume="must").resumed


def test_statuses():
    with snapguard.run("r") as run:
        assert run.status == snapguard.inspect("r").status == "running"
    assert run.status == "completed"
    for error, status in ((OSError, "failed"), (KeyboardInterrupt, "interrupted")):
        with pytest.raises(error), snapguard.run("r"):
            raise error
        assert run.status == status
    with snapguard.run("r") as run:
        run.ledger.add(["a"])
    assert run.status == "paused"
    with snapguard.run("dirty") as run, pytest.raises(ZeroDivisionError):
        guard(lambda: 1 / 0)()
    assert run.status == "paused"


def test_no_run_no_call():
    with pytest.raises(NoActiveRun):
        send("ana")
    with snapguard.run("r") as run, ThreadPoolExecutor(1) as pool:
        with pytest.raises(NoActiveRun, match="bind"):
            pool.submit(send, "ana").result()
        bound = run.bind(send)
        assert pool.submit(bound, "ana").result() == "r"
    with pytest.raises(NoActiveRun, match="left"):
        bound("bo")
    with pytest.raises(NoActiveRun):
        run.save()


def test_a_nested_entry_joins_and_any_other_is_busy(store):
    with snapguard.run("r") as run, ThreadPoolExecutor(1) as pool:
        assert enter() is enter(store=store) is pool.submit(run.bind(enter)).result() is run
        with snapguard.run("other"):
            assert send("ana") == "other"
            with snapguard.run("r"):
                assert send("ana") == "r"
        with pytest.raises(RunBusy, match=f"process {os.getpid()}"):
            pool.submit(enter, wait=0.01).result()
        assert snapguard.current_run() is run
        assert send("bo") == "r"


def test_a_dead_owner_is_replaced_at_once_although_its_children_live():
    agent = script("""
        import subprocess
        @guard
        def spawn():
            subprocess.Popen(["cat"], close_fds=False, stdout=subprocess.DEVNULL)
            if not os.fork():
                print("ready", flush=True)
                sys.stdin.read()
                os._exit(0)
            sys.stdin.read()
        with snapguard.run("r"): spawn()
    """)
    with start(agent) as owner:
        owner.stdout.readline()
        with pytest.raises(RunBusy, match=f"process {owner.pid}"):
            enter()
        assert snapguard.inspect("r").step(1).status == "running"
        owner.kill()
        owner.wait()
        assert [step.status for step in enter().steps()] == ["dirty"]


def test_a_forked_child_inherits_nothing(monkeypatch):
    monkeypatch.setenv("SNAPGUARD_RUN", "ambient")
    agent = script("""
        import contextvars
        @guard
        def send(to): effect(to)
        def refused(action):
            try: action()
            except snapguard.SnapguardError as error: print(type(error).__name__, flush=True)
        with snapguard.run("r"):
            send("before")
            if not os.fork():
                refused(lambda: send("child"))
                refused(lambda: contextvars.Context().run(send, "child"))
                refused(snapguard.run("r").__enter__)
                sys.exit()
            os.wait()
            print(snapguard.inspect("r").status)
            send("after")
    """)
    assert python(agent).stdout.split() == ["NoActiveRun", "NoActiveRun", "RunBusy", "running"]
    assert effects() == ["before", "after"]


def test_the_environment_can_name_the_run(monkeypatch):
    monkeypatch.setenv("SNAPGUARD_RUN", "nightly")
    agent = script("""
        import contextvars
        @guard
        def send(to): effect(to)
        send("ana")
        snapguard.current_run().memory.goal = "kept"
        with snapguard.run("nightly"): send("bo")
        with snapguard.run("other"):
            try: contextvars.Context().run(send, "lost its run")
            except snapguard.NoActiveRun: print("refused")
    """)
    assert [python(agent).stdout for _ in range(2)] == ["refused\n"] * 2
    run = snapguard.inspect("nightly")
    assert (effects(), run.status, run.memory.goal) == (["ana", "bo"], "completed", "kept")


def test_the_owner_sees_an_operator_before_its_next_decision():
    acts = [OSError()]

    @guard
    def flaky():
        raise acts.pop()

    with snapguard.run("r"):
        with pytest.raises(OSError):
            flaky()
        python(script('snapguard.connect().operate("r").resolve(1, True, "by hand")'))
        assert flaky() == "by hand"


def test_an_operator_is_not_starved_by_a_busy_owner():
    stop = threading.Event()

    def work():
        for n in iter(lambda: os.urandom(8), None):
            send(n)
            if stop.is_set():
                return

    with snapguard.run("r") as run, ThreadPoolExecutor(1) as pool:
        working = pool.submit(run.bind(work))
        ledger = snapguard.connect().operate("r").ledger
        try:
            for n in range(20):
                ledger.add([n])
        finally:
            stop.set()
        working.result()
        assert run.ledger.counts()["open"] == 20


def test_pins_hold_until_an_operator_accepts_others():
    enter(pins={"model": "a", "temperature": 0}, allow_paths=["out"])
    assert enter().pins == enter(pins={"temperature": 0.0}).pins == {"model": "a", "temperature": 0}
    for changed in ({"allow_paths": ["."]}, {"pins": {"more": 1}}, {"pins": {"model": "b"}}):
        with pytest.raises(snapguard.PinMismatch, match="snapguard pin r"):
            enter(**changed)
    assert snapguard.connect().operate("r").pin()
    assert enter(pins={"model": "b"}, allow_paths=["out"]).pins["model"] == "b"
    with pytest.raises(snapguard.PinMismatch, match='"b" and is now "a"'):
        enter(pins={"model": "a"})


def test_where_the_store_is(tmp_path, monkeypatch, caplog):
    def location():
        return Path(snapguard.connect().location).relative_to(tmp_path).as_posix()

    Path("pyproject.toml").write_text('[tool.snapguard]\nstore = "from-pyproject"\n')
    Path("snapguard.toml").write_bytes('\ufeffstore = "from-toml"\r\n'.encode())
    (tmp_path / "a" / "b").mkdir(parents=True)
    monkeypatch.chdir("a")
    assert location() == "store"
    monkeypatch.delenv("SNAPGUARD_STORE")
    assert location() == "from-toml"
    (tmp_path / "snapguard.toml").unlink()
    assert location() == "from-pyproject"
    (tmp_path / "pyproject.toml").unlink()
    enter()
    assert "SNAPGUARD_STORE" in caplog.text
    monkeypatch.chdir("b")
    assert (location(), enter().resumed) == ("a/.snapguard", True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("stor = 'x'", "'stor'"),
        ("lease = 'soon'", "'lease'"),
        ("lease = 0", "positive"),
        ("=", "TOML"),
    ],
)
def test_a_wrong_setting_names_itself(text, cause):
    Path("snapguard.toml").write_text(text)
    with pytest.raises(snapguard.UsageError, match=cause):
        enter()


def modes(store):
    return {stat.S_IMODE(path.stat().st_mode) & 0o777 for path in (store, *store.rglob("*"))}


def test_the_store_is_private_and_ignored_by_git(store):
    with snapguard.run("r"):
        assert modes(store) == {0o700, 0o600}
    assert (store / ".gitignore").read_text() == "*\n"


def test_a_shared_folder_shares_its_files(store):
    store.mkdir()
    store.chmod(0o2770)
    with snapguard.run("r"):
        assert modes(store) == {0o770, 0o660}


def test_a_folder_with_other_things_in_it_is_not_hidden_from_git(tmp_path):
    Path("code.py").touch()
    enter(store=".")
    assert not Path(".gitignore").exists()
    assert Path("runs/.gitignore").read_text() == "*\n"


def test_where_keys_come_from(tmp_path, monkeypatch, caplog):
    enter("env")
    assert enter("env", store=snapguard.connect(keys=[OTHER_KEY, KEY])).resumed
    monkeypatch.setenv("SNAPGUARD_KEY", f"{OTHER_KEY}, {KEY}")
    enter("first wraps")
    monkeypatch.delenv("SNAPGUARD_KEY")
    Path("keys").write_text(f"# ours\r\n{OTHER_KEY}\r\n", encoding="utf-16")
    monkeypatch.setenv("SNAPGUARD_KEY_FILE", "keys")
    assert enter("first wraps").resumed
    monkeypatch.delenv("SNAPGUARD_KEY_FILE")
    made = tmp_path / "config" / "snapguard" / "keys"
    with pytest.raises(snapguard.KeyUnavailable):
        enter("env")
    assert not made.exists()
    enter("default")
    assert stat.S_IMODE(made.stat().st_mode) == 0o600
    assert "Back it up" in caplog.text


@pytest.mark.parametrize("key", [OTHER_KEY, KEY[:-5], ""])
def test_a_wrong_key_never_starts_the_run_afresh(monkeypatch, key):
    agent = script("""
        with snapguard.run("r"):
            guard(name="send")(effect)("ana")
            die()
    """)
    assert python(agent).returncode == KILLED
    with monkeypatch.context() as wrong:
        wrong.setenv("SNAPGUARD_KEY", key)
        with pytest.raises(snapguard.KeyUnavailable) as refusal:
            enter()
        assert not key or key not in str(refusal.value)
    assert (python(agent).returncode, effects()) == (KILLED, ["ana"])


def test_a_nearly_full_disk_is_announced(monkeypatch, caplog):
    enter()
    assert "disk" not in caplog.text
    monkeypatch.setenv("SNAPGUARD_DISK_WARNING", str(2**60))
    enter()
    assert "snapguard prune" in caplog.text


@pytest.mark.parametrize("address", ["host=db password=sesame", "postgresql:/me:sesame@db/agents"])
def test_what_was_meant_for_a_server_never_becomes_a_folder(address):
    with pytest.raises(snapguard.UsageError, match="postgresql://") as refused:
        snapguard.run("r", store=address).__enter__()
    assert "sesame" not in str(refused.value)
    assert not list(Path().iterdir())
