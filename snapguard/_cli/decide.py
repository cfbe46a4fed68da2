"""`snapguard resolve`, `reconcile` and `pin`. None of them needs to own the run."""

import json
import math
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from functools import partial
from typing import Any

import click
import msgspec

from snapguard._admin.deciding import parsed_result, settlement
from snapguard._cli.common import app_option, command, connect, import_apps, print_json, say
from snapguard._cli.layout import paint, whole, write
from snapguard._engine import settling
from snapguard._journal.journal import Journal
from snapguard._journal.stored import StoredStep
from snapguard._model.errors import UsageError
from snapguard._model.records import Pinned
from snapguard._model.rules import timing
from snapguard._model.state import RunState
from snapguard._model.step import NO_RESULT
from snapguard._tools import fence
from snapguard._tools.tool import defined_tools
from snapguard._values import tree
from snapguard._views.present import Present, Window, window_now
from snapguard._views.steps import StepRow, step_detail, step_row
from snapguard._views.timeline import dirty_lines
from snapguard._views.units import counted


@command("resolve")
@click.argument("run")
@click.argument("step", type=click.IntRange(1))
@click.option("--applied", is_flag=True, help="The effect happened.")
@click.option("--not-applied", is_flag=True, help="The effect did not happen, and will not.")
@click.option("--result", metavar="JSON", help="What a repeat of the applied call is to return.")
def resolve_command(
    run: str,
    step: int,
    applied: bool,
    not_applied: bool,
    result: str | None,
    store: str | None,
    as_json: bool,
) -> None:
    """Say whether a dirty step took effect."""
    if applied == not_applied:
        raise click.UsageError("Give one of --applied and --not-applied.")
    if not_applied and result is not None:
        raise click.UsageError("A step that was not applied has no --result.")
    try:
        value = NO_RESULT if result is None else parsed_result(result, """--result '"sent"'""")
    except UsageError as error:
        raise click.BadParameter(str(error), param_hint="--result") from None
    with connect(store).operate(run) as operator:
        window = window_now(operator._journal, step)
        operator.resolve(step, applied, value)
        detail = step_detail(operator._journal, step)
        left = operator._journal.read(lambda state: [s.number for s in state.dirty()])
        outcome = settlement(operator._journal, detail)
    warnings = list(_doubts(detail.step, window)) if not_applied else []
    if as_json:
        settled = {"run": run, "step": detail.step, "result": detail.result}
        print_json(settled | {"dirty": left, "warnings": warnings})
        return
    say(outcome, *warnings)
    if left:
        say(f"{counted(len(left), 'dirty step')} left: {operator._journal.command('show')}")


def _doubts(step: StepRow, window: Window | None) -> Iterator[str]:
    """Why a step that was just called not applied may take effect all the same."""
    if step.may_still_apply:
        yield "Stop its process and check again: an effect that it never records is repeated."
    if window:
        yield f"{window.warning} Check again then: a call made sooner may repeat it."


@command("reconcile")
@click.argument("run")
@app_option
def reconcile_command(run: str, app: tuple[str, ...], store: str | None, as_json: bool) -> None:
    """Ask the tools' own callbacks about every dirty step.

    Exits 1 if a step stays dirty.
    """
    with connect(store).operate(run) as operator:
        import_apps(app)
        with redirect_stdout(sys.stderr):  # the callbacks are the user's code too
            numbers = [step.number for step in operator.reconcile()]
        journal = operator._journal

        def look(state: RunState) -> tuple[list[StepRow], list[tuple[StepRow, str]]]:
            row = partial(step_row, journal, state, present=Present(journal))
            return [row(state.step(n)) for n in numbers], [
                (row(step), _why_dirty(journal, StoredStep(journal, step)))
                for step in state.dirty()
            ]

        settled, dirty = journal.read(look)
    if as_json:
        left = [msgspec.structs.asdict(step) | {"why": why} for step, why in dirty]
        print_json({"run": run, "settled": settled, "dirty": left})
    else:
        for step in settled:
            verdict = "was not applied" if step.status == "not_applied" else "was applied"
            say(f"Step {step.number} ({step.tool}) {verdict}, and is now {step.status}.")
        for step, why in dirty:
            title, *advice = dirty_lines(step, paint)
            write([title, f"  It stays so because {why}.", *advice])
        summary = f"{counted(len(settled), 'step')} settled, {len(dirty):,} still dirty."
        say(summary if settled or dirty else "No step is dirty.")
    if dirty:
        sys.exit(1)


def _why_dirty(journal: Journal, step: StoredStep) -> str:
    if step.state.lingering:
        return "its body is still running"
    tool = settling.tool_for(journal, step.state)
    if tool is None and defined_tools(step.tool):
        return "several loaded tools have its name, so asking one would be a guess"
    if tool is None:
        return "its tool is not loaded: name the module that has it with --app"
    if tool.options.reconcile is None:
        unverified = step.state.unverified and tool.options.verify is not None
        return f"{'verify did not confirm it and ' if unverified else ''}its tool has no reconcile"
    if step.state.maybe_alive:
        return "reconcile did not find it applied, and its process may yet apply it"
    window = settling.window_for(step.state, tool.options)
    if window and (left := timing.window_left(step.state, window, journal.clock())):
        return f"its effect may yet show: ask again in {math.ceil(left):,} s"
    return "reconcile raised, or answered neither Applied nor NotApplied"


@command("pin")
@click.argument("run")
@click.argument("assignments", nargs=-1, metavar="[NAME=VALUE]...")
@click.option(
    "--allow-path", multiple=True, metavar="PATH", help="Replace the allowed paths. Repeatable."
)
@click.option("--show", is_flag=True, help="Change nothing: show the pins, and any refused.")
def pin_command(
    run: str,
    assignments: tuple[str, ...],
    allow_path: tuple[str, ...],
    show: bool,
    store: str | None,
    as_json: bool,
) -> None:
    """Accept new pins or allowed paths for a run.

    Given no values, it accepts those that were last refused with PinMismatch. A VALUE is read as
    JSON if it is JSON, unless the pin now holds text.
    """
    if show and (assignments or allow_path):
        raise click.UsageError("--show changes nothing, so it takes no values.")
    if not all(text.find("=") > 0 for text in assignments):
        raise click.UsageError("Write each pin as NAME=VALUE, such as model=large.")
    if "" in allow_path:
        raise click.BadParameter("A path cannot be empty.", param_hint="--allow-path")
    with connect(store).operate(run) as operator:
        journal = operator._journal
        before = journal.read(lambda state: state.pinned)
        if not show:
            operator.pin(_pins(assignments, before) or None, allow_path or None)
        after, refused = journal.read(lambda state: (state.pinned, state.proposed))
    changed, waiting = _changes(before, after), _changes(after, refused or after)
    pins, paths = fence.shown_pins(after), fence.shown_paths(after)
    if as_json:
        print_json(
            {"run": run, "pins": pins, "allow_paths": paths, "changed": changed, "refused": waiting}
        )
    elif changed:
        say(f"Accepted for run {run}:", *map(_change_line, changed))
    else:
        listed = [f"  {name} = {whole(value)}" for name, value in pins.items()]
        listed += [] if paths is None else [f"  allow_paths = {whole(paths)}"]
        standing = f"Run {run} is pinned to:" if listed else f"Run {run} has no pins."
        say(standing if show else f"Nothing to change. {standing}", *listed)
        if waiting:
            say(
                "Last refused:", *map(_change_line, waiting), f"To accept: {journal.command('pin')}"
            )


def _pins(assignments: tuple[str, ...], current: Pinned) -> dict[str, Any]:
    pins = {}
    for name, _, text in (assignment.partition("=") for assignment in assignments):
        try:
            value = json.loads(text)
        except (ValueError, RecursionError):
            value = text
        # A version such as 1.10 must not turn into a number.
        holds_text = name in current.pins and type(tree.unpack(current.pins[name])) is str
        pins[name] = text if holds_text and type(value) is not str else value
    return pins


def _changes(before: Pinned, after: Pinned) -> list[dict[str, Any]]:
    """By stored value, so that a changed credential is listed too."""
    was, now = fence.shown_pins(before), fence.shown_pins(after)
    changes = [
        {"name": shown, "before": was.get(shown), "after": now[shown]}
        for (name, stored), shown in zip(after.pins.items(), now, strict=True)
        if before.pins.get(name) != stored
    ]
    if before.allow_paths != after.allow_paths:
        old, new = fence.shown_paths(before), fence.shown_paths(after)
        changes.append({"name": "allow_paths", "before": old, "after": new})
    return changes


def _change_line(change: dict[str, Any]) -> str:
    return f"  {change['name']}: {whole(change['before'])} -> {whole(change['after'])}"
