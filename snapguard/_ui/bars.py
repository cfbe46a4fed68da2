"""The geometry of duration bars, in percent of their width."""

from collections.abc import Sequence
from typing import NamedTuple

from snapguard._views.steps import StepRow

BUDGET_AT = 62.0  # every budget is drawn here, so that overruns line up down the page
_THINNEST = 1.0


class Bar(NamedTuple):
    seconds: float | None  # None if the step's end was never seen
    within: float
    over: float = 0.0
    mark: float | None = None


def bars(steps: Sequence[StepRow]) -> dict[int, Bar]:
    """A step with no budget is drawn against the longest such step."""
    timed = [(step, step.duration if step.elapsed is None else step.elapsed) for step in steps]
    longest = max((took or 0 for step, took in timed if not step.budget), default=0)
    return {step.number: _bar(took, step.budget, longest) for step, took in timed}


def _bar(seconds: float | None, budget: float | None, longest: float) -> Bar:
    mark = BUDGET_AT if budget else None
    if seconds is None:
        return Bar(None, 0, 0, mark)
    length = round(min(seconds / (budget or longest or 1) * BUDGET_AT, 100), 1)
    over = max(length - BUDGET_AT, _THINNEST) if budget and seconds > budget else 0
    return Bar(seconds, min(max(length, _THINNEST), BUDGET_AT), round(over, 1), mark)
