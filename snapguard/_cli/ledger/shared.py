"""What the ledger commands share."""

from collections.abc import Callable

import click

from snapguard._values.redact import redact_text

unredacted_option = click.option(
    "--unredacted", is_flag=True, help="Keep what looks like a credential in a target."
)


def counted(count: int) -> str:
    return f"{count} target{'s' * (count != 1)}"


def shown_as(unredacted: bool) -> Callable[[str], str]:
    return str if unredacted else redact_text
