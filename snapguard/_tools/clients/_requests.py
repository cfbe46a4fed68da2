"""requests, which follows redirects by default, and retries through a urllib3 `Retry`."""

from typing import Any

from snapguard._tools.clients import _urllib3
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


def of_result(response: Any) -> Reading:
    return returned_status(response.status_code, is_proven=_all_refused(response))


def of_error(error: Any) -> Reading:
    # Each redirect is sent by a call nested in the first.
    sends = len(calls(error, "requests.sessions", "send"))
    response = getattr(error, "response", None)
    if is_a(error, "HTTPError") and response is not None:
        is_proven = sends <= 1 and _all_refused(response)
        return raised_status(response.status_code, response, is_proven=is_proven)
    if is_a(error, "ConnectionError") and _urllib3.never_connected(error):
        is_first = sends == 1 and not calls(error, "requests.hooks")  # a hook follows an answer
        return refusal(NO_CONNECTION, is_proven=is_first and _retries_refused(error.args[0]))
    return failure(error)


def _all_refused(response: Any) -> bool:
    return all(
        each.status_code in REFUSING and _urllib3.nothing_landed(getattr(each.raw, "retries", None))
        for each in (*response.history, response)
    )


def _retries_refused(wrapped: BaseException) -> bool:
    attempts = calls(wrapped, "urllib3.connectionpool", "urlopen")
    return bool(attempts) and all(_urllib3.nothing_landed(each.get("retries")) for each in attempts)
