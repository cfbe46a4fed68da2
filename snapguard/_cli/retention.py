"""`snapguard prune` and `snapguard hold`."""

from collections import Counter
from collections.abc import Iterator

import click
import msgspec

from snapguard._admin import retention
from snapguard._cli.common import command, connect, open_store, progress, run_argument, tell
from snapguard._views.units import counted, size


@command("prune")
@click.option("--dry-run", is_flag=True, help="Say what would be done, and change nothing.")
@click.option("--archive", metavar="DIR", help="Export each run into this folder first.")
@click.option("--forget", metavar="RUN", help="Only clear this pruned run's tombstone.")
def prune_command(
    dry_run: bool, archive: str | None, forget: str | None, store: str | None, as_json: bool
) -> None:
    """Remove old runs, leaving a tombstone for each.

    Completed runs go after keep_completed_days (7) and others after keep_other_days (30). A run
    that is live, dirty, held, damaged or without its key stays. Exits with 1 if a run could not be
    reached, archived or removed.
    """
    if forget is not None:
        if archive is not None:
            raise click.UsageError("--forget removes no run, so --archive does not go with it.")
        retention.forget(open_store(store), forget, dry_run)
        verb = "Would forget" if dry_run else "Forgot"
        outcome = f"{verb} run {forget!r}. Entering that id then makes every call again."
        tell(as_json, {"dry_run": dry_run, "forgotten": forget}, outcome)
        return
    with progress("Pruning") as report:
        done = connect(store).prune(dry_run=dry_run, archive=archive, progress=report)
    tell(as_json, {"dry_run": dry_run, **msgspec.structs.asdict(done)}, *_lines(done, dry_run))
    if any(problem.kind == "unavailable" for problem in done.skipped):
        raise SystemExit(1)


def _lines(done: retention.PruneReport, dry_run: bool) -> Iterator[str]:
    verb = "Would remove" if dry_run else "Removed"
    for run in done.removed:
        facts = f"{run.status}, idle for {counted(int(run.idle_days), 'day')}, {size(run.size)}"
        archive = f", archive {run.archive}" if run.archive else ""
        yield f"{verb} {run.run_id!r} ({facts}){archive}"
    yield from (f"Skipped ({problem.kind}): {problem.message}" for problem in done.skipped)
    freed = size(sum(run.size for run in done.removed))
    leftovers = f" and {counted(len(done.leftovers), 'leftover')}" if done.leftovers else ""
    kept = ", ".join(f"{n:,} {why}" for why, n in Counter(done.kept.values()).most_common())
    yield f"{verb} {counted(len(done.removed), 'run')} ({freed}){leftovers}. Kept {kept or 'none'}."


@command("hold")
@run_argument
@click.option("--release", is_flag=True, help="End the hold.")
def hold_command(run_id: str, release: bool, store: str | None, as_json: bool) -> None:
    """Keep a run from being pruned."""
    connect(store).hold(run_id, release=release)
    if release:
        standing = "not held: it will be pruned once it is old enough"
    else:
        standing = "held: it will not be pruned until `snapguard hold --release`"
    tell(as_json, {"run_id": run_id, "held": not release}, f"Run {run_id!r} is {standing}.")
