"""Count duplicates, lost effects and calls on a person, when a provider leaves outcomes unknown.

    python -m benchmarks.outcomes [--episodes 10] [--seed 0] [--jobs 4] [--only TEXT... | --write]

It exits with 1 if the recipe has any of the three within its bound.
"""

import argparse
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import snapguard
from benchmarks.outcomes import tables
from benchmarks.outcomes.agents import AGENTS
from benchmarks.outcomes.contenders import FOR_BATCHES, FOR_ONE_EFFECT
from benchmarks.outcomes.episode import FORK, Cell, play, warm_up
from benchmarks.outcomes.faults import BATCHES, BEYOND_IT, WITHIN_THE_BOUND

PAGE = Path(__file__).resolve().parents[2] / "docs" / "benchmarks.md"
CELLS = [
    Cell(fault, agent, contender)
    for fault in (*WITHIN_THE_BOUND, *BEYOND_IT, *BATCHES)
    for agent in AGENTS
    for contender in (FOR_BATCHES if fault.is_batch else FOR_ONE_EFFECT)
]


def must_be_clean(cell):
    recipe = "Batch recipe" if cell.fault.is_batch else "Recipe"
    return cell.contender == recipe and cell.fault not in BEYOND_IT


def play_all(cell, episodes, seed):
    return [play(cell, f"{seed}.{n}") for n in range(episodes)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--episodes", type=int, default=10, metavar="N", help="in each cell")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=4, metavar="N", help="episodes at a time")
    part = parser.add_mutually_exclusive_group()
    part.add_argument("--only", nargs="+", default=[""], metavar="TEXT", help="faults named so")
    part.add_argument("--write", action="store_true", help="put the tables in the docs")
    options = parser.parse_args()
    if options.episodes < 1 or options.jobs < 1:
        parser.error("--episodes and --jobs must be 1 or more")
    cells = [cell for cell in CELLS if any(text in cell.fault.label for text in options.only)]
    if not cells:
        parser.error("no fault has that in its name")
    for name in [name for name in os.environ if name.startswith("SNAPGUARD_")]:
        del os.environ[name]
    os.environ["SNAPGUARD_KEY"] = snapguard.Store.new_key()

    started = time.monotonic()
    with ProcessPoolExecutor(options.jobs, FORK, warm_up) as pool:
        played = pool.map(partial(play_all, episodes=options.episodes, seed=options.seed), cells)
        results = dict(zip(cells, played, strict=True))
    made = tables.tables(results)
    print("Cells are: duplicated / lost / left to a person.", *made.values(), sep="\n\n")
    if options.write:
        tables.write(PAGE, made)
    took = time.monotonic() - started
    print(f"\nSeed {options.seed}, {len(cells) * options.episodes} episodes, {took:.0f} s.")
    failed = [cell for cell in cells if must_be_clean(cell) and any(tables.harm(results[cell]))]
    for fault, agent, contender in failed:
        print(
            f"{contender} failed within its bound: {fault.label}, {agent} agent.", file=sys.stderr
        )
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
