"""subprocess and asyncio's processes. Only a program that never started is a refusal."""

import os
from typing import Any

from snapguard._tools.clients.evidence import frames, is_a, raised_in
from snapguard._tools.clients.reading import Reading, failure, refusal

# Where a spawn raises, and what it calls the program there.
_SPAWNS = {
    ("subprocess", "_execute_child"): "orig_executable",
    ("subprocess", "_posix_spawn"): "executable",
}


def of_result(process: Any) -> Reading:
    """A process is not polled, so that its reading does not depend on a race."""
    if process.returncode is None:
        return Reading("failure", "a process that was not waited for")
    return Reading("failure" if process.returncode else "success", _ending(process.returncode))


def of_error(error: Any) -> Reading:
    if is_a(error, "CalledProcessError"):
        return Reading("failure", _ending(error.returncode))
    if isinstance(error, OSError) and error.filename and (name := _SPAWNS.get(raised_in(error))):
        program = frames(error)[-1].f_locals.get(name)
        if program and os.fspath(error.filename) == os.fspath(program):  # and not the `cwd`
            return refusal("a program that could not be started", is_proven=True)
    return failure(error)


def _ending(code: int) -> str:
    return f"signal {-code:d}" if code < 0 else f"exit status {code:d}"
