"""The agent under test: it writes to three leads. Run: python followups.py OUTBOX_FOLDER"""

import sys
from pathlib import Path

import snapguard

LEADS = ["ana", "ben", "cleo"]


def delivered(outbox: Path) -> list[str]:
    """Who has been written to, according to the outside world."""
    log = outbox / "delivered.log"
    return log.read_text().split() if log.exists() else []


def look_in_outbox(step: snapguard.Step) -> snapguard.Applied | snapguard.NotApplied:
    # No settle_after: a local write cannot land late. A request to a provider can.
    lead = step.args["lead"]
    found = lead in delivered(step.args["outbox"])
    return snapguard.Applied(f"message to {lead}") if found else snapguard.NotApplied()


@snapguard.guard(key="lead", reconcile=look_in_outbox, compensation="apologise to {lead}")
def send(outbox: Path, lead: str) -> str:
    with (outbox / "delivered.log").open("a") as log:
        log.write(f"{lead}\n")
    return f"message to {lead}"


def main(outbox: Path) -> None:
    with snapguard.run("followups", memory=snapguard.Memory(plan=LEADS)) as run:
        while run.memory.plan:
            send(outbox, run.memory.plan[0])
            run.memory.plan.pop(0)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
