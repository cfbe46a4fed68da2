"""Ending: given how a body ended, what its step becomes.

A step is `done` or `not_applied` only on proof, and `dirty` whenever the effect is in doubt. A
driver says how the body ended, and nothing more:

    The body                                         Its step      Cause
    returned                                         done
    returned, and `verify` did not confirm it        dirty         unverified
        and `safe_errors` takes a no for proof       not_applied   error
    never started, or paused to start again          not_applied   pause
    was suspended with part of its work done         dirty         pause
    is still running, and its caller has gone        dirty         lingering
    ran past its timeout                             dirty         timeout
    was cut short, by a signal or a cancellation     dirty         error
    was never reported by its outsider               dirty         unreported
    died with its process, as a replay retells it    dirty
    raised an error
        that `safe_errors` covers                    not_applied   error
        as the answer of a tool that has no policy   done          error
        of any other kind                            dirty         error

A tool with no policy may be a test run or a search, so its error is its answer. But an error that
shows a timeout, a cancellation or a lost connection is no answer: the work may have gone on.
"""

import re
from typing import Literal

from msgspec import Struct

from snapguard._model import records as r
from snapguard._model.step_state import StepState

How = Literal[
    "returned",
    "unverified",
    "never started",
    "paused",
    "suspended",
    "still running",
    "timed out",
    "cut short",
    "unreported",
    "died",
    "raised",
]
_STATUS_AND_CAUSE: dict[How, tuple[Literal["done", "dirty", "not_applied"], r.Cause | None]] = {
    "returned": ("done", None),
    "unverified": ("dirty", "unverified"),
    "never started": ("not_applied", "pause"),
    "paused": ("not_applied", "pause"),
    "suspended": ("dirty", "pause"),
    "still running": ("dirty", "lingering"),
    "timed out": ("dirty", "timeout"),
    "cut short": ("dirty", "error"),
    "unreported": ("dirty", "unreported"),
    "died": ("dirty", None),
    "raised": ("dirty", "error"),
}
_LOST_TOUCH = re.compile(
    r"Cancel|(?i:timed? ?out|connection ?(closed|reset|aborted|lost)|broken ?pipe|disconnect)"
)


class Report(Struct, frozen=True, gc=False):
    """What a driver saw of a body's end."""

    how: How
    error: str | None = None  # in one line, for people
    is_safe: bool = False  # `safe_errors` covers the error
    errors_finish: bool = False  # the tool has no policy
    signs: str = ""  # the class names and first words of the error and of its causes


def ended(step: int, report: Report, duration: float = 0.0, memory: bytes | None = None) -> r.Ended:
    """The record of a body's end. `memory` is the snapshot to keep if the step is done."""
    status, cause = _STATUS_AND_CAUSE[report.how]
    if report.how in ("raised", "unverified") and report.is_safe:
        status, cause = "not_applied", "error"
    elif report.how == "raised" and report.errors_finish and not _LOST_TOUCH.search(report.signs):
        status = "done"
    kept = memory if status == "done" else None
    return r.Ended(step, status, duration, kept, report.error, cause).in_format_1()


def is_news(step: StepState, record: r.Ended) -> bool:
    """An append that seemed to fail may have landed, and an outsider may report a call twice."""
    if step.is_outside:
        has_returned = step.result_record and not step.settled_by
        return not has_returned and (record.error is None or record.error != step.error)
    now = (record.duration, record.status, record.cause == "lingering")
    return now != (step.duration, step.status, step.lingering)
