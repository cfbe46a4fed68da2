import asyncio
import subprocess
from pathlib import Path

import pytest

from tests.support import effects
from tests.tools.clients.judging import Judge


@pytest.fixture
def fate():
    return Judge(lambda: len(effects()))


def shell(then):
    return ["sh", "-c", f"echo ran >> effects; {then}"]


def checked(command):
    return subprocess.check_output(command)


def waited(command):
    with subprocess.Popen(command, close_fds=False) as process:  # which may use posix_spawn
        return process


async def awaited(command):
    process = await asyncio.create_subprocess_exec(*command)
    await process.wait()
    return process


@pytest.fixture(params=[subprocess.run, checked, waited, awaited])
def run(request):
    return request.param


def test_only_exit_0_is_done(fate, run):
    assert fate(run, shell("exit 0")) == "done"
    assert fate(run, shell("exit 3")) == "dirty"
    assert fate(run, shell("kill $$")) == "dirty"
    assert fate(run, shell("./missing 2> /dev/null")) == "dirty"


def test_a_program_that_never_started_is_not_applied(fate, run):
    Path("text").write_text("")
    for program in ("no-such-program", "./missing", Path("missing").absolute(), "./text"):
        assert fate(run, [program]) == "not_applied"


def test_a_missing_file_that_is_not_the_program_is_dirty(fate):
    def build():
        subprocess.run(shell("true"))
        return Path("report").read_text()

    assert fate(build) == "dirty"
    assert fate(subprocess.run, shell("true"), cwd="missing") == "dirty"
    assert isinstance(fate.got, FileNotFoundError)


def test_a_timeout_is_dirty(fate):
    assert fate(subprocess.run, ["sleep", "60"], timeout=0.01) == "dirty"


def test_a_process_that_is_still_running_is_dirty(fate):
    assert fate(subprocess.Popen, ["cat"], stdin=subprocess.PIPE) == "dirty"
    with fate.got as process:
        assert process.poll() is None
