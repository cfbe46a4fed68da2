"""Take each lead through five mails, with an agent that loses its whole context halfway.

    python examples/sequence.py examples/leads.csv

The file's `step` column is the last mail that each lead has had already.
"""

import sys
from collections.abc import Callable

from followups import ask, enter, message_id, parse_options, report
from plumbing import mail
from plumbing.leads import Lead, read_leads

import snapguard

SUBJECTS = ["Hello", "A case study", "Any questions?", "An offer", "A last note"]


def make_tool(outbox: mail.Mail) -> Callable[[str, int, str], str]:
    @snapguard.guard(
        name="send",
        target="lead",
        position="number",  # with the lead, this is the call's identity: the wording is not
        outcome="auto",
        verify=lambda step: outbox.arrived(message_id(step)),  # the gate to the next mail
        reconcile=lambda step: ask(outbox, step),
        settle_after=outbox.delivers_within,
        compensation="ask {lead} to ignore mail {number}",
    )
    def send(lead: str, number: int, text: str) -> str:
        sent = message_id(snapguard.current_step())
        outbox.send(lead, f"{SUBJECTS[number - 1]} ({number}/5)", text, sent)
        return sent

    return send


def agent(run: snapguard.Run, send: Callable, leads: dict[str, Lead], turns: int) -> None:
    """Stands in for a model whose context lasts `turns` calls. The ledger says who is next."""
    wanted = set(leads)
    while turns and (due := [entry for entry in run.ledger.pending() if entry.target in wanted]):
        for entry in due[:turns]:
            turns -= 1
            lead, number = entry.target, entry.next_position
            run.memory.last_decision = f"{lead} is due mail {number}"
            text = f"Hello {leads[lead].name or 'there'},\n\nThis is {number}/5."
            try:
                try:
                    send(lead, number, text)
                except snapguard.NotVerified:  # not there yet: the same call waits for it
                    send(lead, number, text)
                print(f"sent {number}/5 to {lead}")
            except (OSError, snapguard.DirtyStep, snapguard.NotVerified) as error:
                print(f"{lead}: {error}", file=sys.stderr)
                wanted.remove(lead)


def guess(run: snapguard.Run, send: Callable) -> None:
    """Two mistakes that a model makes when it does not look first. Neither sends anything."""
    midway = [entry for entry in run.ledger.pending() if entry.position and not entry.attempts]
    for entry in midway[:1]:
        for number in (1, 6):
            print(f"It asks for mail {number} to {entry.target}, who has had {entry.position}:")
            try:
                print("  already sent as", send(entry.target, number, "Let me introduce myself."))
            except (snapguard.AlreadyDone, snapguard.OutOfOrder) as refusal:
                print(f"  {type(refusal).__name__}: {refusal}")


def main() -> int:
    options = parse_options(__doc__, "sequence")
    leads = read_leads(options.leads, last_step=5)
    with mail.connect(options) as outbox:
        send = make_tool(outbox)
        with enter(options, outbox) as run:
            run.memory.goal = "Take every lead through five mails, in order"
            run.ledger.add(leads, length=5, reached={a: lead.step for a, lead in leads.items()})
            run.reconcile()
            left = sum(5 - entry.position for entry in run.ledger.pending())
            agent(run, send, leads, turns=left // 2)

        with enter(options, outbox) as run:
            print(f"\nThe context is gone. A fresh agent is told:\n\n{run.briefing()}\n")
            guess(run, send)
            agent(run, send, leads, turns=left)
            return report(run, leads, outbox)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (snapguard.SnapguardError, OSError) as error:
        sys.exit(str(error))
