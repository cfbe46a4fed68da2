"""`snapguard ledger next`, `block`, `unblock`, `close` and `lap`."""

from typing import Any

import click

from snapguard._admin.store import Store
from snapguard._cli.common import Failure, json_option, open_store, print_json, say, store_option
from snapguard._cli.ledger.shared import counted, run_argument, shown_as, unredacted_option, warn
from snapguard._model.entries import LONGEST_SEQUENCE, Entry
from snapguard._values.redact import redact_text
from snapguard._values.show import printable, quoted

NOTHING_PENDING = 3


def _data(entries: list[Entry], *, unredacted: bool = False) -> list[dict[str, Any]]:
    from snapguard._statefile.write import as_data

    return [as_data(entry, shown_as(unredacted)) for entry in entries]


@click.command("next")
@run_argument
@click.option(
    "-n", "limit", type=click.IntRange(1, LONGEST_SEQUENCE), metavar="N", help="At most N."
)
@unredacted_option
@json_option
@store_option
def next_(
    run_id: str, limit: int | None, unredacted: bool, as_json: bool, store: str | None
) -> None:
    """Print the pending targets, one a line. Exits 3 if there are none."""
    with Store(open_store(store)).operate(run_id) as run:
        entries = run.ledger.pending(limit)
        counts = run.ledger.counts()
    if as_json:
        print_json(_data(entries, unredacted=unredacted))
    elif entries:
        lines = [printable(shown_as(unredacted)(entry.target)) for entry in entries]
        click.echo("\n".join(lines).encode())
        if altered := sum(line != e.target for line, e in zip(lines, entries, strict=True)):
            message = (
                f"{counted(altered)} could not be printed exactly. A credential needs "
                "--unredacted, and a control character needs --json."
            )
            # A loop that was given nothing it can use would otherwise never end.
            if altered == len(entries):
                raise Failure(message)
            warn(message)
    if not entries:
        # A loop that ends here must not take that for having finished.
        blocked, busy = counts["blocked"], counts["open"] + counts["tried"]
        if blocked or busy:
            warn(
                f"Nothing is pending, but not all have passed: {blocked} blocked, {busy} in flight."
            )
        raise click.exceptions.Exit(NOTHING_PENDING)


def _marking(action: str, help: str, usual_reason: str | None) -> click.Command:
    def mark(
        run_id: str,
        target: str,
        as_json: bool,
        store: str | None,
        reason: str | None = None,
        why: str | None = None,
    ) -> None:
        reasons = [reason or why or usual_reason] if usual_reason else []
        with Store(open_store(store)).operate(run_id) as run:
            getattr(run.ledger, action)(target, *reasons)
            entry = run.ledger[target]
        if as_json:
            print_json(_data([entry])[0])
        else:
            say(f"{quoted(target)} is {entry.bucket}.")

    options = [run_argument, click.argument("target"), json_option, store_option]
    if usual_reason:
        options[2:2] = [
            click.argument("why", required=False, metavar="[REASON]"),
            click.option("--reason", metavar="TEXT", help="The same as REASON."),
        ]
    for option in reversed(options):
        option(mark)
    return click.command(action, help=help)(mark)


@click.command("lap")
@run_argument
@click.option(
    "--stale-after",
    type=click.IntRange(1, LONGEST_SEQUENCE),
    default=3,
    show_default=True,
    metavar="N",
    help="Laps that a pending target may stay untouched.",
)
@json_option
@store_option
def lap(run_id: str, stale_after: int, as_json: bool, store: str | None) -> None:
    """End one pass of a loop. Blocks what has stayed untouched, and prints it."""
    with Store(open_store(store)).operate(run_id) as run:
        blocked = run.ledger.lap(stale_after)
    if as_json:
        print_json(_data(blocked))
    else:
        say(*(redact_text(entry.target) for entry in blocked))
        warn(f"The lap is over, and blocked {counted(len(blocked))}.")


COMMANDS = (
    next_,
    _marking(
        "block", "Keep a target out of the pending ones, and refuse its calls.", "by an operator"
    ),
    _marking("unblock", "Free a target and reset its attempts.", None),
    _marking("close", "Pass a target early: no more of its sequence is wanted.", "by an operator"),
    lap,
)
