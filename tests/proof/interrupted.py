"""A program that is interrupted at random moments, survives, and retries.

    python interrupted.py INTERRUPTS SEED

It prints one JSON object: what was counted, and every fault that it saw.
"""

import faulthandler
import itertools
import json
import logging
import random
import signal
import sys
import threading
from collections import Counter

import snapguard
from snapguard import Applied, NotApplied, guard

landed = []  # the world, outside snapguard
rung = []


class SoftLimit(Exception):
    pass


def ring(number, frame):
    rung.append(error := random.choice([SoftLimit, KeyboardInterrupt, TimeoutError])())
    raise error


def look(step):
    return Applied(step.args["item"]) if step.args["item"] in landed else NotApplied()


def act(item):
    landed.append(item)
    return item


plain = guard(act, name="plain", reconcile=look, safe_errors=Exception)
timed = guard(act, name="timed", reconcile=look, timeout=60)
checked = guard(
    act, name="checked", reconcile=look, verify=lambda step: True, compensation=lambda step: "undo"
)
inner = guard(act, name="inner", reconcile=look)


@guard(idempotent=True)
def nested(item):
    snapguard.current_step().hint("look at the inner step")
    return inner(item)


@guard(target="item", reconcile=look)
def targeted(item):
    return act(item)


TOOLS = [plain, timed, checked, nested, targeted]


def work(run_id, turn):
    """A timed body that outlasts an interruption keeps the run for a moment, hence the wait."""
    with snapguard.run(run_id, wait=30, max_attempts=10**6) as run:
        items = [f"{run_id} {turn} {tool.__name__} {at}" for at, tool in enumerate(TOOLS)]
        run.ledger.add(items[-1])
        with run.scope(turn):
            for tool, item in zip(TOOLS, items, strict=True):
                run.memory.cursors["item"] = item
                assert tool(item) == item
        run.save()
        run.steps()[-1].args["item"]
    return items


def main(interrupts):
    faults, expected, longest = [], [], 0.03
    for turn in itertools.count():
        run_id = f"run {turn // 10}"
        for attempt in itertools.count():
            before, caught, items = len(rung), None, None
            faulthandler.dump_traceback_later(90, exit=True)
            try:
                if attempt < 3 and before < interrupts:
                    signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, longest))
                try:
                    items = work(run_id, turn)
                finally:
                    signal.setitimer(signal.ITIMER_REAL, 0)
            except BaseException as error:
                caught = error
            # Most interruptions should land inside the work, however fast this machine is.
            longest *= 1.02 if len(rung) > before else 0.95 if attempt == 0 else 1
            if caught is not (rung[-1] if len(rung) > before else None):
                faults.append(f"{rung[before:]} became {caught!r}")
            for thread in threading.enumerate():
                if thread.name.startswith(("snapguard-step", "snapguard-exit")):
                    thread.join()
            if is_held(run_id):
                faults.append(f"the run is held after {caught!r}")
            if signal.getsignal(signal.SIGALRM) is not ring:
                faults.append("the handler was not put back")
            if items or faults:
                break
        expected += items or ()
        if faults or len(rung) >= interrupts:
            break
    if not faults and Counter(landed) != Counter(expected):
        faults.append(f"duplicated or lost: {Counter(landed) - Counter(expected)}")
    print(json.dumps({"interrupts": len(rung), "effects": len(landed), "faults": faults}))


def is_held(run_id):
    try:
        with snapguard.run(run_id, wait=5, max_attempts=10**6):
            pass
        snapguard.current_run()
    except snapguard.NoActiveRun:
        return False
    except snapguard.RunBusy:
        pass
    return True


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    random.seed(int(sys.argv[2]))
    signal.signal(signal.SIGALRM, ring)
    main(int(sys.argv[1]))
