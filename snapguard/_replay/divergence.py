"""Why a replay refuses a call."""

from collections.abc import Collection

from snapguard._journal.journal import Journal
from snapguard._journal.stored import StoredStep
from snapguard._model.errors import ReplayDiverged, UsageError
from snapguard._model.step_state import StepState
from snapguard._tools.call import Call
from snapguard._values.nearest import nearest
from snapguard._values.show import one_line, printable, shown

_MOST_COMPARED = 200
_ABSENT = "<not passed>"


def needs_consent(step: StepState) -> UsageError:
    return UsageError(
        f"Running step {step.number} ({printable(step.began.tool)}) live would really repeat its "
        "effect, and the original run would never know. Pass allow_effects=True (--allow-effects) "
        "if that is what you want."
    )


def diverged(original: Journal, call: Call, served: Collection[int], first: int) -> ReplayDiverged:
    """How the call differs from the nearest recorded one."""
    mine = {name: shown(argument.safe) for name, argument in call.arguments.items()}
    opening = (
        f"The original run {original.run_id!r} has no record of this call, so nothing was run: "
        f"{printable(call.tool.name)} with {one_line(mine, 300)}."
    )
    # The steps that have not been replayed yet are the likeliest to be meant.
    steps = sorted(original.state.steps(), key=lambda s: s.number < first or s.number in served)
    same_tool = [step for step in steps if step.began.tool == call.tool.name][:_MOST_COMPARED]
    if not same_tool:
        coming = (
            f" The nearest is step {steps[0].number}, {printable(steps[0].began.tool)}."
            if steps
            else ""
        )
        return ReplayDiverged(f"{opening} It never called that tool.{coming}")

    recorded = {step.number: StoredStep(original, step).shown_args() for step in same_tool}
    spellings = {number: one_line(args, 2000) for number, args in recorded.items()}
    number = nearest(one_line(mine, 2000), spellings)[0]
    theirs = recorded[number]
    changes = [
        f"{printable(name)} was {one_line(theirs.get(name, _ABSENT))} and is now "
        f"{one_line(mine.get(name, _ABSENT))}"
        for name in theirs | mine
        if theirs.get(name, _ABSENT) != mine.get(name, _ABSENT)
    ]
    same = "it was already replayed" if number in served else "its scope or key is another"
    return ReplayDiverged(f"{opening} The nearest is step {number}: {'; '.join(changes) or same}.")
