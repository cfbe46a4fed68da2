"""What a growing memory costs to store and to load.

    python benchmarks/memory.py

Each call adds one random 32-character id to a list in memory. The target is 4 MB for 2,000 calls,
and growth in proportion to the calls.
"""

import logging
import os
import sys
import tempfile
import time
import uuid

import snapguard

KEY = "bGlzdGluZy1iZW5jaG1hcmsta2V5LTAwMDAwMDAwMDA="
TARGET = 4e6


@snapguard.guard
def send(lead):
    return lead


def measure(calls):
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        with snapguard.run("r", store=folder) as run:
            for lead in range(calls):
                run.memory.plan.append(uuid.uuid4().hex)
                send(lead)
        each = (time.perf_counter() - started) / calls
        size = snapguard.inspect("r", folder)._journal.log.size()
        loads = []
        for number in range(calls, 0, -calls // 40 - 1):
            step = snapguard.inspect("r", folder).step(number)  # with nothing at hand
            started = time.perf_counter()
            assert len(step.memory.plan) == number
            loads.append(time.perf_counter() - started)
    print(
        f"{calls:,} calls: {size / 1e6:.1f} MB, {each * 1e3:.1f} ms a call; the slowest of "
        f"{len(loads)} snapshots loads in {max(loads) * 1e3:.0f} ms"
    )
    return size


if __name__ == "__main__":
    os.environ["SNAPGUARD_KEY"] = KEY
    logging.disable()
    sizes = [measure(calls) for calls in (2000, 4000, 8000)]
    sys.exit(sizes[0] > TARGET)
