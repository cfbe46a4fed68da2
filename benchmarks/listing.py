"""How long `snapguard runs` takes to print its first page in a large store.

    python benchmarks/listing.py [--runs 10000] [--store FOLDER|URL]

The target is one second at 10,000 runs, for the whole process. The runs of the first page have 100
steps each. The rest are empty, as a listing never opens them. A store that is named is filled only
once, so that it can be timed again.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import snapguard

KEY = "bGlzdGluZy1iZW5jaG1hcmsta2V5LTAwMDAwMDAwMDA="
PAGE, STEPS, REPEATS, TARGET = 50, 100, 7, 1.0


@snapguard.guard
def send(lead):
    return {"id": lead}


def fill(store, runs):
    names = [f"listing-{n:06}" for n in range(runs)]
    present = {listed.run_id for listed in store._journals.backend.listing()}
    if present - set(names):
        sys.exit(f"{store.location} has other runs. Name an empty store.")
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(
                store._journals.create, [name for name in names[:-PAGE] if name not in present]
            )
        )
    for name in names[-PAGE:]:
        if name not in present:
            with snapguard.run(name, store=store):
                for lead in range(STEPS):
                    send(lead)


def timed(location, runs, *flags):
    command = [sys.executable, "-m", "snapguard", "runs", "--store", location, *flags]
    times = []
    for _ in range(REPEATS):
        started = time.perf_counter()
        printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        times.append(time.perf_counter() - started)
        if printed.count(f"{STEPS} steps") != min(PAGE, runs):
            sys.exit(f"That is not the first page:\n{printed}")
    median = statistics.median(times)
    print(
        f"{' '.join(['snapguard runs', *flags]):28} {runs:,} runs: median {median:.2f} s, "
        f"{min(times):.2f} to {max(times):.2f} s over {REPEATS} tries (target {TARGET:.0f} s)"
    )
    return median


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--store", help="default: a temporary folder")
    options = parser.parse_args()
    os.environ["SNAPGUARD_KEY"] = KEY
    with tempfile.TemporaryDirectory() as folder:
        location = options.store or folder
        fill(snapguard.connect(location), options.runs)
        medians = [timed(location, options.runs, *flags) for flags in ([], ["--attention"])]
    sys.exit(max(medians) > TARGET)


if __name__ == "__main__":
    main()
