"""Every sweep here starts real programs and kills them. Most try a few points, to stay quick."""

import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from freezegun import freeze_time

import snapguard
from snapguard._cli import cli
from snapguard.testing import SweepFailed, sweep
from snapguard.testing._program import Starter
from tests.proof.agents import CHECK, FLAWED, PROGRAM, agent
from tests.support import script

pytestmark = pytest.mark.slow


def command_line(*arguments):
    return CliRunner().invoke(cli, ["sweep", *map(str, arguments)])


def outcomes(report):
    return {result.point: result.outcome for result in report.points}


def failure(*arguments, **options):
    with pytest.raises(SweepFailed) as caught:
        sweep(*arguments, **options)
    return caught.value


def test_a_correct_agent_resumes_from_every_point(store):
    result = command_line("--json", "--jobs=2", "--store", store, "--check", CHECK, *agent())
    report = json.loads(result.stdout)
    places = ["entry", "intent:send", "body:send", "outcome:send", "exit"]
    points = [f"{when}-{place}:1" for place in places for when in ("before", "after")]
    assert [(point["point"], point["outcome"]) for point in report["points"]] == [
        (point, "resumed") for point in (*points, "after-end:1")
    ]
    assert (result.exit_code, report["ok"]) == (0, True)
    assert "tools really run" in result.stderr and "[11/11]" in result.stderr
    assert not store.exists()


@pytest.mark.parametrize(("flaw", "point"), FLAWED.items())
@pytest.mark.slow
def test_the_sweep_finds_a_flaw_and_names_the_point_even_if_dirty_is_allowed(flaw, point):
    result = command_line("--allow-dirty", "--jobs=2", "--check", CHECK, "--", *agent(flaw))
    assert result.exit_code == 1
    assert f"failed     {point}" in result.stdout
    assert f"reproduce: snapguard sweep --point {point}" in result.stdout
    assert "The check exited with 1" in result.stdout
    assert "resumed    before-entry:1" in result.stdout


def test_an_agent_that_works_around_a_dirty_step_fails():
    error = failure(agent("resends"), CHECK, point="after-body:send:1", allow_dirty=True)
    assert outcomes(error.report) == {"after-body:send:1": "failed"}


def test_an_unguarded_effect_after_the_last_write_fails(capsys):
    log = '"$SNAPGUARD_SWEEP_DIR/log"'
    error = failure(f"{PROGRAM}; echo x >> {log}", f'test "$(cat {log})" = x', point="after-end:1")
    assert outcomes(error.report) == {"after-end:1": "failed"}
    warning, progress = capsys.readouterr().err.splitlines()
    assert "tools really run" in warning
    assert progress == "[1/1] failed     after-end:1  (after the program has finished)"


def test_a_recovery_that_hangs_is_not_a_stop_for_a_decision(monkeypatch):
    def run(self, command, launch, environment):
        problem = start(self, command, launch, environment)
        return start(Starter(0.01), "sleep 600", launch, {}) if problem == stopped else problem

    # Only the recovery gets the short timeout, so a slow machine changes nothing.
    start, stopped = Starter.run, "exited with 1"
    monkeypatch.setattr(Starter, "run", run)
    error = failure(agent("cautious"), CHECK, point="after-body:send:1", allow_dirty=True)
    assert "still running" in error.report.points[0].reason


def test_the_printed_command_reproduces_the_failure():
    error = failure(agent("idempotent"), ["sh", "-c", CHECK], point="after-body:send:1")
    (result,) = error.report.points
    assert "after the body of send, call 1" in str(error) and "send" in result.timeline
    again = command_line("--json", *shlex.split(result.reproduce)[2:])
    assert json.loads(again.stdout)["points"][0]["reproduce"] == result.reproduce
    assert again.exit_code == 1


def test_a_stop_for_a_decision_passes_only_if_allowed():
    points = ["--point=before-body:send:1", "--point=after-body:send:1"]
    allowed = command_line("--allow-dirty", *points, "--check", CHECK, "--", *agent("cautious"))
    assert (allowed.exit_code, allowed.stdout.count("the check passes")) == (0, 2)
    error = failure(agent("cautious"), CHECK, point="after-intent:send:1")
    assert outcomes(error.report) == {"after-intent:send:1": "dirty"}


def test_a_body_that_was_cut_short_is_reported_as_not_judged():
    program = script("""
        inner = guard(lambda: None, name="inner step+")
        with snapguard.run("r"):
            guard(lambda: inner(), name="outer")()
    """)
    point = "after-outcome:inner%20step%2B:1"
    report = sweep([sys.executable, program], "true", point=point, allow_dirty=True)
    (result,) = report.points
    assert (result.outcome, "not judged" in result.reason) == ("dirty", True)
    assert report.summary().endswith("not judged at 1 of them.")


def test_depth_two_kills_the_recovery_and_a_seed_fixes_the_sample():
    def starts(folder):
        seen.append((folder / "starts").read_text().count("\n"))

    seen = []
    program = f'echo >> "$SNAPGUARD_SWEEP_DIR/starts"; {PROGRAM}'
    with freeze_time("2031-01-01"):
        report = sweep(program, starts, depth=2, sample=1, seed=3)
    first, second = outcomes(report)
    assert seen == [1, 2, 3] and second.startswith(f"{first}+")
    assert f"2 points of {report.found} (seed 3): 2 resumed." == str(report)
    assert list(outcomes(sweep(program, starts, sample=1, seed=3))) == [first]


def test_points_count_across_processes_and_the_whole_program_dies():
    script("""
        if sys.argv[1] == "b":
            os.setsid()
        with snapguard.run("r", store="named-in-code"):
            guard(lambda name: None, name="work")(sys.argv[1])
    """)
    log = '"$SNAPGUARD_SWEEP_DIR/log"'
    loop = f"for n in a b; do {sys.executable} agent.py $n; echo $n >> {log}; done"
    logs = []
    sweep(loop, lambda at: logs.append((at / "log").read_text()), point="after-outcome:work:2")
    assert [log.split() for log in logs] == [["a", "b"], ["a", "a", "b"]]
    assert not Path("named-in-code").exists()


def test_concurrent_calls_are_each_a_point():
    program = script("""
        @guard(idempotent=True)
        async def touch(n):
            open(f"{os.environ['SNAPGUARD_SWEEP_DIR']}/{n}", "w").close()

        async def main():
            async with snapguard.run("r"):
                await asyncio.gather(*map(touch, range(5)))
        asyncio.run(main())
    """)
    report = sweep([sys.executable, program], lambda at: len(os.listdir(at)) == 5, sample=2)
    assert report.found == 5 + 5 * 6


def test_a_point_that_is_not_reached_does_not_pass():
    error = failure(agent(), CHECK, point="after-body:send:2", allow_dirty=True)
    assert error.report.counts == {"resumed": 0, "dirty": 0, "failed": 0, "unreached": 1}


@pytest.mark.parametrize(
    ("command", "check", "cause"),
    [
        ("true", "true", "entered no run"),
        ("printf 'bro\\033ken'; exit 3", "true", r"program exited with 3.*\nbro\\x1bken"),
        ("true", "false", "check exited with 1"),
        ("true", lambda folder: False, "check returned False"),
        ("true", lambda folder: pytest.fail("twice"), "(?s)check raised Failed.*twice"),
    ],
)
def test_nothing_is_killed_until_the_plain_run_has_passed(command, check, cause):
    with pytest.raises(SweepFailed, match=cause):
        sweep(command, check)


def test_a_program_that_hangs_is_ended_even_in_frozen_time():
    with freeze_time("2031-01-01"), pytest.raises(SweepFailed, match="still running after"):
        sweep("sleep 600", "true", timeout=0.05)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_sweep_leaves_nothing_behind(number, tmp_path):
    os.mkfifo("alive")
    (scratch := tmp_path / "scratch").mkdir()
    command = ["sweep", "--check", "true", "--", "sh", "-c", "sleep 600 > alive; true"]
    process = subprocess.Popen(
        [sys.executable, "-m", "snapguard", *command],
        env=os.environ | {"TMPDIR": str(scratch)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    with open("alive") as alive:
        process.send_signal(number)
        assert alive.read() == ""  # returns once the program is dead
    assert process.wait() != 0
    assert list(scratch.iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        (["--", "true"], 2, "--check"),
        (["--check", " ", "--", "true"], 2, "not empty"),
        (["--check", "true", "--point", "7", "--", "true"], 2, "is not a point"),
        (["--check", "true", "--depth", "9", "--", "true"], 2, "at most 3"),
        (["--check", "true", "--timeout", "nan", "--", "true"], 2, "timeout must be"),
        (["--check", "true", "--", "./missing"], 1, "cannot be started"),
    ],
)
def test_bad_input_is_refused_by_name(arguments, code, cause):
    result = command_line(*arguments)
    assert (result.exit_code, cause in result.stderr) == (code, True)


def test_an_async_check_is_refused_because_it_would_never_run():
    async def check(folder): ...

    with pytest.raises(snapguard.UsageError, match="cannot be async"):
        sweep("true", check)
