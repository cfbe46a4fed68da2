"""Reading what well-known clients return and raise, for `outcome="auto"`."""

from snapguard._tools.clients.reading import Reading


def of_result(result: object) -> Reading | None:
    """None for a plain value. Never raises, and imports no client."""
    return None


def of_error(error: BaseException) -> Reading | None:
    """None for an error that no client is known to raise. Never raises, and imports no client."""
    return None
