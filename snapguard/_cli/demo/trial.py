"""Run the agent, kill it just after a ticket is made, and run it again."""

import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import snapguard
from snapguard._cli.common import Failure
from snapguard._cli.demo import agent
from snapguard._cli.demo.service import TicketService, ticket_service

FATAL_TICKET = 3
_PATIENCE = 120


class DemoTrial(NamedTuple):
    """What the service saw."""

    killed_pid: int
    before_kill: list[str]
    after_kill: list[str]
    duplicates: int

    def counts(self) -> dict[str, int]:
        tickets = len(self.before_kill) + len(self.after_kill)
        return {"tickets": tickets, "duplicates": self.duplicates}


def kill_and_rerun(store: str, run_id: str | None) -> DemoTrial:
    """Without a run id, the agent is not guarded."""
    with ticket_service() as service:
        killed_pid = _run_agent(service, store, run_id, kill_at=FATAL_TICKET)
        made = len(service.titles)
        _run_agent(service, store, run_id)
    titles = service.titles
    return DemoTrial(killed_pid, titles[:made], titles[made:], len(titles) - len(set(titles)))


def _run_agent(service: TicketService, store: str, run_id: str | None, kill_at: int = 0) -> int:
    # The child must import this snapguard, and nothing from the folder that it starts in.
    paths = [str(Path(snapguard.__file__).parent.parent), os.environ.get("PYTHONPATH")]
    command = [sys.executable, "-P", "-m", agent.__name__, str(service.server_address[1])]
    with subprocess.Popen(
        [*command, run_id] if run_id else command,
        env={
            **os.environ,
            "SNAPGUARD_STORE": store,
            "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        },
        stdin=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        errors="replace",
    ) as child:
        service.before_reply = lambda: child.kill() if len(service.titles) == kill_at else None
        try:
            complaint = child.communicate(timeout=_PATIENCE)[1].strip().rpartition("\n")[2]
        except subprocess.TimeoutExpired:
            raise Failure(f"The demo's agent did not finish in {_PATIENCE} seconds.") from None
        finally:
            child.kill()
    if child.returncode != (-signal.SIGKILL if kill_at else 0):
        raise Failure(f"The demo's agent ended with status {child.returncode}. {complaint}")
    return child.pid
