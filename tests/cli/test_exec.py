import os
import pty
import select
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from click.testing import CliRunner

import snapguard
from snapguard._cli import cli, supervise, watchdog
from tests import support
from tests.support import effects

EFFECT = "echo $SNAPGUARD_ATTEMPT >> effects"


def execute(*options, script=EFFECT):
    command = ["exec", "r", *options, "--", "sh", "-c", script]
    return CliRunner().invoke(cli, command, catch_exceptions=False)


def start(*options, script):
    command = ("-m", "snapguard", "exec", "r", *options, "--", "sh", "-c", script)
    return support.start(*command, start_new_session=True)


def statuses():
    return [step.status for step in snapguard.inspect("r").steps()]


def add(*targets, length=1):
    with snapguard.run("r") as run:
        run.ledger.add(targets, length)


def test_streams_and_the_exit_code_pass_through():
    script = "cat; echo err >&2; exit 7"
    result = support.cli("exec", "r", "--", "sh", "-c", script, input="in\n")
    assert (result.returncode, result.stdout, result.stderr[:4]) == (7, "in\n", "err\n")
    assert statuses() == ["dirty"]


@pytest.mark.parametrize(("repeat", "runs"), [("reuse", 1), ("refuse", 1), ("run", 2)])
def test_a_finished_command_follows_repeat(repeat, runs):
    execute("--repeat", repeat)
    again = execute("--repeat", repeat)
    assert (again.exit_code, len(effects())) == (0, runs)
    assert ("Already done" in again.stderr) == (runs == 1)


def test_the_command_line_is_the_identity_unless_there_is_a_key():
    execute(script="echo a >> effects")
    execute(script="echo b >> effects")
    execute("--key", "k", script="echo c >> effects")
    CliRunner().invoke(cli, ["exec", "r", "--key", "k", "--", "touch", "other"])
    assert (effects(), Path("other").exists()) == (["a", "b", "c"], False)


def test_a_name_is_the_tool_and_part_of_the_identity():
    for name in ("drain", "patch", "drain"):
        execute("--name", name)
    tools = [step.tool for step in snapguard.inspect("r").steps()]
    assert (tools, effects()) == (["drain", "patch"], ["1", "1"])


def test_a_changed_credential_is_not_a_new_call_and_is_not_stored():
    codes = [execute(script=f"{EFFECT} # --token {t}").exit_code for t in ("hunter2", "hunter3")]
    assert (codes, effects()) == ([0, 75], ["1"])
    assert "hunter" not in str(snapguard.inspect("r").step(1).shown_args())


def test_a_failure_is_dirty_and_only_an_idempotent_command_is_retried():
    script = 'echo $SNAPGUARD_IDEMPOTENCY_KEY >> effects; [ "$SNAPGUARD_ATTEMPT" = 2 ]'
    assert execute("--compensation", "undo {argv[0]}", script=script).exit_code == 1
    refused = execute(script=script)
    assert refused.exit_code == 75
    assert "undo sh" in refused.stderr
    assert "snapguard resolve r 1" in refused.stderr
    assert execute("--idempotent", script=script).exit_code == 0
    assert effects() == [snapguard.inspect("r").step(1).idempotency_key] * 2


@pytest.mark.parametrize(("answer", "code", "runs"), [(0, 0, 1), (1, 0, 2), (2, 75, 1)])
def test_reconcile_decides_about_a_dirty_step(answer, code, runs):
    execute("--key", "k", script=f"{EFFECT}; exit 1")
    check = f'[ "$SNAPGUARD_STEP" = 1 ] || exit 9; exit {answer}'
    assert (execute("--key", "k", "--reconcile", check).exit_code, len(effects())) == (code, runs)


def test_a_check_for_one_position_never_settles_another():
    add("a", length=2)
    execute("--target", "a", script="exit 1")
    assert execute("--target", "a", "--position", "2", "--reconcile", "true").exit_code == 75
    assert (statuses(), effects()) == (["dirty"], [])


@pytest.mark.parametrize("option", ["--name", "--key"])
def test_another_command_at_a_taken_position_is_refused_and_not_called_done(option):
    add("a")
    first, other, again = (execute("--target", "a", option, n) for n in ("drain", "patch", "drain"))
    assert (first.exit_code, other.exit_code, again.exit_code, effects()) == (0, 75, 0, ["1"])
    assert "its own --position" in other.stderr


def test_a_position_that_was_imported_or_closed_is_done():
    with snapguard.run("r") as run:
        run.ledger.add(["a", "b"], length=2, reached={"a": 1})
        run.ledger.close("b", "replied")
    assert ([execute("--target", target).exit_code for target in "ab"], effects()) == ([0, 0], [])


def test_a_check_for_one_tool_never_settles_another():
    add("a")
    execute("--target", "a", "--name", "drain", script="exit 1")
    assert execute("--target", "a", "--name", "patch", "--reconcile", "exit 1").exit_code == 75
    assert (statuses(), effects()) == (["dirty"], [])


def test_the_same_command_from_another_folder_is_not_run_and_says_so(monkeypatch):
    execute()
    assert "folder" not in execute().stderr
    Path("other").mkdir()
    monkeypatch.chdir("other")
    again = execute()
    assert (again.exit_code, statuses(), os.listdir()) == (0, ["done"], [])
    assert "another folder" in again.stderr


def test_a_target_advances_only_on_verify():
    add("a")
    options = ("--target", "a", "--verify", "test -e confirmed")
    assert [execute(*options).exit_code for _ in range(2)] == [1, 75]
    Path("confirmed").touch()
    assert execute(*options).exit_code == 0
    assert (effects(), snapguard.inspect("r").ledger["a"].bucket) == (["1"], "passed")


def test_the_command_sees_its_step(store):
    add("a b", length=2)
    execute("--target", "a b")
    names = ("RUN_ID", "STEP", "TARGET", "POSITION", "ATTEMPT", "STORE", "RUN")
    script = "printf '%s\\n' " + " ".join(f'"$SNAPGUARD_{name}"' for name in names) + " > effects"
    execute("--target", "a b", "--position", "2", script=script)
    assert effects() == ["r", "2", "a b", "2", "1", str(store), ""]


def test_every_refusal_runs_nothing_and_exits_75(monkeypatch):
    refusals = {"no run": execute("--target", "a")}
    with snapguard.run("r") as run:
        run.ledger.add(["a", "x"], length=3)
        run.ledger.block("x", "on leave")
        busy = support.cli("exec", "r", "--", "sh", "-c", EFFECT)
    refusals["on leave"] = execute("--target", "x")
    refusals["next position is 1"] = execute("--target", "a", "--position", "2")
    refusals["no target"] = execute("--target", "b")
    Path("file").touch()
    refusals["file"] = execute("--store", "file/store")
    monkeypatch.setenv("SNAPGUARD_KEY", support.OTHER_KEY)
    refusals["key"] = execute()
    for cause, result in refusals.items():
        assert (result.exit_code, cause in result.stderr) == (75, True), result.stderr
    assert (busy.returncode, "--wait" in busy.stderr, effects()) == (75, True, [])


def test_wait_takes_turns_with_another_exec():
    with start(script="echo up; read go; echo first >> effects") as first:
        first.stdout.readline()
        with start("--wait", "200", script="echo second >> effects") as second:
            first.communicate("\n")
    assert (second.returncode, effects()) == (0, ["first", "second"])


@pytest.mark.parametrize(
    "options",
    [
        ("--key", ""),
        ("--verify", " "),
        ("--position", "2"),
        ("--timeout", "nan"),
        ("--target", "a", "--repeat", "run"),
    ],
)
def test_wrong_options_run_nothing(options):
    assert (execute(*options).exit_code, effects()) == (2, [])


def test_an_option_of_the_command_is_never_taken_for_one_of_exec():
    result = CliRunner().invoke(cli, ["exec", "r", "touch", "made", "--key", "x"])
    assert (result.exit_code, Path("made").exists()) == (2, False)


def test_a_command_that_cannot_start_is_not_applied():
    def code():
        return CliRunner().invoke(cli, ["exec", "r", "--", "./tool"]).exit_code

    assert code() == 127
    Path("tool").write_text("#!/bin/sh\n")
    assert code() == 126
    Path("tool").chmod(0o700)
    assert (code(), statuses()) == (0, ["not_applied", "not_applied", "done"])


# Each of these holds standard output open, so its end proves that all of them are gone.
ESCAPE = shlex.join(
    [sys.executable, "-S", "-c", "import os,time;os.setsid();print(flush=True);time.sleep(900)"]
)
FAMILY = f"trap '' TERM; (env -i sleep 900 &); ({ESCAPE} &); sleep 900"


def test_a_timeout_kills_all_that_the_command_started():
    with start("--timeout", "0.5", script=FAMILY) as process:
        process.communicate(timeout=100)
    assert (process.returncode, snapguard.inspect("r").step(1).timed_out) == (124, True)


def test_a_script_that_is_stopped_does_not_go_on_to_its_next_line(monkeypatch):
    # The idle commands spread the pids out, so that no other order puts parents first by chance.
    script = f"""nest() {{
        for _ in 1 2 3 4 5 6 7 8 9; do /bin/true; done
        if [ $1 = 0 ]; then echo $SNAPGUARD_EXEC; read go; else (nest $(($1 - 1))); fi
        {EFFECT}
    }}; nest 60"""
    kill = os.kill
    monkeypatch.setattr(os, "kill", lambda *signalled: (kill(*signalled), time.sleep(0.005)))
    with start(script=script) as process:  # on a busy machine, where a signal takes a while
        watchdog.Family(process.stdout.readline().strip()).send(signal.SIGTERM)
        process.communicate(timeout=100)
    assert (statuses(), effects()) == (["dirty"], [])


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_nothing_outlives_a_killed_exec(kill):
    with start("--key", "k", script=FAMILY) as process:
        process.stdout.readline()
        kill(process.pid, signal.SIGKILL)
        process.communicate(timeout=100)
    assert (execute("--key", "k").exit_code, statuses(), effects()) == (75, ["dirty"], [])


def test_not_applied_is_not_believed_while_the_old_command_lives(monkeypatch):
    options = ("--key", "k", "--idempotent", "--reconcile", "exit 1")
    with start(*options, script="echo $$ $SNAPGUARD_EXEC; read go") as process:
        pid, mark = process.stdout.readline().split()
        (guard,) = watchdog.Family(mark).members() - {int(pid)}
        os.kill(guard, signal.SIGKILL)
        process.kill()
        process.wait()
        with monkeypatch.context() as patched:
            patched.setattr(supervise, "_GRACE", 0.1)
            refused = execute(*options)
        assert (refused.exit_code, effects()) == (75, [])
        assert pid in refused.stderr
        process.communicate("\n")
    assert (execute(*options).exit_code, effects()) == (0, ["2"])


@pytest.mark.parametrize(
    ("trap", "code", "status"), [("", 143, "dirty"), ("trap 'exit 0' TERM;", 0, "done")]
)
def test_a_signal_reaches_the_command_and_its_answer_counts(trap, code, status):
    with start(script=f"{trap} echo up; while :; do sleep 0.05; done") as process:
        process.stdout.readline()
        process.terminate()
        process.communicate(timeout=100)
    assert (process.returncode, statuses()) == (code, [status])


def test_a_signal_during_reconcile_starts_nothing():
    execute("--key", "k", script="exit 1")
    check = "trap 'exit 1' TERM; kill $PPID; while :; do sleep 0.05; done"
    with start("--key", "k", "--reconcile", check, script=EFFECT) as process:
        process.communicate(timeout=100)
    assert (process.returncode, statuses(), effects()) == (143, ["dirty"], [])


def test_at_a_terminal_prompts_work_and_ctrl_c_ends_the_loop():
    script = "read word < /dev/tty; echo $word >> effects; echo heard; read more"
    command = shlex.join([sys.executable, "-m", "snapguard", "exec", "r", "--", "sh", "-c", script])
    login = (
        "import os,signal,sys;os.login_tty(0);signal.signal(2,signal.SIG_DFL);"
        "os.execvp('bash',['bash','-c',sys.argv[1]])"
    )
    keyboard, terminal = pty.openpty()
    loop = f"{command}; echo went-on >> effects"
    with subprocess.Popen([sys.executable, "-S", "-c", login, loop], stdin=terminal) as shell:
        try:
            os.write(keyboard, b"yes\n")
            seen = b""
            while b"heard" not in seen:
                assert select.select([keyboard], [], [], 100)[0], seen
                seen += os.read(keyboard, 1000)
            os.write(keyboard, b"\x03")
            shell.wait(100)
        finally:
            os.close(keyboard)
            os.close(terminal)
    assert (shell.returncode, effects(), statuses()) == (-signal.SIGINT, ["yes"], ["dirty"])


def test_a_marked_process_is_found_until_it_ends():
    mark = f"test-{os.getpid()}"
    with subprocess.Popen(["/bin/cat"], stdin=subprocess.PIPE, env={watchdog.MARK: mark}) as cat:
        assert watchdog.Family(mark).members() == {cat.pid}
        cat.stdin.close()
        os.waitid(os.P_PID, cat.pid, os.WEXITED | os.WNOWAIT)
        assert watchdog.Family(mark, cat.pid).members() == set()


def test_a_replayed_command_says_that_it_did_not_run():
    execute()
    command = (sys.executable, "-m", "snapguard", "exec", "r", "--", "sh", "-c", EFFECT)
    replayed = support.cli("replay", "r", "--", *command)
    assert (replayed.returncode, effects()) == (0, ["1"])
    assert "Already done by step 1" in replayed.stderr
