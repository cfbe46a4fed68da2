"""Reading what well-known clients return and raise, for `outcome="auto"`.

A wrong "refusal" repeats an effect. So a reader says it only on positive evidence that nothing
earlier can have landed, and evidence that is missing or has changed its shape leaves a doubt.
"""

from snapguard._tools.clients import readers
from snapguard._tools.clients.reading import Reading

_UNREADABLE = Reading("doubtful refusal", "an answer that could not be read")


def of_result(result: object) -> Reading | None:
    """None for a plain value. Never raises, and imports no client."""
    try:
        return readers.read_result(result)
    except Exception:
        return _UNREADABLE


def of_error(error: BaseException) -> Reading | None:
    """None for an error that no client is known to raise. Never raises, and imports no client."""
    try:
        return readers.read_error(error)
    except Exception:
        return _UNREADABLE
