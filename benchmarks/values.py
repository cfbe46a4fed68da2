"""What a call costs with a very large argument, or with very many credentials.

    python benchmarks/values.py [--megabytes 100]

Each case is one guarded call in a new process, and is given in processor time.
"""

import argparse
import base64
import hashlib
import json
import os
import resource
import subprocess
import sys
import tempfile
import time

import snapguard
from snapguard._journal.keys import new_key

PROSE = "The author passed the key to a well-known designer: see the notes, page 19.\n"
ROW = json.dumps({"id": 7, "name": "user_7", "url": "https://example.com/7", "at": "03:04:05"})
LARGE = {
    "one letter": lambda size: "x" * size,
    "base64": lambda size: base64.b64encode(os.urandom(size * 3 // 4)).decode(),
    "random bytes": os.urandom,
    "prose": lambda size: PROSE * (size // len(PROSE)),
    "prose, nested in 100 parts": lambda size: {
        "files": [{"text": PROSE * (size // 100 // len(PROSE))} for _ in range(100)]
    },
    "JSON text": lambda size: ROW * (size // len(ROW)),
}
COUNTS = (1000, 4000, 16000)


def seconds(work) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def measure(case: str, size: int) -> str:
    call = snapguard.guard(lambda value: None, name="call")
    with snapguard.run("values"):
        call("warm up with a token=made-up")
        if case not in LARGE:
            users = [{"name": f"u{n}", "password": f"made-up-{n:08}"} for n in range(int(case))]
            return f"{case} credentials: {seconds(lambda: call(users)):.2f} s"
        value = LARGE[case](size)
        took = seconds(lambda: call(value))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    content = b"x" * size
    hashing = seconds(lambda: hashlib.sha256(content))
    return f"{case}: {took:.1f} s, {took / hashing:.0f} times SHA-256, {peak} MB at the peak"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=100)
    parser.add_argument("--case", help="run only this one, in this process")
    options = parser.parse_args()
    if options.case:
        with tempfile.TemporaryDirectory() as folder:
            os.environ.update(SNAPGUARD_STORE=f"{folder}/store", SNAPGUARD_KEY=new_key())
            print(measure(options.case, options.megabytes * 10**6))
        return
    for case in (*LARGE, *map(str, COUNTS)):
        subprocess.run([sys.executable, *sys.argv, "--case", case], check=True)


if __name__ == "__main__":
    main()
