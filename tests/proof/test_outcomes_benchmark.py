"""A small instance of the benchmark of uncertain outcomes."""

import pytest

from tests.support import ROOT, python

FAULTS = ("Timeout before", "90 s late", "429", "SIGKILL after", "Half a batch, SIGKILL")


@pytest.mark.slow
def test_the_recipe_is_clean_and_the_unguarded_agent_is_not():
    finished = python("-m", "benchmarks.outcomes", "--episodes", 1, "--only", *FAULTS, cwd=ROOT)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    rows = [line.strip("| ").split(" | ") for line in finished.stdout.splitlines()]
    totals = {row[0]: row[1:] for row in rows}
    # Episodes, and those with a duplicate, a lost effect and a call on a person.
    assert totals["Recipe"] == ["8", "0", "0", "0"]
    assert totals["No guard"] == ["8", "4", "0", "0"]
