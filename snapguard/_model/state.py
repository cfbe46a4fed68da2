"""The fold: from a run's records to its state."""

from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple

from snapguard._model import records as r
from snapguard._model.ledger import LedgerState
from snapguard._model.owner import Owner
from snapguard._model.step import Status
from snapguard._model.step_state import StepState

RunStatus = Literal["running", "completed", "paused", "failed", "interrupted"]
_OWNER_LOST = "the process stopped during the call"


class Event(NamedTuple):
    """Something in the timeline other than a step's own beginning and end."""

    seq: int
    at: float
    record: r.Record


class RunState:
    def __init__(self) -> None:
        self.created_at = 0.0
        self.updated_at = 0.0
        self.active_at = 0.0  # a hold, its release, and noticing a dead owner are no activity
        self.owner: Owner | None = None
        self.times_entered = 0
        self.ending: r.RunEnding = "paused"
        self.held = False
        self.pinned = r.Pinned({})
        self.proposed: r.Pinned | None = None
        self.memory: bytes | None = None  # the hash of the last good snapshot
        self.memory_tool: str | None = None  # its `next_tool`, if it was taken for a step
        self.emptied = False  # whether no snapshot means empty memory, not the starting value
        self.steps: dict[int, StepState] = {}
        self.last_step = 0
        self.running: dict[int, StepState] = {}
        self.dirty: dict[int, StepState] = {}
        self.modules: dict[str, str] = {}
        self.by_tool: dict[str, list[StepState]] = {}
        self.blobs: dict[bytes, int] = {}
        self.events: list[Event] = []
        self.ledger = LedgerState()
        self._lingering: set[int] = set()
        self._undos: dict[int, list[StepState]] = {}  # by the step that they were to undo
        self._finished: dict[bytes, list[StepState]] = {}
        # Steps whose idempotency key is still in use. A clean failure gives way to its retry.
        self._unfinished: dict[bytes, dict[int, StepState]] = {}

    @property
    def status(self) -> RunStatus:
        if self.owner is not None:
            return "running"
        return "paused" if self.ending == "completed" and self.has_open_work else self.ending

    @property
    def has_open_work(self) -> bool:
        ledger = self.ledger
        return bool(self.dirty or self.running) or ledger.counts["passed"] < len(ledger.targets)

    def finished(self, identity: Iterable[bytes]) -> StepState | None:
        """The latest done step under the first of these digests that has one."""
        for digest in identity:
            for step in reversed(self._finished.get(digest, ())):
                if step.status == "done":
                    return self.effect_of(step)
        return None

    def unfinished(self, identity: Iterable[bytes]) -> list[StepState]:
        """The matching steps that are running, dirty or waiting for a retry, oldest first."""
        found: dict[int, StepState] = {}
        for digest in identity:
            found.update(self._unfinished.get(digest, ()))
        return [found[number] for number in sorted(found)] if found else []

    def unsettled_undo(self, step: StepState) -> StepState | None:
        """An undo that may have reversed this finished step, or may be doing so now."""
        for undo in self._undos.get(step.began.number, ()):
            if step.status == "done" and (undo.status == "dirty" or undo.in_flight):
                return undo
        return None

    def effects_from(self, first: int) -> list[StepState]:
        """The finished steps that a restore to `first` leaves in the world."""
        steps = (self.steps[number] for number in sorted(self.steps) if number >= first)
        return [s for s in steps if s.status == "done" and not (s.merged_into or s.began.undoes)]

    def effect_of(self, step: StepState) -> StepState:
        while step.merged_into is not None:
            step = self.steps[step.merged_into]
        return step

    def apply(self, seq: int, head: r.Head) -> None:
        for digest in head.blobs:
            self.blobs[digest] = seq
        self.updated_at = head.at
        kind = type(head.record)
        if kind is not r.Held and kind is not r.Lost:
            self.active_at = head.at
        _HANDLERS[kind](self, head.record, seq, head.at)
        if kind in _TIMELINE and getattr(head.record, "note", True):
            self.events.append(Event(seq, head.at, head.record))

    def _began(self, record: r.Began, seq: int, at: float) -> None:
        if max(record.parent or 0, record.retry_of or 0) >= record.number:
            raise KeyError(record.number)  # following such a link would never end
        step = StepState(record, at, seq)
        if record.retry_of in self.steps:
            earlier = self.steps[record.retry_of]
            step.attempt = earlier.attempt + 1
            if earlier.status == "not_applied" and not earlier.lingering:
                self._unlist(earlier)
        self.steps[record.number] = self.running[record.number] = step
        self.last_step = max(self.last_step, record.number)
        self._list(step)
        self.by_tool.setdefault(record.tool, []).append(step)
        for number in record.undoes:
            self._undos.setdefault(number, []).append(step)
        if record.module is not None:
            self.modules[record.tool] = record.module
        if record.memory is not None and record.ticket is None:
            self.memory, self.memory_tool = record.memory, record.tool
        if record.target is not None:
            self.ledger.follow(step, at, is_new=True)

    def _ended(self, record: r.Ended, seq: int, at: float) -> None:
        step = self.steps[record.step]
        step.finished_at, step.duration, step.maybe_alive = at, record.duration, False
        if record.cause == "lingering":
            step.lingering = True
            self._lingering.add(record.step)
        elif step.lingering:
            step.lingering = False
            self._lingering.discard(record.step)
        if record.memory is not None:
            self.memory, self.memory_tool = record.memory, None
        if step.status in ("done", "undone"):
            # It was settled while its body ran. Only a success has more to tell.
            if record.status == "done":
                step.result_record = seq
            self.ledger.follow(step, at)
        elif record.status == "done":
            step.result_record, step.settled_by = seq, None
            if record.error is not None:
                step.error, step.error_record = record.error, seq
            self._succeed(step, at)
        else:
            step.error, step.error_record, step.settled_by = record.error, seq, None
            step.failed = step.failed or record.cause != "pause"
            step.timed_out = step.timed_out or record.cause in ("timeout", "lingering")
            step.unverified = record.cause == "unverified"
            step.result_record = seq if step.unverified else 0
            if record.status == "dirty":
                self._list(step)
            self._set_status(step, record.status, at)

    def _settled(self, record: r.Settled, seq: int, at: float) -> None:
        step = self.steps[record.step]
        step.settled_by = record.by
        step.finished_at = step.finished_at or at
        if record.applied:
            step.result_record = seq
            self._succeed(step, at)
        else:
            step.failed, step.result_record = True, 0
            self._set_status(step, "not_applied", at)

    def _succeed(self, step: StepState, at: float) -> None:
        began = step.began
        self._unlist(step)
        for other in self.unfinished(began.identity):
            if other.began.idempotency_key != began.idempotency_key or other.status == "running":
                continue
            self._unlist(other)
            if other.status == "dirty":
                other.merged_into, other.failed = began.number, False
                self._set_status(other, "done", at)
        if began.retry_of is not None:
            earlier = self.finished(began.identity)
            if earlier and earlier.began.idempotency_key == began.idempotency_key:
                earlier.merged_into = began.number if earlier.settled_by else None
        for digest in began.identity:
            self._finished.setdefault(digest, []).append(step)
        step.failed = False
        self._set_status(step, "done", at)
        for number in began.undoes:
            if number in self.steps:
                self._undo(self.steps[number], at)

    def _undo(self, step: StepState, at: float) -> None:
        self._set_status(step, "undone", at)
        # The failures that came before belong to the effect that is gone.
        attempt: StepState | None = step
        while attempt := self.steps.get((attempt and attempt.began.retry_of) or 0):
            attempt.failed = False
            self.ledger.follow(attempt, at)

    def _set_status(self, step: StepState, status: Status, at: float) -> None:
        number = step.began.number
        step.status = status
        self.running.pop(number, None)
        if status == "dirty":
            self.dirty[number] = step
        else:
            self.dirty.pop(number, None)
        if step.began.target is not None:
            self.ledger.follow(step, at)

    def _list(self, step: StepState) -> None:
        for digest in step.began.identity:
            self._unfinished.setdefault(digest, {})[step.began.number] = step

    def _unlist(self, step: StepState) -> None:
        for digest in step.began.identity:
            if steps := self._unfinished.get(digest):
                steps.pop(step.began.number, None)
                if not steps:
                    del self._unfinished[digest]

    def _lost(self, record: r.Lost, seq: int, at: float) -> None:
        if self.owner is not None:
            self.owner, self.ending = None, "interrupted"
        for number in (*self.running, *self._lingering):
            step = self.steps[number]
            if step.began.ticket is None:
                step.lingering, step.maybe_alive = False, record.maybe_alive
                # A timed-out body may have acted after someone said that it had not.
                if step.status in ("running", "not_applied"):
                    step.failed, step.error, step.settled_by = True, _OWNER_LOST, None
                    self._list(step)
                    self._set_status(step, "dirty", at)
                self.ledger.follow(step, at)
        self._lingering.clear()

    def _left(self, record: r.Left, seq: int, at: float) -> None:
        self._lost(r.Lost(), seq, at)
        self.ending = record.ending
        if self.ending == "completed" and self.has_open_work:
            self.ending = "paused"

    def _created(self, record: r.Created, seq: int, at: float) -> None:
        self.created_at = at

    def _entered(self, record: r.Entered, seq: int, at: float) -> None:
        self.owner = record.owner
        self.times_entered += 1

    def _pinned(self, record: r.Pinned, seq: int, at: float) -> None:
        if record.proposed:
            self.proposed = record
        else:
            self.pinned, self.proposed = record, None

    def _saved(self, record: r.Saved, seq: int, at: float) -> None:
        self.memory, self.memory_tool = record.memory, None

    def _restored(self, record: r.Restored, seq: int, at: float) -> None:
        began = self.steps[record.step].began if record.step else None
        self.memory = began.memory if began else None
        self.memory_tool = began.tool if began else None
        self.emptied = True

    def _hinted(self, record: r.Hinted, seq: int, at: float) -> None:
        step = self.steps[record.step]
        step.hint_record, step.hint_is_final = seq, not record.provisional

    def _stopped_a_call(self, record: r.StoppedACall, seq: int, at: float) -> None:
        self.steps[record.step].stopped_a_call = True
        self.ledger.follow(self.steps[record.step], at)

    def _reused(self, record: r.Reused, seq: int, at: float) -> None:
        for number in record.steps:
            self.steps[number].reused += 1

    def _limited(self, record: r.AttemptsLimited, seq: int, at: float) -> None:
        self.ledger.max_attempts = record.max_attempts

    def _held(self, record: r.Held, seq: int, at: float) -> None:
        self.held = record.held


_HANDLERS: dict[type, Callable[[RunState, Any, int, float], None]] = {
    r.Created: RunState._created,
    r.Entered: RunState._entered,
    r.Left: RunState._left,
    r.Lost: RunState._lost,
    r.Pinned: RunState._pinned,
    r.Saved: RunState._saved,
    r.Restored: RunState._restored,
    r.Began: RunState._began,
    r.Ended: RunState._ended,
    r.Settled: RunState._settled,
    r.Hinted: RunState._hinted,
    r.StoppedACall: RunState._stopped_a_call,
    r.Reused: RunState._reused,
    r.Added: lambda state, record, seq, at: state.ledger.add(record.entries, at),
    r.Marked: lambda state, record, seq, at: state.ledger.mark(record, at),
    r.Lapped: lambda state, record, seq, at: state.ledger.lap(record, at),
    r.AttemptsLimited: RunState._limited,
    r.Held: RunState._held,
}
_TIMELINE = {
    *(r.Entered, r.Left, r.Lost, r.Pinned, r.Restored),
    *(r.Settled, r.Reused, r.Marked, r.Lapped, r.Held),
}
