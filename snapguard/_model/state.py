"""A run's state, and the questions that can be put to it. `fold` makes it from the records."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from snapguard._model import records as r
from snapguard._model.ledger import LedgerState
from snapguard._model.owner import Owner
from snapguard._model.step_state import StepState

RunStatus = Literal["running", "completed", "paused", "failed", "interrupted"]


class Event(NamedTuple):
    """Something in the timeline other than a step's own beginning and end."""

    seq: int
    at: float
    record: r.Record


class _Live:
    """The steps whose fate is still open. It stays small, however long the run gets."""

    def __init__(self) -> None:
        self.steps: dict[int, StepState] = {}  # running, dirty, or lingering
        self.running: dict[int, StepState] = {}
        self.dirty: dict[int, StepState] = {}
        # Steps whose idempotency key is still in use. A clean failure gives way to its retry.
        self.by_identity: dict[bytes, dict[int, StepState]] = {}


class _History:
    """What is settled. It grows with the run, so it is looked up by key and seldom walked."""

    def __init__(self) -> None:
        self.steps: dict[int, StepState] = {}
        self.by_identity: dict[bytes, list[StepState]] = {}  # the steps that finished
        self.by_tool: dict[str, list[StepState]] = {}
        self.by_call_id: dict[str, list[StepState]] = {}
        self.undos: dict[int, list[StepState]] = {}  # by the step that they were to undo
        self.modules: dict[str, str] = {}
        self.blobs: dict[bytes, int] = {}
        self.events: list[Event] = []


class RunState:
    """All that a journal says about its run. Steps are reached only through the queries here."""

    def __init__(self) -> None:
        self.format = 1
        self.created_at = 0.0
        self.updated_at = 0.0
        self.active_at = 0.0  # a hold, its release, and noticing a dead owner are no activity
        self.owner: Owner | None = None
        self.times_entered = 0
        self.crashes = 0
        self.ending: r.RunEnding = "paused"
        self.held = False
        self.pinned = r.Pinned({})
        self.proposed: r.Pinned | None = None
        self.memory: bytes | None = None  # the hash of the last good snapshot
        self.memory_tool: str | None = None  # its `next_tool`, if it was taken for a step
        self.emptied = False  # whether no snapshot means empty memory, not the starting value
        self.last_step = 0
        self.step_count = self.running_count = self.dirty_count = 0
        self.ledger = LedgerState()
        self._live = _Live()
        self._history = _History()

    @property
    def status(self) -> RunStatus:
        if self.owner is not None:
            return "running"
        return "paused" if self.ending == "completed" and self.has_open_work else self.ending

    @property
    def has_open_work(self) -> bool:
        unsettled = self.dirty_count + self.running_count
        return bool(unsettled) or self.ledger.counts["passed"] < len(self.ledger)

    def find(self, number: int | None) -> StepState | None:
        return self._live.steps.get(number or 0) or self._history.steps.get(number or 0)

    def step(self, number: int) -> StepState:
        """Raises `KeyError`."""
        return self._live.steps.get(number) or self._history.steps[number]

    def steps(self, first: int = 1, *, newest_first: bool = False) -> Iterator[StepState]:
        """Every step from `first` on. This walks the history, so it is not for each call."""
        if self.last_step == self.step_count:
            numbers: Sequence[int] = range(max(first, 1), self.last_step + 1)
        else:  # a replay leaves gaps
            numbers = sorted(n for n in (*self._live.steps, *self._history.steps) if n >= first)
        return map(self.step, reversed(numbers) if newest_first else numbers)

    def running(self) -> list[StepState]:
        """Oldest first, as are the other lists of steps."""
        return list(self._live.running.values())

    def dirty(self) -> list[StepState]:
        return [self._live.dirty[number] for number in sorted(self._live.dirty)]

    def finished(self, identity: Iterable[bytes]) -> StepState | None:
        """The latest done step under the first of these digests that has one."""
        for digest in identity:
            for step in reversed(self._history.by_identity.get(digest, ())):
                if step.status == "done":
                    return self.effect_of(step)
        return None

    def unfinished(self, identity: Iterable[bytes]) -> list[StepState]:
        """The matching steps that are running, dirty or waiting for a retry."""
        found: dict[int, StepState] = {}
        for digest in identity:
            found.update(self._live.by_identity.get(digest, ()))
        return [found[number] for number in sorted(found)] if found else []

    def first_attempt(self, step: StepState) -> StepState:
        """The step that first used this one's idempotency key."""
        return self.step(step.first_attempt) if step.first_attempt else step

    def of_tool(self, tool: str) -> Sequence[StepState]:
        return self._history.by_tool.get(tool, ())

    def of_call_id(self, call_id: str) -> Sequence[StepState]:
        """The steps that outsiders announced under this id."""
        return self._history.by_call_id.get(call_id, ())

    def module_of(self, tool: str) -> str | None:
        """The module that the tool's latest step came from."""
        return self._history.modules.get(tool)

    def unsettled_undo(self, step: StepState) -> StepState | None:
        """An undo that may have reversed this finished step, or may be doing so now."""
        for undo in self._history.undos.get(step.began.number, ()):
            if step.status == "done" and (undo.status == "dirty" or undo.in_flight):
                return undo
        return None

    def effects_from(self, first: int) -> list[StepState]:
        """The finished steps that a restore to `first` leaves in the world."""
        steps = self.steps(first)
        return [s for s in steps if s.status == "done" and not (s.merged_into or s.began.undoes)]

    def effect_of(self, step: StepState) -> StepState:
        """The attempt that stands for all those under the same idempotency key."""
        while step.merged_into is not None:
            step = self.step(step.merged_into)
        return step

    def seq_of_blob(self, digest: bytes) -> int | None:
        """The record whose payload holds it."""
        return self._history.blobs.get(digest)

    def events(self) -> Sequence[Event]:
        return self._history.events
