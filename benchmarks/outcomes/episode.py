"""One agent, in a process of its own with a new store, has one message to send."""

import gc
import logging
import multiprocessing
import random
import signal
import tempfile
from multiprocessing.connection import wait
from typing import NamedTuple

import httpx

import snapguard
from benchmarks.outcomes import agents, contenders
from benchmarks.outcomes.clock import Clock
from benchmarks.outcomes.faults import Fault
from benchmarks.outcomes.network import client_for
from benchmarks.outcomes.service import Service

FORK = multiprocessing.get_context("fork")
SUBJECT, BATCH, RESTART = "Your invoice for March is ready", 10, (1, 10)
STUCK = 120  # real seconds


class Cell(NamedTuple):
    fault: Fault
    agent: str
    contender: str


class Result(NamedTuple):
    is_duplicated: bool
    is_lost: bool
    needs_a_person: bool
    seconds: float  # on the clock, until the agent stopped


def warm_up():
    """Load what httpx and snapguard load on first use, so that each agent need not."""
    httpx.HTTPTransport().close()
    with tempfile.TemporaryDirectory() as store, snapguard.run("warm-up", store=store):
        snapguard.guard(lambda: None, name="nothing")()
    gc.freeze()  # or each forked agent copies the whole heap to collect it


def play(cell, seed):
    # The seed leaves out the agent and the contender, so that all of them meet the same draws.
    chance, clock = random.Random(f"{seed} {cell.fault.label}"), Clock()
    to = [f"customer{n}@example.com" for n in range(BATCH if cell.fault.is_batch else 1)]
    reports, reporter = FORK.Pipe(duplex=False)
    with (
        reports,
        reporter,
        tempfile.TemporaryDirectory(prefix="snapguard-outcomes-") as store,
        Service(cell.fault, clock, chance, len(to)) as service,
    ):
        job = (cell, service, store, to, chance, reporter)
        status = serve(service, FORK.Process(target=live, args=(*job, 0)))
        if cell.fault.reply == "kill" and status == -signal.SIGKILL:
            clock.sleep(chance.uniform(*RESTART))
            status = serve(service, FORK.Process(target=live, args=(*job, 1)))
        if status:
            raise RuntimeError(f"The agent ended with status {status} in {cell}, seed {seed}.")
        believes_it_sent, is_dirty = reports.recv()
        counts = service.counts()
    is_missing = any(not counts[one] for one in to)
    return Result(
        is_duplicated=any(count > 1 for count in counts.values()),
        is_lost=is_missing and (believes_it_sent or not is_dirty),
        needs_a_person=is_dirty,
        seconds=clock.now(),
    )


def serve(service, agent):
    """Answer the agent until its process ends, and return its exit status."""
    service.agent = agent
    agent.start()
    try:
        while service in wait([service, agent.sentinel], STUCK):
            service.handle_request()
        agent.join(STUCK)
        if agent.exitcode is None:
            raise TimeoutError("The agent is stuck.")
        return agent.exitcode
    finally:
        agent.kill()
        agent.join()


def live(cell, service, store, to, chance, reporter, first_attempt):
    service.clock.install()
    logging.getLogger("snapguard").setLevel(logging.ERROR)
    mail = contenders.Mail(client_for(service))
    make = contenders.FOR_BATCHES[cell.contender]
    job = (make(mail, cell.fault.bound), agents.AGENTS[cell.agent], SUBJECT, to, chance)
    if make is contenders.no_guard:
        reporter.send((agents.work(*job, first_attempt), False))
        return
    with snapguard.run("mail", store=store, resume="must" if first_attempt else "never") as run:
        reporter.send((agents.work(*job, first_attempt), bool(run.dirty())))
