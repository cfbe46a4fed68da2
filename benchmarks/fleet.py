"""What a run and a call cost a Postgres server: the figures behind docs/postgres.md.

    python benchmarks/fleet.py [--runs 500] [--calls 20] [--workers 4]

It starts its own server, with fsync on.
"""

import argparse
import base64
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import snapguard

sys.path.append(str(Path(__file__).resolve().parent.parent))
from tests.cluster import Cluster, missing, sql

RUNS_A_DAY = 1_000_000
# Every transaction that writes takes an id, and a snapshot's xmax is the next one.
COUNTERS = """
SELECT (SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables)::float8,
    (pg_current_wal_insert_lsn() - '0/0')::float8,
    pg_snapshot_xmax(pg_current_snapshot())::text::float8
"""


@snapguard.guard
def fetch(number):
    return os.urandom(1024)


def work(url, run_ids, calls):
    store, began = snapguard.connect(url), time.monotonic()
    for run_id in run_ids:
        with snapguard.run(run_id, store=store) as run:
            run.memory.goal = os.urandom(500).hex()
            for number in range(calls):
                run.memory.cursors["row"] = number
                fetch(number)
    return began, time.monotonic()


def measure(cluster, runs, calls, workers):
    """Table bytes, WAL bytes and commits of one run, and the runs finished in a second."""
    url = cluster.new_database()
    snapguard.connect(url)._journals.backend.prepare()
    shares = [[f"run-{n:032}" for n in range(first, runs, workers)] for first in range(workers)]
    [before] = sql(url, COUNTERS)
    with ProcessPoolExecutor(workers, get_context("spawn")) as pool:
        starts, ends = zip(*pool.map(work, [url] * workers, shares, [calls] * workers), strict=True)
    [after] = sql(url, COUNTERS)
    costs = [(now - then) / runs for now, then in zip(after, before, strict=True)]
    return costs, runs / (max(ends) - min(starts))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name, default in (("runs", 500), ("calls", 20), ("workers", 4)):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    if reason := missing() or (min(vars(options).values()) < 1 and "each number must be positive"):
        parser.error(reason)
    runs, calls, workers = options.runs, options.calls, options.workers
    os.environ["SNAPGUARD_KEY"] = base64.urlsafe_b64encode(os.urandom(32)).decode()
    with Cluster() as cluster:
        print(sql(cluster.url(), "SHOW server_version")[0][0], f"on {os.cpu_count()} cores\n")
        empty, _ = measure(cluster, runs, 0, workers)
        full, rate = measure(cluster, runs, calls, workers)
        _, lone_rate = measure(cluster, max(1, runs // workers), calls, 1)

    print(f"| | A run without calls | Each call | {RUNS_A_DAY:,} runs of {calls} calls |")
    print("|---|---|---|---|")
    for name, fixed, whole in zip(
        ("Table bytes", "WAL bytes", "Commits"), empty, full, strict=True
    ):
        each = (whole - fixed) / calls
        print(f"| {name} | {fixed:,.1f} | {each:,.1f} | {whole * RUNS_A_DAY:,.0f} |")
    print(f"\n| Workers | Calls a second | Runs of {calls} calls a day |\n|---|---|---|")
    for count, each_second in ((1, lone_rate), (workers, rate)):
        print(
            f"| {count} | {each_second * calls:,.0f} | {each_second * 86_400 / 1e6:.1f} million |"
        )


if __name__ == "__main__":
    main()
