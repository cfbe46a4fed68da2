"""The rules: given a run's state and a call, what happens next."""

from collections.abc import Collection, Mapping
from typing import Literal

from msgspec import Struct

from snapguard._model.ledger import TargetState
from snapguard._model.state import RunState
from snapguard._model.step_state import StepState

Repeat = Literal["reuse", "refuse", "run"]
Refusal = Literal[
    "done",
    "dirty",
    "ambiguous",
    "recursive",
    "unknown target",
    "reached",
    "blocked",
    "out of order",
]


class Request(Struct, frozen=True, gc=False):
    """What the rules need to know about a call."""

    identity: tuple[bytes, ...]  # the most exact digest first
    repeat: Repeat = "reuse"
    idempotent: bool = False
    target: str | None = None
    position: int | None = None
    ancestors: tuple[int, ...] = ()
    warn_once: bool = False  # a dirty step stops one retry and lets the next through
    resumes: int | None = None  # a suspended step whose token this call carries
    strangers: frozenset[bytes] = frozenset()  # idempotency keys that may be another call's


class Start(Struct, frozen=True, gc=False):
    retry_of: StepState | None = None  # whose idempotency key it keeps


class Reuse(Struct, frozen=True, gc=False):
    step: StepState


class Wait(Struct, frozen=True, gc=False):
    step: StepState


class Ask(Struct, frozen=True, gc=False):
    """Try to settle this dirty step, then decide again."""

    step: StepState


class Refuse(Struct, frozen=True, gc=False):
    why: Refusal
    step: StepState | None = None


Decision = Start | Reuse | Wait | Ask | Refuse


def decide(state: RunState, call: Request, asked: Mapping[int, bool]) -> Decision:
    """`asked` holds the dirty steps this call asked about, and whether it found them applied."""
    for number, applied in asked.items():
        step = state.effect_of(state.steps[number])
        if applied and step.status == "done" and set(step.began.identity) & set(call.identity):
            return Reuse(step)
    if (finished := state.finished(call.identity)) is not None:
        if call.repeat != "run" and (undo := state.unsettled_undo(finished)):
            return Refuse("dirty", undo)
        if call.repeat == "reuse":
            return Reuse(finished)
        if call.repeat == "refuse":
            return Refuse("done", finished)

    mine = in_the_way = state.unfinished(call.identity)
    entry = None
    if call.target is not None:
        entry = state.ledger.targets.get(call.target)
        if entry is None:
            return Refuse("unknown target")
        if undo := next(filter(None, map(state.unsettled_undo, entry.steps)), None):
            return Refuse("dirty", undo)
        if entry.closed or (call.position or 1) <= entry.position:
            return Refuse("reached", _reached_by(entry, call.position))
        in_the_way = list(entry.steps)

    resumed = _resumed(call, mine)
    if resumed is not None:
        key = resumed.began.idempotency_key
        in_the_way = [step for step in in_the_way if step.began.idempotency_key != key]
        if call.repeat == "run" and entry is None:
            in_the_way = []  # calls that began side by side must not hold each other up
    if in_the_way and (obstacle := _obstacle(call, in_the_way, mine, asked)):
        return obstacle
    if entry is not None:
        if entry.bucket == "blocked":
            return Refuse("blocked")
        if entry.bucket == "passed" or call.position != entry.position + 1:
            return Refuse("out of order")
    mine = [step for step in mine if step.began.idempotency_key not in call.strangers]
    return Start(resumed or (_attempt_to_continue(mine) if mine else None))


def _resumed(call: Request, mine: list[StepState]) -> StepState | None:
    """A token is spent once a later attempt may have acted on it."""
    if call.resumes is None:
        return None
    last = {s.began.idempotency_key: s for s in mine if s.status != "not_applied" or s.lingering}
    return next((s for s in last.values() if s.number == call.resumes), None)


def _obstacle(
    call: Request, steps: list[StepState], mine: list[StepState], asked: Collection[int]
) -> Decision | None:
    for step in steps:
        if step.in_flight and step.number in call.ancestors:
            return Refuse("recursive", step)
        if step.lingering:
            return Refuse("dirty", step)
        if step.status == "running" and call.repeat != "run":
            # Nobody can wait for a body that another program runs.
            return Wait(step) if step.began.ticket is None else Refuse("dirty", step)

    being_retried = _keys_in_flight(steps)
    dirty = [
        step
        for step in steps
        if step.status == "dirty" and step.began.idempotency_key not in being_retried
    ]
    # Where one attempt under a key got no answer, asking about the others only adds to an outage.
    unanswered = {step.began.idempotency_key for step in dirty if step.number in asked}
    for step in reversed(dirty):
        if step.began.idempotency_key not in unanswered:
            return Ask(step)
    retriable = {step.number for step in mine}
    warned = {
        step.began.idempotency_key: step.stopped_a_call for step in dirty
    }  # of a key's latest attempt
    for step in reversed(dirty):
        may_retry = call.idempotent or (call.warn_once and warned[step.began.idempotency_key])
        if not (may_retry and step.number in retriable):
            return Refuse("dirty", step)
        if step.began.idempotency_key in call.strangers and call.repeat != "run":
            return Refuse("ambiguous", step)
    return None


def _keys_in_flight(steps: list[StepState]) -> set[bytes]:
    return {step.began.idempotency_key for step in steps if step.in_flight}


def _attempt_to_continue(mine: list[StepState]) -> StepState | None:
    taken = _keys_in_flight(mine)
    free = [step for step in mine if step.began.idempotency_key not in taken]
    doubtful = {step.began.idempotency_key for step in free if step.status == "dirty"}
    return max(free, key=lambda s: (s.began.idempotency_key in doubtful, s.number), default=None)


def _reached_by(entry: TargetState, position: int | None) -> StepState | None:
    done = (s for s in reversed(entry.steps) if s.status == "done" and s.began.position == position)
    return next(done, None)
