"""`snapguard export` and `snapguard import`."""

import click

from snapguard._cli.common import command, connect, progress, run_argument, tell
from snapguard._views.units import counted


@command("export")
@run_argument
@click.argument("file")
@click.option("--fixture", is_flag=True, help="Write redacted JSON that replays without a key.")
def export_command(run_id: str, file: str, fixture: bool, store: str | None, as_json: bool) -> None:
    """Write a run to one file, still encrypted."""
    if file == "-":
        raise click.UsageError("FILE cannot be standard output. Name a file.")
    with progress("Exporting") as report:
        done = connect(store).export_run(run_id, file, fixture=fixture, progress=report)
    tell(
        as_json,
        done,
        f"Wrote run {run_id!r} ({counted(done.records, 'record')}) to {done.file}.",
        "It is not encrypted. Known credentials are redacted; read it before you share it."
        if fixture
        else "It opens only with the run's master key. Resume at most one copy of a run.",
    )


@command("import")
@click.argument("file")
@click.option("--restore", is_flag=True, help="Put a pruned run back from its archive.")
def import_command(file: str, restore: bool, store: str | None, as_json: bool) -> None:
    """Add an exported run to the store, after verifying all of it."""
    with progress("Importing") as report:
        done = connect(store, may_create=True).import_run(file, restore=restore, progress=report)
    tell(
        as_json,
        done,
        f"Imported run {done.run_id!r} ({counted(done.records, 'record')}).",
        "Resume at most one copy of a run. It keeps its age; `snapguard hold` saves it from prune.",
    )
