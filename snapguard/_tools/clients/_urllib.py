"""urllib, whose handlers follow a redirect or a challenge by a call nested in the first."""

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


def of_result(response: Any) -> Reading:
    """Only an opener of the user's own returns a refusal, and it keeps no history."""
    return returned_status(response.status, is_proven=False)


def of_error(error: Any) -> Reading:
    opened = len(calls(error, "urllib.request", "open"))
    answers = [each.get("code") for each in calls(error, "urllib.request", "http_response")]
    all_refused = REFUSING.issuperset(answers)
    if is_a(error, "HTTPError"):
        return raised_status(
            error.code, error, is_proven=all_refused and len(answers) == opened > 0
        )
    # URLError also wraps what goes wrong while the request is being written.
    reason = getattr(error, "reason", None)
    if isinstance(reason, OSError) and calls(reason, "http.client", "connect"):
        return refusal(NO_CONNECTION, is_proven=all_refused and len(answers) == opened - 1)
    return failure(error)
