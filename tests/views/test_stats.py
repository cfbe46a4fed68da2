import time
from contextlib import suppress

import snapguard
from snapguard import guard
from tests.cli.looking import data, post, posted, snap


def test_percentiles_are_ranks_of_the_recorded_times():
    tool = guard(name="t")(lambda n: time.sleep(n % 7 / 2000))
    with snapguard.run("r") as run:
        for n in range(40):
            tool(n)
        times = sorted(step.duration for step in run.steps())

    [found] = snapguard.connect().stats("r").tools

    assert (found.calls, found.p50, found.p95, found.max) == (40, times[19], times[37], times[39])


def test_counts_and_snapshot_sizes_in_one_run_and_in_all():
    posted("first", "a", "b", "c", dirty=["b", "c"])
    with snapguard.run("first") as run:
        run.resolve(2, applied=True)
        post("a")
    with snapguard.run("second") as run:
        run.memory.goal = "x" * 10_000
        post("a")

    [one], [both] = data("stats", "first")["tools"], data("stats")["tools"]

    assert [one[name] for name in ("calls", "dirty", "settled", "reused")] == [3, 1, 1, 1]
    assert both["calls"] == 4
    assert both["snapshot_size"]["p50"] < 100
    assert 10_000 < both["snapshot_size"]["max"] < 10_100
    assert "no run 'third'" in snap("stats", "third", code=1).stderr


def test_only_regular_overruns_are_pointed_out():
    def fail(n):
        raise OSError

    slow, once = guard(name="slow", budget=1e-9)(fail), guard(name="once", budget=1e-9)(fail)
    quick = guard(name="quick", budget=1000)(fail)
    with snapguard.run("r"):
        for tool, n in [(once, 0), *((tool, n) for tool in (slow, quick) for n in range(3))]:
            with suppress(OSError):
                tool(n)

    remarks = [line for line in snap("stats").stdout.splitlines() if "regularly" in line]

    assert [line.split()[0] for line in remarks] == ["slow"]
    assert "3 of 3 calls" in remarks[0]


def test_an_empty_store_has_no_calls():
    snap("init")
    assert snap("stats").stdout == "0 calls in 0 runs.\n"
