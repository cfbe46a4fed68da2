"""How long a Claude Code hook takes, as a whole process, on a run that has many steps.

    python benchmarks/hook.py [--steps 2000] [--rounds 20]

Exits with 1 if any event's median misses the target.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

import snapguard
from snapguard._engine import outside
from snapguard._engine.endings import Ending
from snapguard._journal.keys import new_key
from snapguard._model.executors import Outsider, Ticket
from snapguard._os import processes
from snapguard._tools.call import Call
from snapguard._tools.policy import Policy
from snapguard._tools.tool import Bound, Tool
from snapguard.integrations._hooks.claude_settings import hook_command

TARGET_MS = 400
SESSION = "7d0c1f6e-52b1-4a53-9c1e-0b6f3f1d2a44"
RESPONSE = {"stdout": "collected 40 items\n" * 50, "stderr": "", "interrupted": False}


def fill(steps: int) -> None:
    """The same records as hooks write, without a process for each."""
    store = snapguard.connect()
    journal = store._journals.journal(SESSION, create=True)
    tool = Tool(Policy(store._journals.settings).rule("Bash").options)
    outsider = Outsider(SESSION, "", processes.describe(os.getpid()))
    for number in range(steps):
        call = Call(journal, tool, Bound({"command": f"pytest tests/test_{number}.py"}))
        ticket = Ticket(f"toolu_{number:024}", outsider)
        outside.begin(call, ticket, time.time())
        outside.report(call, ticket, Ending(RESPONSE))
    journal.log.close()


def timed(event: str, number: int) -> tuple[float, float]:
    """Milliseconds on the clock and on the processor."""
    fields = {
        "hook_event_name": event,
        "session_id": SESSION,
        "cwd": os.getcwd(),
        "source": "compact",
        "tool_name": "Bash",
        "tool_input": {"command": f"make target-{number}"},
        "tool_use_id": f"timed_{number}",
        "tool_response": RESPONSE,
    }
    began, used = time.perf_counter(), sum(os.times()[2:4])
    subprocess.check_output(hook_command(None), shell=True, input=json.dumps(fields).encode())
    return (time.perf_counter() - began) * 1000, (sum(os.times()[2:4]) - used) * 1000


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=20)
    options = parser.parse_args()
    times = {"PreToolUse": [], "PostToolUse": [], "SessionStart": []}
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ.pop("SNAPGUARD_RUN", None)
        os.environ.update(SNAPGUARD_STORE=f"{folder}/store", SNAPGUARD_KEY=new_key())
        fill(options.steps)
        for number in range(options.rounds):
            for event, samples in times.items():
                samples.append(timed(event, number))
        done = sum(step.status == "done" for step in snapguard.inspect(SESSION).steps())
        assert done == options.steps + options.rounds, "the hooks did not record their steps"

    print(f"{options.steps:,} steps, {options.rounds} rounds, target under {TARGET_MS} ms")
    medians = []
    for event, samples in times.items():
        clock, processor = zip(*samples, strict=True)
        medians.append(statistics.median(clock))
        print(
            f"{event:13} median {medians[-1]:4.0f} ms, slowest {max(clock):4.0f} ms, "
            f"processor {statistics.median(processor):4.0f} ms"
        )
    return int(max(medians) >= TARGET_MS)


if __name__ == "__main__":
    sys.exit(main())
