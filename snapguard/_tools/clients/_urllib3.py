"""What urllib3 shows of the attempts that it made for requests or botocore."""

from typing import Any

from snapguard._tools.clients.evidence import calls, is_a
from snapguard._tools.clients.reading import REFUSING


def never_connected(error: object) -> bool:
    """Whether the error, or one that it wraps, arose before there was a connection to send on."""
    if not isinstance(error, BaseException):
        return False
    if calls(error, "urllib3.connection", "_new_conn", "connect"):
        return True
    # Not `__context__`, which may lead to an error of some other request.
    wrapped = [error.reason] if is_a(error, "MaxRetryError") else error.args  # type: ignore[attr-defined]
    return any(map(never_connected, wrapped))


def nothing_landed(retries: Any) -> bool:
    """Whether each attempt that a `Retry` has counted was refused."""
    return hasattr(retries, "history") and all(
        attempt.status in REFUSING or never_connected(attempt.error) for attempt in retries.history
    )
