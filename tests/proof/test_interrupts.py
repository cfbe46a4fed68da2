import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.proof.effort import SCALE, SEED, tally

pytestmark = pytest.mark.slow


def test_no_interrupt_is_swallowed_repeats_an_effect_or_holds_the_run():
    interrupts = 500 * SCALE if SCALE > 1 else 150
    program = Path(__file__).with_name("interrupted.py")
    command = [sys.executable, program, str(interrupts), str(SEED)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    report = json.loads(done.stdout)
    assert report.pop("faults") == []
    assert report["interrupts"] == interrupts
    tally.update(report)
