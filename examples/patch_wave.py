"""Drain, patch and reboot a fleet, eight hosts at a time. Kill it and run it again.

python examples/patch_wave.py --hosts 40 --broken web-007
"""

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.error import HTTPError

from plumbing.web import request
from standins import output
from standins.fleet import Fleet
from standins.server import serve

import snapguard

ACTIONS = ["drain", "patch", "reboot"]
AT_A_TIME = 8


def job_id(step: snapguard.Step) -> str:
    # One for each attempt: cancelling a lost job must not also cancel its retry.
    return f"{step.idempotency_key}-{step.number}"


def wave(run: snapguard.Run, url: str) -> None:
    def cancel_or_confirm(step: snapguard.Step) -> snapguard.Applied | snapguard.NotApplied:
        # The request may still be on its way. Cancelling turns it away, so no settle_after.
        done = request("POST", f"{url}/jobs/{job_id(step)}/cancel")["done"]
        return snapguard.Applied(job_id(step)) if done else snapguard.NotApplied()

    @snapguard.guard(
        name="work_on",
        target="host",
        position="stage",
        outcome="auto",
        reconcile=cancel_or_confirm,
        compensation="put {host} back in the load balancer",
    )
    def work_on(host: str, stage: int) -> str:
        job = {"id": job_id(snapguard.current_step()), "host": host, "action": ACTIONS[stage - 1]}
        return request("POST", f"{url}/jobs", job)["id"]

    def finish(entry: snapguard.Entry) -> None:
        try:
            for stage in range(entry.next_position, len(ACTIONS) + 1):
                work_on(entry.target, stage)
        except HTTPError as refusal:
            if refusal.code != 422:
                raise
            run.ledger.block(entry.target, f"{ACTIONS[stage - 1]} was refused: {refusal}")

    run.reconcile()
    with ThreadPoolExecutor(AT_A_TIME) as pool:
        while batch := run.ledger.pending(AT_A_TIME):
            run.memory.last_decision = f"the next batch starts at {batch[0].target}"
            list(pool.map(run.bind(finish), batch))
            print(f"{run.ledger.counts()['passed']} of {len(run.ledger)} hosts", flush=True)


def report(run: snapguard.Run, url: str) -> int:
    counts = run.ledger.counts()
    patches = sum(jobs.get("patch", 0) for jobs in request("GET", f"{url}/counts").values())
    for entry in run.ledger.entries("blocked"):
        print(f"{entry.target} is blocked: {entry.reason}")
    print(f"Ledger: {counts['passed']} passed, {counts['blocked']} blocked.")
    print(f"Service: {patches} patches.")
    return 1 if counts["blocked"] else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--hosts", type=int, default=40, metavar="N")
    parser.add_argument("--broken", nargs="+", default=[], metavar="HOST", help="cannot be patched")
    parser.add_argument("--url", help="a fleet manager with the API of standins/fleet.py")
    options = parser.parse_args()

    jobs = output("fleet.jsonl")
    entry = snapguard.run(
        "patch-wave",
        pins={"fleet": options.url or str(jobs)},  # what one fleet did says nothing about another
        max_attempts=1000,  # a kill counts as a failed attempt, and is no reason to give up
    )
    with entry as run, ExitStack() as stack:
        url = options.url or stack.enter_context(serve(Fleet(jobs, options.broken)))
        run.memory.goal = "Drain, patch and reboot every host once"
        run.ledger.add([f"web-{n + 1:03}" for n in range(options.hosts)], length=len(ACTIONS))
        wave(run, url)
        return report(run, url)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (snapguard.SnapguardError, OSError) as error:
        sys.exit(str(error))
