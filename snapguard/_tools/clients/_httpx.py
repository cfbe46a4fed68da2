"""httpx and httpx2. Their transports retry only a connection that was never made."""

from collections.abc import Iterable
from typing import Any

from snapguard._tools.clients.evidence import calls, is_a
from snapguard._tools.clients.reading import (
    NO_CONNECTION,
    REFUSING,
    Reading,
    failure,
    raised_status,
    refusal,
    returned_status,
)

# ProxyError is raised only while a tunnel is being set up.
_UNSENT = ("ConnectError", "ConnectTimeout", "PoolTimeout", "ProxyError")


def of_result(response: Any) -> Reading:
    return returned_status(response.status_code, is_proven=came_first(response))


def of_error(error: Any) -> Reading:
    sends = [
        *calls(error, "httpx._client", "_send_handling_redirects"),
        *calls(error, "httpx2._client", "_send_handling_redirects"),
    ]
    is_first = all(
        "history" in send and _only_challenges(send["history"], send["request"]) for send in sends
    )
    if is_a(error, "HTTPStatusError"):
        # An event hook raises before the response is given its history, so the frames count too.
        response = error.response
        is_proven = is_first and came_first(response)
        return raised_status(response.status_code, response, is_proven=is_proven)
    if is_a(error, *_UNSENT):
        return refusal(NO_CONNECTION, is_proven=is_first and len(sends) == 1)
    return failure(error)


def came_first(response: Any) -> bool:
    """Whether nothing that led to this response can have landed."""
    return not response.history or _only_challenges(response.history, response.request)


def _only_challenges(history: Iterable[Any], request: Any) -> bool:
    """Whether each earlier answer refused this same request, as digest authentication does.

    An auth flow drops the redirects that led to a challenge. They leave another URL, or a GET.
    """
    return all(
        earlier.status_code in REFUSING
        and earlier.request.url == request.url
        and earlier.request.method == request.method != "GET"
        for earlier in history
    )
