"""What the demo prints."""

import os
import shutil
import sys

import click

from snapguard._cli.demo.agent import INCIDENTS
from snapguard._cli.demo.trial import FATAL_TICKET, DemoTrial
from snapguard._cli.layout import paint, write
from snapguard._values.show import printable, shell_word
from snapguard._views.timeline import Timeline, timeline_lines
from snapguard._views.units import counted

_WIDEST = max(map(len, INCIDENTS))


def _heading(text: str) -> None:
    click.echo(f"\n{paint(text, 'title')}")


def introduce() -> None:
    click.echo(
        f"An agent opens a ticket for each of {len(INCIDENTS)} incidents, in a service on this "
        "machine.\nIt is killed just after one is created, before the reply arrives, and run again."
    )


def tell(trial: DemoTrial, *, guarded: bool) -> None:
    _heading("With the guard" if guarded else "Without the guard")
    seen: list[str] = []

    def list_tickets(label: str, titles: list[str]) -> None:
        for title in titles:
            line = f"#{len(seen) + 1}  {title}"
            if title in seen:
                line = paint(f"{line:{_WIDEST + 4}}  duplicate", "failed")
            click.echo(f"  {label:12}{line}")
            seen.append(title)
            label = ""

    list_tickets("first run", trial.before_kill)
    click.echo(paint(f"  {'kill -9':12}process {trial.killed_pid} is dead", "note"))
    list_tickets("second run", trial.after_kill)
    count = f"{counted(len(seen), 'ticket')}, {counted(trial.duplicates, 'duplicate')}"
    verdict = paint(count, "failed" if trial.duplicates else "done")
    click.echo(f"  The service counted {verdict}.")


def next_commands(run_id: str, named_store: str | None) -> dict[str, str]:
    """Commands that work as they stand, from this folder, and what each shows."""
    program = "snapguard"
    if shutil.which(program) is None:  # run from an environment that was never activated
        script = os.path.join(os.path.dirname(sys.executable), program)
        program = (
            _short(script) if os.path.exists(script) else f"{_short(sys.executable)} -m {program}"
        )
    store = f" --store {shell_word(named_store)}" if named_store else ""
    return {
        f"{program} runs{store}": "every run in the store",
        f"{program} show {run_id}{store}": "this timeline",
        f"{program} show {run_id} {FATAL_TICKET}{store}": "the snapshot taken before the kill",
    }


def _short(path: str) -> str:
    relative = os.path.relpath(path)
    return shell_word(relative if os.sep in relative and not relative.startswith("..") else path)


def conclude(page: Timeline, commands: dict[str, str]) -> None:
    _heading("What the guard recorded")
    write(f"  {line}".rstrip() for line in timeline_lines(page, paint))
    _heading("Look around")
    width = max(map(len, commands))
    for command, shows in commands.items():
        click.echo(f"  {printable(command):{width}}  {paint(f'# {shows}', 'label')}")
