"""The standard streams of a command. The hook uses them too, so this does without click."""

import sys
from typing import TYPE_CHECKING

from snapguard._os import logs
from snapguard._values.show import printable

if TYPE_CHECKING:
    from logging import Logger


def complain(*lines: str) -> None:
    """Print lines that may hold stored text on standard error."""
    if sys.stderr is not None:  # or `print` would take standard output
        print(*map(printable, lines), sep="\n", file=sys.stderr, flush=True)


def prepare() -> None:
    """Let any text be printed, and print the library's warnings."""
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    logs.set_up(_print_warnings)


def _print_warnings(logger: "Logger") -> None:
    import logging

    class WarningPrinter(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            complain(f"snapguard: {record.getMessage()}")

    if all(handler.name != __name__ for handler in logger.handlers):
        printer = WarningPrinter(logging.WARNING)
        printer.name = __name__
        logger.addHandler(printer)
