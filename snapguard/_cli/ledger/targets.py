"""`snapguard ledger next`, `block`, `unblock`, `close` and `lap`."""

from typing import Any

import click

from snapguard._cli.common import (
    Failure,
    command,
    connect,
    print_json,
    run_argument,
    say,
    tell,
    warn,
)
from snapguard._cli.ledger.shared import counted, shown_as, unredacted_option
from snapguard._model.entries import LONGEST_SEQUENCE, Entry
from snapguard._values.redact import redact_text
from snapguard._values.show import printable, quoted

NOTHING_PENDING = 3


def _data(entries: list[Entry], *, unredacted: bool = False) -> list[dict[str, Any]]:
    from snapguard._statefile.write import as_data

    return [as_data(entry, shown_as(unredacted)) for entry in entries]


@command("next")
@run_argument
@click.option(
    "-n", "limit", type=click.IntRange(1, LONGEST_SEQUENCE), metavar="N", help="At most N."
)
@unredacted_option
def next_(
    run_id: str, limit: int | None, unredacted: bool, as_json: bool, store: str | None
) -> None:
    """Print the pending targets, one a line. Exits 3 if there are none."""
    with connect(store).operate(run_id) as run:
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


def _marking_command(action: str, help: str, usual_reason: str | None = None) -> click.Command:
    @command(action)
    @run_argument
    @click.argument("target")
    def mark(run_id: str, target: str, as_json: bool, store: str | None, **given: str) -> None:
        reasons = [given["reason"] or given["why"] or usual_reason] if usual_reason else []
        with connect(store).operate(run_id) as run:
            getattr(run.ledger, action)(target, *reasons)
            entry = run.ledger[target]
        tell(as_json, _data([entry])[0], f"{quoted(target)} is {entry.bucket}.")

    mark.help = help
    if usual_reason:
        mark.params[2:2] = [
            click.Argument(["why"], required=False, metavar="[REASON]"),
            click.Option(["--reason"], metavar="TEXT", help="The same as REASON."),
        ]
    return mark


@command("lap")
@run_argument
@click.option(
    "--stale-after",
    type=click.IntRange(1, LONGEST_SEQUENCE),
    default=3,
    show_default=True,
    metavar="N",
    help="Laps that a pending target may stay untouched.",
)
def lap(run_id: str, stale_after: int, as_json: bool, store: str | None) -> None:
    """End one pass of a loop. Blocks what has stayed untouched, and prints it."""
    with connect(store).operate(run_id) as run:
        blocked = run.ledger.lap(stale_after)
    if as_json:
        print_json(_data(blocked))
    else:
        say(*(redact_text(entry.target) for entry in blocked))
        warn(f"The lap is over, and blocked {counted(len(blocked))}.")


COMMANDS = (
    next_,
    _marking_command(
        "block", "Keep a target out of the pending ones, and refuse its calls.", "by an operator"
    ),
    _marking_command("unblock", "Free a target and reset its attempts."),
    _marking_command(
        "close", "Pass a target early: no more of its sequence is wanted.", "by an operator"
    ),
    lap,
)
