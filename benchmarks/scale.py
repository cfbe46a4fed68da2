"""snapguard against itself: long runs, concurrency, disk and import time. Prints JSON."""

import asyncio
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

import snapguard

_numbers = itertools.count()
_DEPENDENCIES = "wrapt, msgspec, zstandard, cryptography.hazmat.primitives.ciphers.aead"


@snapguard.guard
def call(n):
    return os.urandom(1024)


@snapguard.guard
async def acall(n):
    return os.urandom(1024)


def memory():
    return snapguard.Memory(plan=[os.urandom(50).hex() for _ in range(10)])


def make_calls(run, count):
    began = time.perf_counter()
    for n in itertools.islice(_numbers, count):
        run.memory.cursors["row"] = n
        call(n)
    return (time.perf_counter() - began) / count


def python(code):
    return subprocess.run([sys.executable, "-c", code], check=True, stdout=subprocess.PIPE).stdout


def late_call():
    with snapguard.run("long", memory=memory()) as long:
        make_calls(long, 50_000)
        ratios = []
        for n in range(9):
            late = make_calls(long, 200)
            with snapguard.run(f"short {n}", memory=memory()) as short:
                make_calls(short, 400)
                ratios.append(late / make_calls(short, 200))
    return statistics.median(ratios)


async def concurrency():
    async def rate(width):
        async def worker(run):
            for n in itertools.islice(_numbers, 640 // width):
                run.memory.cursors["row"] = n
                await acall(n)

        async with snapguard.run(f"async {next(_numbers)}", memory=memory()) as run:
            began = time.perf_counter()
            await asyncio.gather(*(worker(run) for _ in range(width)))
            return 640 / (time.perf_counter() - began)

    return statistics.median([await rate(64) / await rate(1) for _ in range(7)])


def bytes_a_call():
    store = snapguard.connect(os.environ["SNAPGUARD_STORE"] + "-disk")
    with snapguard.run("disk", store=store, memory=memory()):
        for n in range(2000):
            call(n)
    return store._journals.backend.size() / 2000


def import_ratio():
    def seconds(modules):
        timed = f"import time; t = time.perf_counter(); import {modules}"
        return float(python(f"{timed}; print(time.perf_counter() - t)"))

    return statistics.median(seconds("snapguard") / seconds(_DEPENDENCIES) for _ in range(15))


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SNAPGUARD_STORE"] = f"{folder}/store"
        os.environ["SNAPGUARD_KEY"] = "A" * 43 + "="
        figures = {"concurrent": asyncio.run(concurrency()), "bytes": bytes_a_call()}
        print(json.dumps(figures | {"import": import_ratio(), "late_call": late_call()}))


if __name__ == "__main__":
    main()
