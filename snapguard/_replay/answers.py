"""Answering a replay's calls from the original journal.

A replay writes to a journal in memory that continues the original from just before its first
step. Answering a call copies that step's records there, so memory, steps and ledger follow.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec.structs import force_setattr, replace

from snapguard._engine import admission, refusals
from snapguard._engine.bodies import Ending
from snapguard._engine.drivers import Driver, run_job
from snapguard._engine.runner import Attempt
from snapguard._journal import snapshots
from snapguard._journal.jobs import Draft, Job
from snapguard._journal.journal import Journal
from snapguard._journal.replay_specs import ReplaySpec
from snapguard._journal.seal import START
from snapguard._journal.snapshots import Capture
from snapguard._journal.stored import result_of
from snapguard._model import errors
from snapguard._model import records as r
from snapguard._model.rules.admitting import Ask, Refuse, Request, Reuse, Start, Wait, decide
from snapguard._model.step import Missing
from snapguard._model.step_state import StepState
from snapguard._replay import divergence
from snapguard._values import classes
from snapguard._values.decode import Foreign, load


class _Serve(NamedTuple):
    step: StepState
    live: bool = False


class _Settle(NamedTuple):
    number: int


class Replayer:
    def __init__(self, original: Journal, copy: Journal, spec: ReplaySpec) -> None:
        self.original = original
        self.first = spec.from_step
        self._copy = copy
        self._spec = spec
        self._served: set[int] = set()
        self._matches: dict[bytes, list[StepState]] = {}
        self._children: dict[int | None, list[StepState]] = {}
        for step in original.state.steps():
            self._children.setdefault(step.began.parent, []).append(step)
            for digest in step.began.identity:
                self._matches.setdefault(digest, []).append(step)
        # Each step's records, and which of them the copy already has.
        self._records: dict[int, list[tuple[int, r.Head]]] = {}
        self._cut = copy.tip.seq
        self._copied: set[int] = set()
        for position, _, head in original.heads(START, original.tip.seq):
            record = head.record
            if isinstance(record, (r.Began, r.Hinted, r.Ended, r.Settled)):
                number = record.number if isinstance(record, r.Began) else record.step
                self._records.setdefault(number, []).append((position, head))
        self._in_flight_at_cut = set(copy.state.running)

    async def admit(self, attempt: Attempt, driver: Driver) -> Ending | None:
        """The recorded ending, or None if the body is to run live."""
        asked: dict[int, bool] = {}

        def committed(verdict: Any) -> None:
            if isinstance(verdict, _Serve):
                self._served.add(verdict.step.number)
                if verdict.live:
                    attempt.timeout = None
                    attempt.admitted(verdict.step.number)

        while True:
            build = functools.partial(
                self._choose, attempt, attempt.session.snapshotter.capture(), asked
            )
            verdict = await run_job(driver, self._copy, Job(build, committed=committed))
            if isinstance(verdict, _Serve):
                serve = functools.partial(self._ending, attempt, verdict.step)
                return None if verdict.live else await driver.offload(serve)
            if isinstance(verdict, _Settle):
                asked[verdict.number] = await self.settle_as_recorded(verdict.number, driver)
            elif isinstance(verdict, Attempt):
                await admission.wait_for(attempt, verdict, driver)
            else:
                answer = admission.conclude(attempt, verdict)
                return Ending(answer and answer.result)

    def _choose(
        self, attempt: Attempt, capture: Capture, asked: dict[int, bool], draft: Draft
    ) -> Any:
        call = attempt.call
        decision = decide(draft.state, call.request, asked)
        found = {s.number: s for d in call.request.identity for s in self._matches.get(d, ())}
        unserved = [found[n] for n in sorted(found) if n not in self._served]
        ahead = [
            s for s in unserved if s.number >= self.first or s.number in self._in_flight_at_cut
        ]
        match decision:
            case Reuse() | Refuse("done"):
                pass
            case Wait(step) if step.number in attempt.session.active:
                pass
            case Ask(step) if (
                not ahead and step.number in found and step.number not in self._served
            ):
                return _Serve(found[step.number])
            case Ask(step):
                return _Settle(step.number)
            case _ if ahead:
                return self._serve(draft, ahead[0], call.request)
            case Start() if unserved:
                return _Serve(unserved[0])
            case Start():
                return divergence.diverged(self.original, call, self._served, self.first)
        return admission.carry_out(draft, attempt, decision, capture, {})

    def _serve(self, draft: Draft, step: StepState, call: Request) -> _Serve | errors.UsageError:
        if self._spec.is_live(step):
            # The tool may have been harmless when it was recorded, and be so no longer.
            if not (self._spec.allow_effects or (call.idempotent and call.repeat == "run")):
                return divergence.needs_consent(step)
            self._copy_records(draft, self._records[step.number][:1])
            return _Serve(step, live=True)
        family = list(self._family(step))
        self._copy_records(
            draft, sorted(item for member in family for item in self._until_seen(member, step))
        )
        for member in family:
            if member.duration is None and not self._was_found_applied(member):
                draft.add(r.Ended(member.number, "dirty", error=member.error), r.Outcome())
        self._served.update(member.number for member in family)
        return _Serve(step)

    def _family(self, step: StepState) -> Iterator[StepState]:
        yield step
        for child in self._children.get(step.number, ()):
            if child.number not in self._served:
                yield from self._family(child)

    def _was_found_applied(self, step: StepState) -> bool:
        records = (head.record for _, head in self._records[step.number])
        return any(isinstance(record, r.Settled) and record.applied for record in records)

    def _until_seen(self, step: StepState, called: StepState) -> list[tuple[int, r.Head]]:
        """A caller that saw an error learns of its settlement only when it asks again."""
        killed = step.duration is None
        with_settlement = self._was_found_applied(step) if killed else step is not called
        return [
            (position, head)
            for position, head in self._records[step.number]
            if with_settlement or not isinstance(head.record, r.Settled)
        ]

    def _copy_records(self, draft: Draft, records: list[tuple[int, r.Head]]) -> None:
        for position, head in records:
            if position > self._cut and position not in self._copied:
                record = head.record
                detail: r.Intent | r.Outcome | None = None
                if isinstance(record, r.Began):
                    record = replace(record, ticket=None)
                    detail = self.original.detail(position, r.Intent)
                elif head.has_payload:
                    detail = self.original.detail(position, r.Outcome)
                draft.add(record, detail, at=head.at)
                self._copied.add(position)

    async def settle_as_recorded(self, number: int, driver: Driver) -> bool:
        """Settle a dirty step as the original did, without asking the world. True if applied."""

        def build(draft: Draft) -> bool:
            if number not in draft.state.dirty:
                return False
            records = self._records.get(number, [])
            self._copy_records(draft, [x for x in records if isinstance(x[1].record, r.Settled)])
            return bool(draft.records) and self._was_found_applied(
                self.original.state.step(number)
            )

        return await run_job(driver, self._copy, Job(build))

    def _ending(self, attempt: Attempt, step: StepState) -> Ending:
        """What the first caller saw."""
        original = self.original
        ends = [(at, h.record) for at, h in self._records[step.number] if type(h.record) is r.Ended]
        if ends:
            position, ended = ends[0]
            if ended.status != "done" or ended.error is not None:
                return Ending(error=_recorded_error(original.detail(position, r.Outcome), step))
            if step.number >= self.first and ended.memory not in (None, step.began.memory):
                self._follow_memory(attempt, step.began.memory, ended.memory)
        elif not self._was_found_applied(step):
            raise refusals.dirty_step(original, step)
        result = result_of(original, step)
        if type(result) is Missing:
            raise refusals.no_result(original, step, result.message)
        return Ending(result)

    def _follow_memory(self, attempt: Attempt, before: bytes | None, after: bytes | None) -> None:
        """Make the changes that the body made."""
        memory = attempt.session.snapshotter.memory
        old, new = (snapshots.read(self.original, digest).fields for digest in (before, after))
        for name in memory.__struct_fields__:
            if name in new and new[name] != old.get(name):
                value, held = load(new[name], Foreign), getattr(memory, name)
                if type(value) is dict and type(held) is dict:
                    held.clear()
                    held.update(value)
                elif type(value) is list and type(held) is list:
                    held[:] = value
                else:
                    force_setattr(memory, name, value)


def _recorded_error(outcome: r.Outcome, step: StepState) -> BaseException:
    message = outcome.error_message or ""
    cls = classes.loaded(*outcome.error_class) if outcome.error_class else None
    if cls is None or not issubclass(cls, BaseException):
        name = ".".join(outcome.error_class or ("no error",))
        return errors.RecordedError(f"Step {step.number} raised {name}: {message}")
    if cls is KeyError and message[:1] == message[-1:] == "'":
        message = message[1:-1]
    with suppress(Exception):
        error = _bare_error(cls, message)
        if cls is KeyError or str(error) == message:
            return error
    # Its text is made from attributes that were not recorded.
    with suppress(Exception):
        saying = {"__module__": __name__, "__str__": lambda _: message}
        return _bare_error(type(cls.__name__, (cls,), saying), message)
    return errors.RecordedError(f"Step {step.number} raised {cls.__qualname__}: {message}")


def _bare_error(cls: type[BaseException], message: str) -> BaseException:
    """Not through __init__, which may want anything and do anything."""
    is_group = issubclass(cls, BaseExceptionGroup)
    error = cls.__new__(cls, *([message, [errors.RecordedError(message)]] if is_group else []))
    error.args = (message,)
    return error
