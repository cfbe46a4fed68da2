"""Stripe's client, whose errors do not say how many attempts came before them."""

from typing import Any

from snapguard._tools.clients import readers
from snapguard._tools.clients.evidence import calls, frames, is_a, package_of
from snapguard._tools.clients.reading import Reading, failure, raised_status, refusal

_RETRY_LOOPS = ("_request_with_retries_internal", "_request_with_retries_internal_async")


def of_error(error: Any) -> Reading:
    if is_a(error, "APIConnectionError"):
        return _of_connection(error)
    if getattr(error, "http_status", None) is None:
        return failure(error)
    is_proven = (
        not is_a(error, "IdempotencyError")  # an earlier request under this key was carried out
        and _is_stripes_own(error)
        and not _is_a_later_page(error)
        and _was_sent_once(error)
    )
    return raised_status(error.http_status, error, is_proven=is_proven)


def _of_connection(error: BaseException) -> Reading:
    beneath = error.__cause__ and readers.read_error(error.__cause__)
    if not beneath or beneath.shows == "failure":
        return failure(error)
    retries = [
        each.get("num_retries") for each in calls(error, "stripe._http_client", *_RETRY_LOOPS)
    ]
    is_proven = beneath.shows == "refusal" and retries == [0] and not _is_a_later_page(error)
    return refusal(beneath.words, is_proven=is_proven)


def _is_stripes_own(error: Any) -> bool:
    """The client keeps no trace of a redirect, but a page that it led to is no Stripe error."""
    return isinstance(error.json_body, dict) and "error" in error.json_body


def _is_a_later_page(error: BaseException) -> bool:
    return any(
        package_of(frame) == "stripe" and "auto_paging" in frame.f_code.co_name
        for frame in frames(error)
    )


def _was_sent_once(error: Any) -> bool:
    requests = calls(error, "stripe._api_requestor", "request", "request_async")
    if len(requests) != 1:
        return False
    requestor, options = requests[0]["requestor"], requests[0]["options"] or {}
    client = requestor._get_http_client()
    limit = options.get("max_network_retries")
    if limit is None:
        limit = requestor._options.max_network_retries
    # What no limit means is the client's to say.
    if not limit and not client._should_retry((b"", 500, {}), None, 0, limit):
        return True
    # For its telemetry, the client notes the last request of each thread.
    noted = getattr(getattr(client, "_telemetry", None), "last_metrics", None)
    return bool(
        noted
        and error.request_id
        and (noted.request_id, noted.http_status) == (error.request_id, error.http_status)
        and noted.retry_count == 0
    )
