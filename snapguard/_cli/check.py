"""`snapguard check`."""

import click
import msgspec

from snapguard._cli.common import command, connect, print_json, progress, say
from snapguard._views.units import counted


@command("check")
@click.argument("run_id", metavar="[RUN]", required=False)
def check_command(run_id: str | None, store: str | None, as_json: bool) -> None:
    """Authenticate every record, and say where any damage is.

    Exits with 1 if a run is damaged or could not be checked. Leftovers are harmless.
    """
    with progress("Checking") as report:
        found = connect(store).check(run_id, progress=report)
    if as_json:
        print_json({"ok": found.ok, **msgspec.structs.asdict(found)})
    else:
        say(*(problem.message for problem in found.damage))
        say(*(f"Not checked ({problem.kind}): {problem.message}" for problem in found.unchecked))
        say(*(f"Harmless: {left}. `snapguard prune` removes it." for left in found.leftovers))
        totals = [f"{counted(found.runs, 'run')} ok ({counted(found.records, 'record')})"]
        if damaged := {problem.run_id for problem in found.damage if problem.kind == "damaged"}:
            totals.append(f"{len(damaged):,} damaged")
        if indexes := sum(problem.kind == "damaged index" for problem in found.damage):
            totals.append(f"{indexes:,} whole but for the index")
        if found.unchecked:
            totals.append(f"{len(found.unchecked):,} not checked")
        say(f"{', '.join(totals)}.")
        if damaged:
            say("Put a damaged run back from a backup, and check what it has done since then.")
    if not found.ok:
        raise SystemExit(1)
