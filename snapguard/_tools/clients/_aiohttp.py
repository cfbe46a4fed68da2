"""aiohttp, which follows redirects, and silently resends some methods if the connection drops."""

from typing import Any

from snapguard._tools.clients.evidence import calls, frames, is_a, raised_in
from snapguard._tools.clients.reading import (
    NO_CONNECTION,
    Reading,
    failure,
    raised_status,
    refusal,
    returned_status,
)

_NEVER_RESENT = ("POST", "PATCH")
# A reply that cannot be parsed raises the same class elsewhere, with a made-up status of 400.
_REPORTING = (
    ("aiohttp.client_reqrep", "raise_for_status"),
    ("aiohttp.client_reqrep", "json"),
)


def of_result(response: Any) -> Reading:
    return returned_status(response.status, is_proven=_came_first(response))


def of_error(error: Any) -> Reading:
    requests = calls(error, "aiohttp.client", "_request")
    is_first = len(requests) == 1 and _is_first_attempt(requests[0])
    if is_a(error, "ClientResponseError") and raised_in(error) in _REPORTING:
        response = frames(error)[-1].f_locals["self"]
        # With `raise_for_status=True`, the response has not been given its history yet.
        is_proven = is_first if requests else _came_first(response)
        return raised_status(error.status, response, is_proven=is_proven)
    if _never_connected(error):
        return refusal(NO_CONNECTION, is_proven=is_first)
    return failure(error)


def _came_first(response: Any) -> bool:
    """A response does not show whether its request was resent, so only its method can tell."""
    return not response.history and response.method in _NEVER_RESENT


def _is_first_attempt(request: dict[str, Any]) -> bool:
    has_retry_left = request.get("retry_persistent_connection") is True
    return request.get("history") == [] and (
        has_retry_left or request.get("method") in _NEVER_RESENT
    )


def _never_connected(error: BaseException) -> bool:
    if is_a(error, "ClientConnectorError", "ConnectionTimeoutError", "ClientHttpProxyError"):
        return True
    # The total timeout cancels whatever is under way, and the cancellation shows what that was.
    cancelled = error.__cause__
    return (
        isinstance(error, TimeoutError)
        and cancelled is not None
        and bool(calls(cancelled, "aiohttp.connector", "connect"))
    )
