"""`snapguard brief`."""

from contextlib import closing

import click
import msgspec

from snapguard._cli.common import command, open_store, print_json, run_argument
from snapguard._views.briefing import brief


@command("brief")
@run_argument
@click.option(
    "--max-chars",
    type=click.IntRange(min=0),
    default=4000,
    show_default=True,
    metavar="N",
    help="The most to print.",
)
def brief_command(run_id: str, max_chars: int, as_json: bool, store: str | None) -> None:
    """Print what an agent with no context needs to carry on.

    With --json, the text is under "briefing", beside the facts that it was made from.
    """
    journal = open_store(store).journal(run_id)
    with closing(journal.log):
        # The line break at the end counts too.
        text, facts = brief(journal, max_chars if as_json else max(max_chars - 1, 0))
    if as_json:
        print_json(msgspec.structs.asdict(facts) | {"briefing": text})
    elif text:
        click.echo(text)
