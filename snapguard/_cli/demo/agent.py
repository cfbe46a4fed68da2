"""The demo's agent, a program of its own: `python -m THIS PORT [RUN]`. RUN turns the guard on."""

import json
import sys
from collections.abc import Callable
from contextlib import closing
from http.client import HTTPConnection
from typing import Any

import snapguard

INCIDENTS = [
    "Disk full on db-2",
    "Certificate expires in 6 days",
    "Checkout is slow",
    "Nightly backup missed",
    "Queue is backing up",
]


def ask_service(method: str, path: str, body: object = None) -> Any:
    # Not urllib, which would send this to whatever proxy the environment names.
    with closing(HTTPConnection("127.0.0.1", int(sys.argv[1]), timeout=60)) as connection:
        connection.request(method, path, None if body is None else json.dumps(body).encode())
        return json.load(connection.getresponse())


def create_ticket(title: str) -> int:
    number: int = ask_service("POST", "/tickets", {"title": title})["number"]
    return number


def find_ticket(step: snapguard.Step) -> snapguard.Applied | snapguard.NotApplied:
    for ticket in ask_service("GET", "/tickets"):
        if ticket["title"] == step.args["title"]:
            return snapguard.Applied(ticket["number"])
    return snapguard.NotApplied()


def triage(tool: Callable[[str], int]) -> None:
    for title in INCIDENTS:
        tool(title)


def triage_with_guard(run_id: str) -> None:
    guard = snapguard.guard(
        key="title",
        reconcile=find_ticket,
        settle_after=10,  # the service outlives the agent, so a request may land after a kill
        compensation="close #{result}",
    )
    memory = snapguard.Memory(goal="Open one ticket for each incident", plan=INCIDENTS)
    with snapguard.run(run_id, memory=memory):
        triage(guard(create_ticket))


if __name__ == "__main__":
    if len(sys.argv) > 2:
        triage_with_guard(sys.argv[2])
    else:
        triage(create_ticket)
