"""Replay: which recorded step answers a call.

A replay continues a copy of the run from just before its first step, so each call is first decided
as it would be in that copy. Answering a call copies its step's records across, and each recorded
step answers once. A step is *ahead* if it matches the call, is unserved, and had not ended by then.

    The copy would                    And                                The replay
    reuse, or refuse as done                                             does so
    wait for a live body                                                 does so
    ask about a dirty step            it is an unserved match, and       serves it as it ended
                                      none is ahead
                                      otherwise                          settles it as recorded
    do anything else                  a step is ahead                    serves the first, or runs
                                                                         it if it is named as live
    start                             an earlier match is unserved       serves it as it ended
                                      otherwise                          diverges

A body runs live only with consent, unless its tool is idempotent and has `repeat="run"`.
"""

from collections.abc import Collection, Iterator, Mapping

from msgspec import Struct

from snapguard._model import records as r
from snapguard._model.rules import admitting
from snapguard._model.rules.admitting import Ask, Finding, Refuse, Request, Reuse, Start, Wait
from snapguard._model.state import RunState
from snapguard._model.step_state import StepState


class ReplaySpec(Struct, frozen=True):
    """Which run to replay, from where, and which bodies to run."""

    run_id: str
    from_step: int
    live: tuple[int | str, ...] = ()
    allow_effects: bool = False
    store: str | None = None
    fixture: str | None = None

    def is_live(self, step: StepState) -> bool:
        is_chosen = step.number in self.live or step.began.tool in self.live
        return is_chosen and step.number >= self.from_step


class Serve(Struct, frozen=True):
    """Answer as this step ended. The copy has its records already unless it `is_ahead`."""

    step: StepState
    is_ahead: bool = False


class RunLive(Struct, frozen=True):
    step: StepState


class Diverge(Struct, frozen=True):
    """The original has no such call, or running this step live needs consent."""

    lacks_consent: StepState | None = None


Choice = admitting.Decision | Serve | RunLive | Diverge


class Script:
    """The original run's steps, and which of them a replay has served."""

    def __init__(self, original: RunState, spec: ReplaySpec, in_flight: Collection[int]) -> None:
        """`in_flight` are the steps that were running where the replay starts."""
        self.served: set[int] = set()
        self._spec = spec
        self._in_flight = in_flight
        self._matches: dict[bytes, list[StepState]] = {}
        self._children: dict[int | None, list[StepState]] = {}
        for step in original.steps():
            self._children.setdefault(step.began.parent, []).append(step)
            for digest in step.began.identity:
                self._matches.setdefault(digest, []).append(step)

    def choose(
        self, copy: RunState, call: Request, asked: Mapping[int, Finding], live: Collection[int]
    ) -> Choice:
        """`live` are the steps whose bodies are running in the replay."""
        matches = {s.number: s for digest in call.identity for s in self._matches.get(digest, ())}
        unserved = {n: matches[n] for n in sorted(matches) if n not in self.served}
        first = self._spec.from_step
        ahead = next((s for n, s in unserved.items() if n >= first or n in self._in_flight), None)
        match decision := admitting.decide(copy, call, asked):
            case Reuse() | Refuse("done"):
                return decision
            case Wait(step) if step.number in live:
                return decision
            case Ask(step):
                is_its_own = ahead is None and step.number in unserved
                return Serve(unserved[step.number]) if is_its_own else decision
            case _ if ahead is not None and not self._spec.is_live(ahead):
                return Serve(ahead, is_ahead=True)
            case _ if ahead is not None:
                # The tool may have been harmless when it was recorded, and be so no longer.
                is_harmless = call.idempotent and call.repeat == "run"
                return RunLive(ahead) if is_harmless or self._spec.allow_effects else Diverge(ahead)
            case Start():
                return Serve(unserved[min(unserved)]) if unserved else Diverge()
        return decision

    def family(self, step: StepState) -> Iterator[StepState]:
        """A step, and the unserved calls that its body made, which are served with it."""
        yield step
        for child in self._children.get(step.number, ()):
            if child.number not in self.served:
                yield from self.family(child)


def was_found_applied(records: Collection[r.Record]) -> bool:
    return any(isinstance(record, r.Settled) and record.applied for record in records)


def comes_settled(step: StepState, called: StepState, records: Collection[r.Record]) -> bool:
    """A caller that saw an error learns of its settlement only when it asks again."""
    return was_found_applied(records) if step.duration is None else step is not called


def named_live(state: RunState, chosen: int | str) -> list[StepState]:
    """The steps that one item of `live` names."""
    if isinstance(chosen, str):
        return list(state.of_tool(chosen))
    return list(filter(None, [state.find(chosen)]))


def served_caller(state: RunState, spec: ReplaySpec, step: StepState) -> StepState | None:
    """A step around this one whose body does not run, so that this one is never called."""
    while caller := state.find(step.began.parent):
        if caller.number >= spec.from_step and not spec.is_live(caller):
            return caller
        step = caller
    return None
