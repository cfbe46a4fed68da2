"""What a client's result or error shows of the one request behind it."""

from typing import Literal, NamedTuple

Shows = Literal[
    "success",  # a 2xx, or exit 0
    "refusal",  # nothing was accepted, and there is evidence that nothing was sent before
    "doubtful refusal",  # the same, but an earlier request may have landed
    "failure",  # anything else that went wrong
]


class Reading(NamedTuple):
    """What became of one request or command."""

    shows: Shows
    words: str  # for people, such as "HTTP 429" or "exit status 3"
    response: object = None  # the object that an error carries, if the reading rests on one
