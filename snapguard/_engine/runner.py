"""One call's step: writing its intent, and then its outcome."""

from __future__ import annotations

import logging
import os
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from typing import Literal

from snapguard._engine.context import Frame
from snapguard._engine.drivers import ASYNCIO, on_loop, run_job
from snapguard._journal.jobs import Draft, Job
from snapguard._journal.snapshots import Capture
from snapguard._journal.stored import StoredStep
from snapguard._model import records as r
from snapguard._model.errors import SnapguardError
from snapguard._model.step_state import StepState
from snapguard._os import threads
from snapguard._tools import callers, fence, hints
from snapguard._tools.call import Call
from snapguard._tools.outcomes import Kept
from snapguard._values.show import printable

log = logging.getLogger("snapguard")
_STEPS_BETWEEN_DISK_CHECKS = 100


def add_intent(
    draft: Draft,
    call: Call,
    retry_of: StepState | None,
    memory: Capture,
    ticket: str | None = None,
) -> int:
    """Draft the record that lets a body start, and return its step number."""
    tool, request = call.tool, call.request
    fence.check_writes(tool.name, call.paths, draft.state.pinned)
    intent, blobs = call.stored
    began = r.Began(
        draft.next_step(),
        tool.name,
        request.identity,
        call.digest,
        retry_of.began.idempotency_key if retry_of else os.urandom(16),
        memory.digest,
        request.target,
        request.position,
        tool.module if draft.state.module_of(tool.name) != tool.module else None,
        retry_of.number if retry_of else None,
        request.ancestors[-1] if request.ancestors else None,
        tool.options.budget,
        request.idempotent and request.repeat == "run",
        call.undoes,
        ticket,
    )
    draft.add(began, intent, blobs | memory.blobs if blobs else memory.blobs)
    return began.number


class Attempt:
    def __init__(self, frame: Frame, call: Call) -> None:
        self.frame = frame
        self.session = frame.session
        self.journal = call.journal
        self.call = call
        self.number = 0
        self.thread = threading.get_ident()
        self.timeout = call.tool.options.timeout
        self.asking = False  # a job that may write its intent is in line
        self.started = False
        self.reported = False
        self.timed_out = False
        self.lingering = False
        self.closed = False
        self.has_ended = False
        self._waiters: list[Future[None]] = []
        self._step: LiveStep | None = None
        self._began_at = 0.0

    def admitted(self, number: int) -> None:
        """Called once the intent is durable, while the state holds still."""
        session = self.session
        self.number = number
        self._progress = self.journal.state.step(number)
        session.active[number] = self
        session.callers[number] = callers.caller_of(self.call, made_it=True)
        if session.journals is not None and number % _STEPS_BETWEEN_DISK_CHECKS == 0:
            session.journals.warn_if_disk_is_low()

    @property
    def step(self) -> LiveStep:
        if self._step is None:
            self._step = LiveStep(self, self._progress)
        return self._step

    def start(self) -> None:
        self.started, self._began_at = True, time.monotonic()

    def time_out(self) -> None:
        self.timed_out = self.step.timed_out = True

    def end_to_wait_for(self) -> Future[None]:
        ended: Future[None] = threads.promise()
        self._waiters.append(ended)
        if self.has_ended:
            self.wake_waiters()
        return ended

    def wake_waiters(self) -> None:
        self.has_ended = True
        while self._waiters:
            with suppress(IndexError):  # another thread was first
                self._waiters.pop().set_result(None)

    def hint_job(self, text: str, *, provisional: bool = False) -> Job[None]:
        text = self.step._parts["compensation"] = hints.clean(str(text), self.call.secrets)
        record = r.Hinted(self.number, provisional)
        return Job(lambda draft: draft.add(record, r.Outcome(hint=text)), (), owed=not provisional)

    def report(
        self,
        status: Literal["done", "dirty", "not_applied"],
        kept: Kept,
        error: str | None = None,
        cause: Literal["error", "pause", "timeout", "lingering", "unverified"] | None = None,
    ) -> Job[None]:
        """Put the outcome in line. From here on, nothing that happens to the caller loses it."""
        session = self.session
        duration = max(0.0, time.monotonic() - self._began_at) if self.started else 0.0
        memory = self._memory_after() if status == "done" else None
        self._flag_overrun(duration, cause)

        def build(draft: Draft) -> None:
            if not self.number:
                return
            digest, blobs = None, kept.blobs
            if memory is not None and draft.state.owner == session.owner:
                _, digest, snapshot = session.newest(memory)
                blobs = blobs | snapshot if blobs else snapshot
            ended = r.Ended(self.number, status, duration, digest, error, cause)
            if not self._is_recorded(draft.state.step(self.number), ended):
                draft.add(ended, kept.outcome, blobs)

        def committed(_: None) -> None:
            if cause != "lingering":
                session.active.pop(self.number, None)

        job = Job(build, self.call.keys, owed=True, committed=committed)
        session.flush_reuses()
        self.journal.enqueue(job)
        self.reported = True
        self.wake_waiters()
        return job

    @staticmethod
    def _is_recorded(step: StepState, ended: r.Ended) -> bool:
        """An append that seemed to fail may have landed."""
        return step.duration == ended.duration and (step.status, step.lingering) == (
            ended.status,
            ended.cause == "lingering",
        )

    def _memory_after(self) -> Capture | None:
        leaving = self.session.leaving
        if leaving is not None and leaving.ending != "completed":
            return None
        try:
            return self.session.snapshotter.capture()
        except SnapguardError as error:
            log.warning("Memory was not saved after step %d. %s", self.number, error)
            return None

    def _flag_overrun(self, duration: float, cause: str | None) -> None:
        budget = self.call.tool.options.budget
        if budget is not None and duration > budget and cause != "lingering":
            log.warning(
                "Step %d (%s) took %.3g s, over its budget of %g s.",
                self.number,
                printable(self.call.tool.name),
                duration,
                budget,
            )

    def close(self) -> None:
        """Leave a true record, however the call was cut short."""
        self.closed = True
        if self.reported or not (self.number or self.asking) or self.journal.pid != os.getpid():
            return
        if self.started:
            self.report("dirty", Kept(r.Outcome(), {}), "the call was interrupted", "error")
        else:
            self.report("not_applied", Kept(r.Outcome(), {}), None, "pause")
        self.journal.pump()


class LiveStep(StoredStep):
    """The step as its own body sees it."""

    def __init__(self, attempt: Attempt, progress: StepState) -> None:
        super().__init__(attempt.journal, progress)
        self._attempt = attempt
        self._parts.update(result=None, error=None)

    def intent(self) -> r.Intent:
        return self._attempt.call.stored[0]

    def hint(self, text: str) -> None:
        self._attempt.journal.run(self._attempt.hint_job(text))

    async def ahint(self, text: str) -> None:
        await on_loop(run_job(ASYNCIO, self._attempt.journal, self._attempt.hint_job(text)))
