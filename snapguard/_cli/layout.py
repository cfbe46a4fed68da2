"""Colour, tables and paging for the commands that look at runs."""

import json
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar

import click

from snapguard._values.show import printable

F = TypeVar("F", bound=Callable[..., Any])
_LINES_AT_ONCE = 200
_STYLES: list[tuple[dict[str, Any], tuple[str, ...]]] = [
    ({"bold": True}, ("title",)),
    ({"dim": True}, ("label", "started", "left", "pinned", "ledger", "held")),
    ({"fg": "green"}, ("done", "completed", "added")),
    ({"fg": "cyan"}, ("running", "resumed", "restored", "settled", "undone")),
    ({"fg": "yellow"}, ("note", "paused", "not_applied", "reused", "changed", "pins_refused")),
    ({"fg": "red"}, ("failed", "interrupted", "crashed", "removed")),
    ({"fg": "red", "bold": True}, ("dirty", "damaged", "no key", "unreadable")),
]
_STYLE_OF = {meaning: style for style, meanings in _STYLES for meaning in meanings}


def paint(text: str, meaning: str) -> str:
    """`text` must be printable already. Click drops the colour unless it goes to a terminal."""
    if meaning not in _STYLE_OF or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return text
    return click.style(text, **_STYLE_OF[meaning])


def write(lines: Iterable[str], *, err: bool = False) -> None:
    """Print lines that are safe already, and may be painted."""
    rest = iter(lines)
    while batch := list(islice(rest, _LINES_AT_ONCE)):
        click.echo("\n".join(batch), err=err)


def table(
    headings: Sequence[str],
    rows: Iterable[Sequence[str]],
    *,
    right: Collection[str] = (),
    painted: str | None = None,
) -> Iterator[str]:
    """Nothing is cut or wrapped. Cells of the `painted` column are coloured by what they say."""
    safe = [[printable(cell) for cell in row] for row in rows]
    # One long cell pushes its own row along, rather than all of them.
    widths = [min(max(map(len, column)), 48) for column in zip(headings, *safe, strict=True)]

    def line(cells: Sequence[str]) -> str:
        laid_out = []
        for heading, width, cell in zip(headings, widths, cells, strict=True):
            gap = " " * (width - len(cell))
            text = paint(cell, cell) if heading == painted else cell
            laid_out.append(gap + text if heading in right else text + gap)
        return "  ".join(laid_out).rstrip()

    yield paint(line(headings), "title")
    yield from map(line, safe)


def whole(data: Any) -> str:
    """JSON data in full, on one printable line."""
    return printable(json.dumps(data, ensure_ascii=False))


def paging_options(things: str, page: int) -> Callable[[F], F]:
    shown = f"Show N {things}. Default: {page}, or all with --json."
    skipped = f"Skip the first N {things}."
    limit = click.option("--limit", type=click.IntRange(1), metavar="N", help=shown)
    offset = click.option("--offset", type=click.IntRange(0), metavar="N", help=skipped)
    everything = click.option("--all", "everything", is_flag=True, help=f"Show all {things}.")
    return lambda function: limit(offset(everything(function)))


def page_size(limit: int | None, everything: bool, as_json: bool, page: int) -> int | None:
    """A program that reads JSON gets everything, unless it asks for less."""
    if everything and limit is not None:
        raise click.UsageError("Give --all or --limit, not both.")
    return limit or (None if everything or as_json else page)
