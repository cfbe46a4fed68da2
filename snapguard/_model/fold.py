"""The fold: what each record does to a run's state."""

from collections.abc import Callable
from typing import Any

from snapguard._model import records as r
from snapguard._model.executors import read_ticket
from snapguard._model.state import Event, RunState
from snapguard._model.step import Status
from snapguard._model.step_state import StepState

_OWNER_LOST = "the process stopped during the call"


class Fold(RunState):
    """A state that records can be applied to. Only a journal's readers do that."""

    def apply(self, seq: int, head: r.Head) -> None:
        """Raises `KeyError` for a record that refers to something that is not there."""
        for digest in head.blobs:
            self._history.blobs[digest] = seq
        self.updated_at = head.at
        kind = type(head.record)
        if kind not in _NO_ACTIVITY:
            self.active_at = head.at
        _HANDLERS[kind](self, head.record, seq, head.at)
        if kind in _TIMELINE and getattr(head.record, "note", True):
            self._history.events.append(Event(seq, head.at, head.record))

    def forget_assumed_loss(self) -> None:
        """A `Lost` that was applied before it was written is about to be applied again."""
        self._history.events.pop()
        self.crashes -= 1

    def _began(self, record: r.Began, seq: int, at: float) -> None:
        number, live, history = record.number, self._live, self._history
        if max(record.parent or 0, record.retry_of or 0) >= number:
            raise KeyError(number)  # following such a link would never end
        step = StepState(record, at, seq, self.owner)
        if record.ticket is not None:
            step.executor = ticket = read_ticket(record.ticket)
            history.by_call_id.setdefault(ticket.call_id, []).append(step)
        if record.retry_of and (earlier := self.find(record.retry_of)):
            step.attempt = earlier.attempt + 1
            if earlier.status == "not_applied" and not earlier.lingering:
                self._unlist(earlier)
        history.steps.pop(number, None)
        live.steps[number] = live.running[number] = step
        self.last_step = max(self.last_step, number)
        self.step_count = len(live.steps) + len(history.steps)
        self.running_count = len(live.running)
        self._list(step)
        history.by_tool.setdefault(record.tool, []).append(step)
        for undone in record.undoes:
            history.undos.setdefault(undone, []).append(step)
        if record.module is not None:
            history.modules[record.tool] = record.module
        if record.memory is not None and record.ticket is None:
            self.memory, self.memory_tool = record.memory, record.tool
        if record.target is not None:
            self.ledger.follow(step, at, is_new=True)

    def _ended(self, record: r.Ended, seq: int, at: float) -> None:
        step = self.step(record.step)
        step.finished_at, step.duration, step.maybe_alive = at, record.duration, False
        step.lingering = record.cause == "lingering"
        if record.memory is not None:
            self.memory, self.memory_tool = record.memory, None
        if step.status in ("done", "undone"):
            # It was settled while its body ran. Only a success has more to tell.
            if record.status == "done":
                step.result_record = seq
            self._set_status(step, step.status, at)
        elif record.status == "done":
            step.result_record, step.settled_by = seq, None
            if record.error is not None:
                step.error, step.error_record = record.error, seq
            self._succeed(step, at)
        else:
            step.error, step.error_record, step.settled_by = record.error, seq, None
            step.cause = record.named_cause
            step.failed = step.failed or step.cause != "pause"
            step.timed_out = step.timed_out or step.cause in ("timeout", "lingering")
            step.result_record = seq if step.unverified else 0
            if record.status == "dirty":
                self._list(step)
            self._set_status(step, record.status, at)

    def _settled(self, record: r.Settled, seq: int, at: float) -> None:
        step = self.step(record.step)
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
        for other in self.unfinished(began.identity) if self._live.by_identity else ():
            if other.key == step.key and other.status != "running":
                self._unlist(other)
                if other.status == "dirty":
                    other.merged_into, other.failed = began.number, False
                    self._set_status(other, "done", at)
        if began.retry_of is not None:
            earlier = self.finished(began.identity)
            if earlier and earlier.key == step.key:
                earlier.merged_into = began.number if earlier.settled_by else None
        for digest in began.identity:
            self._history.by_identity.setdefault(digest, []).append(step)
        step.failed = False
        self._set_status(step, "done", at)
        for undone in filter(None, map(self.find, began.undoes)):
            self._undo(undone, at)

    def _undo(self, step: StepState, at: float) -> None:
        self._set_status(step, "undone", at)
        # The failures that came before belong to the effect that is gone.
        while attempt := self.find(step.began.retry_of):
            step, attempt.failed = attempt, False
            self.ledger.follow(attempt, at)

    def _set_status(self, step: StepState, status: Status, at: float) -> None:
        """Also files the step as live or settled. A step never goes back to running."""
        number, live, settled = step.began.number, self._live, self._history.steps
        step.status = status
        live.running.pop(number, None)
        if status == "dirty":
            live.dirty[number] = step
        else:
            live.dirty.pop(number, None)
        is_live = status == "dirty" or step.lingering
        # Added before it is removed, because a step's lazy parts look it up from other threads.
        (live.steps if is_live else settled)[number] = step
        (settled if is_live else live.steps).pop(number, None)
        self.running_count, self.dirty_count = len(live.running), len(live.dirty)
        if step.began.target is not None:
            self.ledger.follow(step, at)

    def _list(self, step: StepState) -> None:
        for digest in step.began.identity:
            self._live.by_identity.setdefault(digest, {})[step.began.number] = step

    def _unlist(self, step: StepState) -> None:
        for digest in step.began.identity:
            if steps := self._live.by_identity.get(digest):
                steps.pop(step.began.number, None)
                if not steps:
                    del self._live.by_identity[digest]

    def _lost(self, record: r.Lost, seq: int, at: float) -> None:
        self.crashes += 1
        self._drop_owner(record.maybe_alive, at)

    def _left(self, record: r.Left, seq: int, at: float) -> None:
        self._drop_owner(False, at)
        is_unfinished = record.ending == "completed" and self.has_open_work
        self.ending = "paused" if is_unfinished else record.ending

    def _drop_owner(self, maybe_alive: bool, at: float) -> None:
        if self.owner is not None:
            self.owner, self.ending = None, "interrupted"
        for step in [s for s in self._live.steps.values() if s.in_flight and not s.is_outside]:
            step.lingering, step.maybe_alive, status = False, maybe_alive, step.status
            # A timed-out body may have acted after someone said that it had not.
            if status in ("running", "not_applied"):
                step.failed, step.error, step.settled_by, status = True, _OWNER_LOST, None, "dirty"
                self._list(step)
            self._set_status(step, status, at)

    def _created(self, record: r.Created, seq: int, at: float) -> None:
        self.created_at = at

    def _upgraded(self, record: r.Upgraded, seq: int, at: float) -> None:
        self.format = record.format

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
        began = self.step(record.step).began if record.step else None
        self.memory = began.memory if began else None
        self.memory_tool = began.tool if began else None
        self.emptied = True

    def _hinted(self, record: r.Hinted, seq: int, at: float) -> None:
        step = self.step(record.step)
        step.hint_record, step.hint_is_final = seq, not record.provisional

    def _stopped_a_call(self, record: r.StoppedACall, seq: int, at: float) -> None:
        step = self.step(record.step)
        step.stopped_a_call = True
        self.ledger.follow(step, at)

    def _reused(self, record: r.Reused, seq: int, at: float) -> None:
        for number in record.steps:
            self.step(number).reused += 1

    def _limited(self, record: r.AttemptsLimited, seq: int, at: float) -> None:
        self.ledger.max_attempts = record.max_attempts

    def _held(self, record: r.Held, seq: int, at: float) -> None:
        self.held = record.held


_HANDLERS: dict[type, Callable[[Fold, Any, int, float], None]] = {
    r.Created: Fold._created,
    r.Upgraded: Fold._upgraded,
    r.Entered: Fold._entered,
    r.Left: Fold._left,
    r.Lost: Fold._lost,
    r.Pinned: Fold._pinned,
    r.Saved: Fold._saved,
    r.Restored: Fold._restored,
    r.Began: Fold._began,
    r.Ended: Fold._ended,
    r.Settled: Fold._settled,
    r.Hinted: Fold._hinted,
    r.StoppedACall: Fold._stopped_a_call,
    r.Reused: Fold._reused,
    r.Added: lambda state, record, seq, at: state.ledger.add(record.entries, at),
    r.Marked: lambda state, record, seq, at: state.ledger.mark(record, at),
    r.Lapped: lambda state, record, seq, at: state.ledger.lap(record, at),
    r.AttemptsLimited: Fold._limited,
    r.Held: Fold._held,
}
_NO_ACTIVITY = {r.Held, r.Lost, r.Upgraded}
_TIMELINE = {
    *(r.Entered, r.Left, r.Lost, r.Pinned, r.Restored),
    *(r.Settled, r.Reused, r.Marked, r.Lapped, r.Held),
}
