"""`snapguard stats`."""

import click

from snapguard._cli.common import command, connect, print_json, progress, say
from snapguard._cli.layout import table, write
from snapguard._views import units
from snapguard._views.stats import ToolStats

_HEADINGS = (
    *("TOOL", "CALLS", "P50", "P95", "MAX", "BUDGET", "OVERRUNS"),
    *("DIRTY", "SETTLED", "REUSED", "SNAPSHOT P50", "SNAPSHOT MAX"),
)


@command("stats")
@click.argument("run", required=False)
def stats_command(run: str | None, store: str | None, as_json: bool) -> None:
    """Show each tool's calls, times and overruns, in one run or all."""
    with progress("Reading runs") as report:
        found = connect(store).stats(run, progress=report)
    if as_json:
        print_json(found)
        return
    summary = f"{units.counted(found.calls, 'call')} in {units.counted(found.runs, 'run')}."
    if found.tools:
        write(table(_HEADINGS, map(_row, found.tools), right=_HEADINGS[1:]))
        sizes = found.snapshot_size
        say(
            "",
            f"{summary} Snapshots: p50 {units.size(sizes.p50)}, p95 {units.size(sizes.p95)}, "
            f"max {units.size(sizes.max)}.",
        )
    else:
        say(summary)
    for tool in found.tools:
        if tool.overruns_regularly:
            say(
                f"{tool.tool} regularly overruns its budget of {units.duration(tool.budget)}: "
                f"{tool.overruns:,} of {tool.calls:,} calls, with a p95 of "
                f"{units.duration(tool.p95)}. Raise the budget, or give it less to do in one call."
            )
    say(*(f"Left out: {problem}" for problem in found.unreadable.values()), err=True)


def _row(tool: ToolStats) -> tuple[str, ...]:
    return (
        tool.tool,
        f"{tool.calls:,}",
        *map(units.duration, (tool.p50, tool.p95, tool.max, tool.budget)),
        *(f"{count:,}" for count in (tool.overruns, tool.dirty, tool.settled, tool.reused)),
        *map(units.size, (tool.snapshot_size.p50, tool.snapshot_size.max)),
    )
