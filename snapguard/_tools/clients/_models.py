"""The OpenAI and Anthropic clients, which are built alike: a retry loop around httpx."""

from typing import Any

from snapguard._tools.clients import _httpx, readers
from snapguard._tools.clients.evidence import calls, frames, is_a, module_of, package_of
from snapguard._tools.clients.reading import Reading, failure, raised_status, refusal

_PACKAGES = ("openai", "anthropic")


def of_error(error: Any) -> Reading:
    if is_a(error, "APIStatusError"):
        response = error.response
        is_proven = _httpx.came_first(response) and _is_first_attempt(error)
        return raised_status(response.status_code, response, is_proven=is_proven)
    if is_a(error, "APIConnectionError") and error.__cause__:
        beneath = readers.read_error(error.__cause__)
        if beneath and beneath.shows != "failure":
            is_proven = beneath.shows == "refusal" and _is_first_attempt(error)
            return refusal(beneath.words, is_proven=is_proven)
    return failure(error)


def _is_first_attempt(error: Any) -> bool:
    loops = [each for name in _PACKAGES for each in calls(error, f"{name}._base_client")]
    counts = {str(each["retries_taken"]) for each in loops if "retries_taken" in each}
    # The header alone would do, but a program can set or remove it.
    counts.update(error.request.headers.get_list("x-stainless-retry-count"))
    has_middleware = any(each.get("chain") is not None for each in loops)  # which may resend
    return counts == {"0"} and not has_middleware and not _is_in_a_helper(error)


def _is_in_a_helper(error: BaseException) -> bool:
    """Whether it came through something that makes several requests, such as `create_and_poll`."""
    methods = 0
    for frame in frames(error):
        if package_of(frame) not in _PACKAGES:
            continue
        part = module_of(frame).partition(".")[2]
        if frame.f_code.co_name == "get_next_page":
            return True
        if part == "_base_client" and frame.f_code.co_name == "request":
            break
        if part.startswith("lib.") and not part.startswith("lib.streaming."):
            return True
        methods += part.startswith("resources.")
    return methods > 1
