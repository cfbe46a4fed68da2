"""The standard streams of a command. The hook uses them too, so this does without click."""

import logging
import sys

from snapguard._values.show import printable


def complain(*lines: str) -> None:
    """Print lines that may hold stored text on standard error."""
    if sys.stderr is not None:  # or `print` would take standard output
        print(*map(printable, lines), sep="\n", file=sys.stderr, flush=True)


class _WarningPrinter(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        complain(f"snapguard: {record.getMessage()}")


_warning_printer = _WarningPrinter(logging.WARNING)


def prepare() -> None:
    """Let any text be printed, and print the library's warnings."""
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    logging.getLogger("snapguard").addHandler(_warning_printer)
