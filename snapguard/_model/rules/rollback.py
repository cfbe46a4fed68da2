"""Rollback: what is undone, in which order, and what stands in the way.

Effects are undone from the last to the first. An undo is a step like any other, so a rollback that
is cut short goes on where it stopped. Nothing is undone unless every step has a way forward:

    A step from the first on that is                              Its move
    named in `skip`, or covered by an undo that is                keep
    running or dirty, itself or as an undo of such a step         in the way; keep if harmless
    not applied beyond its checkpoint, and not retried since      in the way: "partly done"
    done inside another step that has an undo                     covered by the outermost such undo
    done, with an undo                                            undo
        but a call that it made was undone on its own since       in the way: "partly undone"
    done, with no undo                                            in the way; keep if harmless
    an undo, or a call that an undo made                          none

A harmless tool is idempotent and has `repeat="run"`. Attempts under one idempotency key are one
effect.
"""

from collections.abc import Callable, Collection, Iterator
from typing import Literal

from msgspec import Struct

from snapguard._model.state import RunState
from snapguard._model.step_state import StepState

Action = Literal[
    "undo", "covered", "keep", "running", "dirty", "no undo", "partly undone", "partly done"
]
OBSTACLES: tuple[Action, ...] = ("running", "dirty", "no undo", "partly undone", "partly done")


class Move(Struct, frozen=True):
    """What a rollback does about one step."""

    step: int
    tool: str
    action: Action
    covers: tuple[int, ...] = ()  # descendants and merged attempts that its undo accounts for


def plan(
    state: RunState, first: int, skip: Collection[int], has_undo: Callable[[StepState], bool]
) -> list[Move]:
    """One move for each step from `first` on that has or may have an effect, last step first."""
    undoing = _undo_steps(state)
    actions = dict(_unsettled(state, first, skip))
    # To leave an unsettled undo as it is, is to leave all that it may have undone.
    kept = (state.step(number) for number, action in actions.items() if action == "keep")
    skip = {*skip, *(number for step in kept for number in step.began.undoes)}
    effects = {
        number: step
        for number, step in _numbered(state)
        if number >= first and step.status == "done" and step.merged_into is None
        if number not in undoing
    }
    undoable = {n for n, step in effects.items() if n not in skip and has_undo(step)}
    by_key = {step.key: step for step in effects.values()}
    partly_undone = _partly_undone(state, by_key)

    covers: dict[int, list[int]] = {}
    undone_by: dict[int, int] = {}
    for number, step in effects.items():
        outermost = [a for a in _ancestors(state, step, by_key) if a in undoable][-1:]
        if number in skip:
            actions.setdefault(number, "keep")
        elif outermost:
            actions.setdefault(number, "covered")
            undone_by[number] = outermost[0]
            covers.setdefault(outermost[0], []).append(number)
        elif number in undoable:
            actions.setdefault(number, "partly undone" if number in partly_undone else "undo")
            undone_by[number] = number
        else:
            actions.setdefault(number, "keep" if step.began.harmless else "no undo")
    for number, step in _numbered(state):
        if step.merged_into is not None and (undo := undone_by.get(state.effect_of(step).number)):
            covers.setdefault(undo, []).append(number)
    return [
        Move(number, state.step(number).began.tool, action, tuple(covers.get(number, ())))
        for number, action in sorted(actions.items(), reverse=True)
    ]


def _numbered(state: RunState) -> Iterator[tuple[int, StepState]]:
    return ((step.number, step) for step in state.steps())


def _undo_steps(state: RunState) -> set[int]:
    """Undos, and the calls that they made, are never themselves rolled back."""
    found: set[int] = set()
    for number, step in _numbered(state):
        if step.began.undoes or step.began.parent in found:
            found.add(number)
    return found


def _unsettled(state: RunState, first: int, skip: Collection[int]) -> Iterator[tuple[int, Action]]:
    for number, step in _numbered(state):
        concerns = step.began.undoes or (number,)
        is_unsettled = step.in_flight or step.status == "dirty"
        if max(concerns) >= first and (is_unsettled or _is_partly_done(state, step)):
            if number in skip or concerns[0] in skip or step.began.harmless:
                yield number, "keep"
            elif is_unsettled:
                yield number, "running" if step.in_flight else "dirty"
            else:
                yield number, "partly done"


def _is_partly_done(state: RunState, step: StepState) -> bool:
    has_progress = step.status == "not_applied" and state.first_attempt(step).progress_record
    return bool(has_progress) and step in state.unfinished(step.began.identity)


def _partly_undone(state: RunState, by_key: dict[bytes, StepState]) -> set[int]:
    """Steps whose undo would cover a descendant that had, or may have had, its own since."""
    found: set[int] = set()
    for undo in state.steps():
        if undo.began.undoes and undo.status != "not_applied":
            undone = state.find(undo.began.undoes[0]) or undo
            above = (state.step(number) for number in _ancestors(state, undone, by_key))
            found.update(a.number for a in above if a.result_record < undo.intent_record)
    return found


def _ancestors(state: RunState, step: StepState, by_key: dict[bytes, StepState]) -> list[int]:
    """Innermost first. The attempt that finished stands for those whose calls it reused."""
    line = [step.number]
    while parent := state.find(step.began.parent):
        step = by_key.get(parent.key, parent)
        if step.number in line:
            return []
        line.append(step.number)
    return line[1:]
