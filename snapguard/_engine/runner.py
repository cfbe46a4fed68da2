"""One step, from the decision to admit it until its outcome is recorded."""

import copy
import logging
import os
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, Literal

from msgspec.structs import replace

from snapguard._engine import admission, endings, refusals, settling
from snapguard._engine.drivers import ASYNCIO, Driver, on_loop, run_job
from snapguard._engine.endings import Ending
from snapguard._engine.executor import Executor, Memorize
from snapguard._journal.jobs import Draft, Job
from snapguard._journal.stored import StoredStep
from snapguard._model import errors
from snapguard._model import records as r
from snapguard._model.rules import admitting
from snapguard._model.rules import ending as rules
from snapguard._model.rules.admitting import Ask, Begun, Finding, Refuse, Reuse, Start, Wait
from snapguard._model.rules.ending import How, Report
from snapguard._model.step_state import StepState
from snapguard._os import signals, threads
from snapguard._tools import callers
from snapguard._tools.call import Call
from snapguard._tools.outcomes import Kept, keep_error, keep_raised, keep_result
from snapguard._values import hints
from snapguard._values.show import printable

log = logging.getLogger("snapguard")
Phase = Literal["new", "deciding", "admitted", "running", "lingering", "ended"]


class Runner:
    """Takes one call through `begin`, its body and `finish`. Every driver uses it.

        new <-> deciding -> admitted -> running -> lingering -> ended

    While it is deciding, a job that may write its intent is in line. It lingers if its caller gives
    up on a body that goes on. `close` ends it truthfully from any phase.
    """

    def __init__(self, executor: Executor, call: Call) -> None:
        self.executor = executor
        self.call = call
        self.journal = call.journal
        self.phase: Phase = "new"
        self.number = 0  # of its step, once the intent is durable
        self.thread = threading.get_ident()
        self.timeout = call.tool.options.timeout
        self._asked: dict[int, Finding] = {}
        self._found: dict[int, Any] = {}  # what `reconcile` said that those steps returned
        self._waiters: list[Future[None]] = []
        self._step: LiveStep | None = None
        self._started_at: float | None = None

    @property
    def step(self) -> "LiveStep":
        if self._step is None:
            self._step = LiveStep(self, self._state)
        return self._step

    async def begin(self, driver: Driver) -> Ending | None:
        """None once the intent is durable and the body may start. Raises a refusal."""
        request = self.call.request
        # Only a guess, which spares a resumed program a snapshot for each finished call.
        may_start = request.repeat == "run" or not self.journal.state.finished(request.identity)
        while True:
            memory = None
            if may_start:
                self.call.stored()  # templates read the arguments, so the caller's thread does it
                memory = self.executor.memory_before()
            build, may_start = partial(self._decide_in_line, memory), True
            job = Job(build, self.call.keys, committed=self._note_decision)
            self.phase = "deciding"
            try:
                self.journal.enqueue(job)
                decision = await driver.commit(self.journal, job)
            except errors.SnapguardError:
                self.phase = "new"
                raise
            self.phase = "admitted" if self.number else "new"
            if self.number:
                if callable(self.call.tool.options.compensation):
                    await self._store_first_hint(driver)
                return None
            if ending := await self._follow(decision, driver):
                return ending

    def _decide_in_line(self, memory: Memorize | None, draft: Draft) -> Any:
        if self.phase != "deciding":
            return None  # its caller has gone
        self.executor.check_may_start(draft)
        decision = self._decide(draft)
        if type(decision) is Start:
            if memory is None:
                return None  # to decide again, with a snapshot
            add = admission.add_intent
            return add(draft, self.call, self.executor, decision.retry_of, memory(draft))
        if type(decision) is Reuse:
            return admission.reuse(draft, self.call, decision.step, self.executor, self._found)
        if (step := getattr(decision, "step", None)) is None:
            return decision
        if type(decision) is Refuse and decision.why == "dirty" and not step.stopped_a_call:
            draft.add(r.StoppedACall(step.number))
        return replace(decision, step=copy.copy(step))  # it is read after the state has moved on

    def _decide(self, draft: Draft) -> Any:
        request = admission.request_for(draft.state, self.call, self.executor)
        return admitting.decide(draft.state, request, self._asked)

    def _note_decision(self, decision: Any) -> None:
        """Called once the decision is durable, while the state holds still."""
        if type(decision) is int:
            self._take(decision)
        elif type(decision) is Begun:
            self._take(decision.step.number)

    def _take(self, number: int) -> None:
        self._state = self.journal.state.step(number)
        self.number = number
        self.executor.active[number] = self
        self.executor.callers[number] = callers.caller_of(self.call, made_it=True)
        self.executor.note_start(number)

    def adopt(self, step: StepState) -> None:
        """Take on a step whose body another program has run, in order to `finish` it."""
        self._take(step.number)
        self.phase, self._started_at = "running", time.monotonic() - (time.time() - step.started_at)

    async def _follow(self, decision: Any, driver: Driver) -> Ending | None:
        """Carry out a decision not to start. None means to decide again."""
        match decision:
            case admission.Recorded(result, stored, note):
                self._note_reuse(stored.number, note)
                return Ending(result, reused=stored)
            case Ask(step):
                await self._ask(step, driver)
            case Wait(step) if other := self.executor.active.get(step.number):
                await self._wait_for(step.number, other.end_to_wait_for(), other.thread, driver)
            case Wait(step) if self.journal.state.step(step.number).status == "running":
                raise await driver.offload(partial(refusals.dirty_step, self.journal, step))
            case Refuse():
                explain = partial(admission.refusal, self.call, decision, self.executor)
                raise await driver.offload(explain)
        return None

    def _note_reuse(self, step: int, note: str | None) -> None:
        call, executor = self.call, self.executor
        executor.callers.setdefault(step, callers.caller_of(call, made_it=False))
        if note is None:
            executor.note_reuse(step)
        log.log(
            logging.WARNING if note else logging.INFO,
            "%s was not run: it reused the result of step %d of run %r.%s",
            printable(call.tool.name),
            step,
            self.journal.run_id,
            f" Note that {note}.{refusals.how_to_repeat(call.request.target)}" if note else "",
        )

    async def _ask(self, step: StepState, driver: Driver) -> None:
        call, makers = self.call, self.executor.callers
        stored = await driver.offload(StoredStep(self.journal, step).preload)
        # The closure that made the step may ask another account than this one would.
        is_own = stored.tool == call.tool.name and not callers.is_rival(
            makers.get(step.number), call
        )
        tool = call.tool if is_own else settling.tool_for(self.journal, step, makers)
        at_work = call.tool.options.still_at_work
        is_at_work = at_work is not None and await driver.call(partial(at_work, stored))
        applied, result = await settling.ask(stored, tool, driver, call.secrets, is_at_work)
        self._asked[step.number] = "applied" if applied else "at work" if is_at_work else "unknown"
        if applied:
            self._found[step.number] = result

    async def _wait_for(self, step: int, end: "Future[None]", thread: int, driver: Driver) -> None:
        waits, inside = self.executor.waits, self.call.request.ancestors
        waits[self] = inside, step
        try:
            blocks_its_loop = not driver.is_async and thread == self.thread
            if not end.done() and (blocks_its_loop or admitting.is_endless(self, waits.copy())):
                raise errors.UsageError(
                    f"This call of {self.call.tool.name} would wait for step {step}, which cannot "
                    "finish until the call returns. Make the call after that step has ended."
                )
            await driver.wait(end)
        finally:
            del waits[self]

    def end_to_wait_for(self) -> "Future[None]":
        end: Future[None] = threads.promise()
        self._waiters.append(end)
        if self.phase in ("lingering", "ended") or self.executor.crashed:
            self.wake_waiters()
        return end

    def wake_waiters(self) -> None:
        while self._waiters:
            with suppress(IndexError):  # another thread was first
                self._waiters.pop().set_result(None)

    async def _store_first_hint(self, driver: Driver) -> None:
        """A hint function needs the step's number and key, so it can only follow the intent."""
        step = await driver.offload(self.step.preload) if driver.is_async else self.step
        if hint := await settling.hint_from(
            self.call.tool.options, step, driver, self.call.secrets
        ):
            await run_job(driver, self.journal, self.hint_job(hint, provisional=True))

    def hint_job(self, text: str, *, provisional: bool = False) -> Job[None]:
        text = self.step._parts["compensation"] = hints.clean(str(text), self.call.secrets)
        record = r.Hinted(self.number, provisional)
        return Job(lambda draft: draft.add(record, r.Outcome(hint=text)), (), owed=not provisional)

    def start(self) -> None:
        """The body is about to run."""
        self.phase, self._started_at = "running", time.monotonic()

    async def linger(self, error: BaseException, driver: Driver) -> None:
        """The caller gets `error`, and the body goes on. It is finished when it ends."""
        await self._commit(self._report_error("still running", error), driver)

    async def finish(self, ending: Ending, driver: Driver) -> Ending:
        """Record how the body ended, and return what the caller gets."""
        call, executor = self.call, self.executor
        if self.journal.pid != os.getpid():
            return ending  # the body forked, and the step is the parent's to record
        if isinstance(ending.error, errors.SimulatedCrash):
            executor.crash()
        if executor.crashed:
            return Ending(error=ending.error or self.journal.refuse_writes)
        error = ending.error or endings.unfinished_error(ending.result, call.tool.name, self.number)
        if error is not None:
            was_cancelled = self.phase == "running" and bool(self._step and self._step.timed_out)
            how = endings.how_it_failed(error, was_cancelled=was_cancelled)
            job, ending = self._report_error(how, error), Ending(error=error)
        else:
            options, intent = call.tool.options, call.stored()[0]
            kept = keep_result(self.journal, call.tool.name, intent, ending.result, call.secrets)
            if options.verify is None and not callable(options.compensation):
                job = self._report(_RETURNED, kept)
            else:
                job, ending = await self._verify(ending, kept, driver)
        await self._commit(job, driver)
        return ending

    async def _verify(self, ending: Ending, kept: Kept, driver: Driver) -> tuple[Job[None], Ending]:
        options, step = self.call.tool.options, self.step.with_result(ending.result)
        verified, failure = options.verify is None, None
        try:
            if not verified:
                verified, failure = await settling.answer_of(options, "verify", step, driver)
            kept = await settling.with_hint(kept, options, step, driver, self.call.secrets)
        except BaseException as interruption:
            if isinstance(interruption, errors.SimulatedCrash):
                self.executor.crash()
            elif verified:
                self._report(_RETURNED, kept)
            else:
                is_pause = endings.how_it_failed(interruption) == "paused"
                self._report_error("paused" if is_pause else "unverified", interruption, kept)
            self.journal.pump()
            raise
        if verified:
            return self._report(_RETURNED, kept), ending
        why = "did not confirm it" if failure is None else f"raised {type(failure).__name__}"
        refusal = errors.NotVerified(
            f"Step {self.number} ({self.call.tool.name}) returned, but its verify {why}. "
            "Check the provider; the same call asks again before it does anything else."
        )
        refusal.__cause__ = failure
        # The body returned, so it takes a clear no from `verify`, and more than a catch-all.
        is_a_no = failure is None and not endings.is_safe(options, Exception())
        is_safe = is_a_no and endings.is_safe(options, refusal)
        return self._report_error("unverified", refusal, kept, is_safe), Ending(error=refusal)

    def _report_error(
        self, how: How, error: BaseException, returned: Kept | None = None, is_safe: bool = False
    ) -> Job[None]:
        options, secrets = self.call.tool.options, self.journal.secrets
        secrets += self.call.secrets  # a long call's may have been forgotten
        summary, detail = keep_error(error, secrets)
        is_safe = is_safe or (how == "raised" and endings.is_safe(options, error))
        signs = endings.signs_of(error) if options.errors_finish else ""
        report, kept = Report(how, summary, is_safe, options.errors_finish, signs), Kept(detail, {})
        judged = rules.ended(self.number, report)
        if isinstance(error, endings.Suspended):
            digest = self.call.token_digest(error.token)
            detail.result = r.Value(lost="the call is waiting for input", digest=digest)
        elif judged.status == "done":
            kept = keep_raised(detail)
        elif judged.cause == "unverified" and returned is not None:
            detail.result, detail.hint = returned.outcome.result, returned.outcome.hint
            kept = Kept(detail, returned.blobs)
        return self._report(report, kept)

    def _report(self, report: Report, kept: Kept) -> Job[None]:
        """Put the outcome in line. From here on, nothing that happens to the caller loses it."""
        executor, lingers = self.executor, report.how == "still running"
        took = 0.0 if self._started_at is None else max(0.0, time.monotonic() - self._started_at)
        is_done = report is _RETURNED or rules.ended(0, report).status == "done"
        memory = executor.memory_after(self.number) if is_done else None
        if (budget := self.call.tool.options.budget) and took > budget and not lingers:
            name = printable(self.call.tool.name)
            overrun = "Step %d (%s) took %.3g s, over its budget of %g s."
            log.warning(overrun, self.number, name, took, budget)

        def build(draft: Draft) -> None:
            if self.number:  # its intent may have been ahead of it in line, or never written
                capture = memory(draft) if memory else None
                digest, blobs = (capture.digest, capture.blobs) if capture else (None, {})
                record = rules.ended(self.number, report, took, digest)
                if rules.is_news(draft.state.step(self.number), record):
                    draft.add(record, kept.outcome, kept.blobs | blobs if kept.blobs else blobs)

        def committed(_: None) -> None:
            if not lingers:
                executor.active.pop(self.number, None)

        job = Job(build, self.call.keys, owed=True, committed=committed)
        self.journal.enqueue(job)
        self.phase = "lingering" if lingers else "ended"
        if self._waiters:
            self.wake_waiters()
        return job

    async def _commit(self, job: Job[None], driver: Driver) -> None:
        try:
            await driver.commit(self.journal, job)
        except Exception as error:
            if signals.came_from_a_handler(error):
                raise
            self.executor.note_unrecorded(self.number, error)

    def close(self) -> None:
        """Leave a true record, however the call was cut short."""
        if self.phase in ("deciding", "admitted", "running") and self.journal.pid == os.getpid():
            report = _INTERRUPTED if self.phase == "running" else Report("never started")
            self.phase = "ended"  # first, so that an intent that is still in line is not written
            self._report(report, Kept(r.Outcome(), {}))
            self.journal.pump()


_RETURNED, _INTERRUPTED = Report("returned"), Report("cut short", "the call was interrupted")


class LiveStep(StoredStep):
    """The step as its own body sees it."""

    def __init__(self, runner: Runner, state: StepState) -> None:
        super().__init__(runner.journal, state)
        self._runner = runner
        self._parts.update(result=None, error=None)

    def intent(self) -> r.Intent:
        return self._runner.call.stored()[0]

    def hint(self, text: str) -> None:
        self._runner.journal.run(self._runner.hint_job(text))

    async def ahint(self, text: str) -> None:
        await on_loop(run_job(ASYNCIO, self._runner.journal, self._runner.hint_job(text)))
