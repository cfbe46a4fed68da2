"""Starting the user's program and check, and leaving nothing of them behind."""

import subprocess
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import CancelledError
from pathlib import Path

from snapguard._model.errors import UsageError
from snapguard._values.redact import redact_text
from snapguard._values.show import printable
from snapguard.testing._launch import VARIABLE, Launch

Words = str | Sequence[str]  # text is for the shell
OVERDUE = "was still running"
_TAIL_BYTES, _TAIL_LINES = 64 * 1024, 12


class Starter:
    """Runs a sweep's commands within their time limit, and kills what they leave behind."""

    def __init__(self, timeout: float) -> None:
        self._timeout = min(timeout, threading.TIMEOUT_MAX)
        self._live: dict[Launch, int] = {}
        self._stopped = False
        self._lock = threading.Lock()

    def run(self, command: Words, launch: Launch, environment: Mapping[str, str]) -> str | None:
        """How the command went wrong, or None if it exited with 0."""
        process = self._start(command, launch, environment)
        overdue = threading.Event()

        def give_up() -> None:
            overdue.set()
            launch.kill(process.pid)

        # A thread keeps the time, because a test may have frozen the clock.
        timer = threading.Timer(self._timeout, give_up)
        timer.start()
        try:
            process.wait()
        finally:
            timer.cancel()
            timer.join()
            with self._lock:
                del self._live[launch]
            launch.kill(process.pid)
            code = process.wait()
            launch.wait_until_gone()
        if overdue.is_set():
            return f"{OVERDUE} after {self._timeout:g} s"
        if code < 0:
            return f"died of signal {-code}"
        return f"exited with {code}" if code else None

    def _start(
        self, command: Words, launch: Launch, environment: Mapping[str, str]
    ) -> "subprocess.Popen[bytes]":
        # The turn holds the program at its first point until its group is on file.
        with self._lock, launch.turn(), launch.output.open("wb") as output:
            if self._stopped:
                raise CancelledError
            try:
                process = subprocess.Popen(
                    command,
                    shell=isinstance(command, str),
                    env={**environment, VARIABLE: str(launch.folder)},
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
            except OSError as error:
                raise UsageError(f"{command[0]!r} cannot be started: {error.strerror}.") from error
            launch.group.write_text(str(process.pid))
            self._live[launch] = process.pid
            return process

    def stop(self) -> None:
        """The programs are in sessions of their own, where Ctrl-C does not reach them."""
        with self._lock:
            self._stopped = True
            for launch, group in self._live.items():
                launch.kill(group)


def tail(output: Path) -> str:
    with output.open("rb") as file:
        file.seek(max(0, output.stat().st_size - _TAIL_BYTES))
        return last_lines(file.read().decode(errors="replace"))


def last_lines(text: str) -> str:
    lines = redact_text(text).splitlines()[-_TAIL_LINES:]
    return "\n".join(printable(line[:500]) for line in lines)
