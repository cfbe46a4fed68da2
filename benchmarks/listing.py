"""How long `snapguard runs` takes to print its first page in a large store.

    python benchmarks/listing.py

It prints Markdown, and exits 1 on a missed target. The runs of the first page have 100 steps each.
The rest are empty, as a listing never opens them. The stores take turns, so that a busy moment
slows all alike. It needs Postgres's binaries.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from report import table

import snapguard

sys.path.append(str(Path(__file__).resolve().parent.parent))
from tests import cluster
from tests.support import KEY

PAGE, STEPS, ROUNDS, FEW = 50, 100, 9, 100
SIZES = {"Folder": (FEW, 10_000), "Postgres": (FEW, 10_000, 100_000)}
MOST_SECONDS_IN_A_FOLDER, MOST_GROWTH_ON_POSTGRES = 1, 2


@snapguard.guard
def send(lead):
    return {"id": lead}


def fill(location, runs):
    store, names = snapguard.connect(location), [f"listing-{n:06}" for n in range(runs)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(store._journals.create, names[:-PAGE]))
    for name in names[-PAGE:]:
        with snapguard.run(name, store=store):
            for lead in range(STEPS):
                send(lead)
    if location.startswith("postgres"):
        cluster.sql(location, "VACUUM ANALYZE")  # or the server does so while it is being timed
    return location


def timed(location, *flags):
    command = [sys.executable, "-m", "snapguard", "runs", "--store", location, *flags]
    started = time.perf_counter()
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    if printed.count(f"{STEPS} steps") != PAGE:
        sys.exit(f"That is not the first page:\n{printed}")
    return time.perf_counter() - started


def rows(stores):
    samples = {case: [] for case in stores}
    for _ in range(ROUNDS):
        for case, location in stores.items():
            samples[case].append((timed(location), timed(location, "--attention")))
    medians = {
        case: list(map(statistics.median, zip(*pairs, strict=True)))
        for case, pairs in samples.items()
    }
    for (kind, runs), seconds in medians.items():
        growth = max(many / few for many, few in zip(seconds, medians[kind, FEW], strict=True))
        if kind == "Folder":
            target = f"under {MOST_SECONDS_IN_A_FOLDER} s"
            is_met = max(seconds) < MOST_SECONDS_IN_A_FOLDER
        else:
            target = f"at most {MOST_GROWTH_ON_POSTGRES}×"
            is_met = growth <= MOST_GROWTH_ON_POSTGRES
        figures = (*(f"{one:.2f} s" for one in seconds), f"{growth:.2f}")
        yield (kind, f"{runs:,}", *figures, target, "yes" if is_met else "**no**")


def main():
    os.environ["SNAPGUARD_KEY"] = KEY
    with tempfile.TemporaryDirectory() as folder, cluster.Cluster() as server:
        stores = {
            (kind, runs): fill(
                f"{folder}/{runs}" if kind == "Folder" else server.new_database(), runs
            )
            for kind, sizes in SIZES.items()
            for runs in sizes
        }
        os.sync()
        header = ["Store", "Runs", "`runs`", "`runs --attention`", f"× at {FEW}", "Target", "Met"]
        print(content := table(header, rows(stores)))
    sys.exit("**no**" in content)


if __name__ == "__main__":
    main()
