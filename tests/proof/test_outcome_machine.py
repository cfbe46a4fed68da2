"""Random histories of refusals, late effects, checkpoints and streams, against their model."""

import asyncio
import contextvars
import inspect
import itertools
import random
from collections import Counter
from datetime import timedelta

import pytest
from freezegun import freeze_time
from hypothesis import note, seed
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import snapguard
from snapguard._engine import windows
from snapguard._journal import probes
from snapguard.testing import SimulatedCrash
from tests.proof.effort import SEED, budget, tally
from tests.proof.indexing import WANTED, Indexing
from tests.proof.outcome_model import READERS, RULES, OutcomeModel
from tests.proof.provider import KINDS, TEXTS, TOOLS, WHOLE, WORDS, Script, call_of, provider
from tests.proof.scripts import SECONDS, Try, story, tour
from tests.proof.writes import Writes

_run_ids = itertools.count()
_SLACK = 0.01  # seconds


class Agent(RuleBasedStateMachine):
    def __init__(self, clock):
        super().__init__()
        tally["histories"] += 1
        provider.reset()
        self.clock, self.model, self.writes = clock, OutcomeModel(), Writes()
        self.id, self.loop = f"outcomes-{next(_run_ids)}", asyncio.Runner()
        self.dice, self.indexing = random.Random(0), Indexing(self.id)
        self.spellings = {}  # of each call, as it was first made
        probes.installed += [self.writes, provider]
        self.enter()
        self.operator = snapguard.connect().operate(self.id)
        self.operator.ledger.add(TEXTS)

    def teardown(self):
        self.entry.__exit__(None, None, None)
        self.operator.__exit__()
        self.loop.close()
        probes.installed.remove(self.writes)
        probes.installed.remove(provider)
        self.indexing.finish()

    def enter(self):
        self.entry = snapguard.run(self.id, max_attempts=1000)
        self.run = self.entry.__enter__()

    def wait(self, work):
        async def awaited():
            return await work

        is_async = inspect.isawaitable(work)
        return self.loop.run(awaited(), context=contextvars.copy_context()) if is_async else work

    def next_of(self, stream):
        return self.wait(anext(stream, None)) if inspect.isasyncgen(stream) else next(stream, None)

    @rule(seconds=st.sampled_from(SECONDS))
    def let_time_pass(self, seconds):
        self.clock.tick(timedelta(seconds=seconds))
        provider.ticked += seconds

    @initialize(luck=st.integers())
    def begin(self, luck):
        """Hypothesis leaves rules out of a history at random, and the others need steps."""
        if luck % 2:
            self.indexing.start(6, self.run, self.operator)
        for _ in range(2):
            self.call(luck)

    @rule(luck=st.integers())
    def call(self, luck):
        # Hypothesis repeats its draws, so the history so far goes into the seed.
        self.dice.seed(f"{luck} {provider.ticked} {self.dice.random()}")
        note(f"  {(told := story(self.dice))}")
        self.play(*told)

    def play(self, tool, text, attempts):
        for attempt in attempts:
            text = attempt.text or text
            self.maybe_harm_the_index()
            met = self.perform(tool, text, attempt)
            for step in self.model.of(call_of(tool, text)):
                assert self.run.step(step.number).status == step.status
            if self.dice.random() < 0.1:
                self.reconcile(provider.reachable, by_owner=self.dice.random() < 0.5)
            if met.what == "reuse" and attempt.text is None:
                break
            if met.what == "dirty" and met.retry_after is None:
                self.settle(self.model.of(call_of(tool, text), "dirty")[-1], self.run)

    def maybe_harm_the_index(self):
        """Not a rule, so that it also comes between the attempts of one call."""
        luck = hash(self.dice.getstate()[1]) + len(self.model.steps)
        if self.indexing.is_on and luck % 3 == 0:
            self.indexing.harm(luck)

    @precondition(lambda self: self.spellings)
    @rule(data=st.data())
    def call_again(self, data):
        tool, text = data.draw(st.sampled_from(list(self.spellings)))
        text = data.draw(st.sampled_from(next(row for row in WORDS if text in row)))
        self.perform(tool, text, Try(Script()))

    def perform(self, tool, text, attempt):
        call, script = call_of(tool, text), attempt.script
        self.let_time_pass(attempt.after)
        provider.expect(call, script)
        progress = {step.number: step.key.progress for step in self.model.of(call)}
        forecast, began = self.model.predict(call), provider.now
        self.writes.failing = script.fault if forecast.what == "run" else None
        try:
            got = self.use(tool, text, script.ending if forecast.what == "run" else None)
        except (Exception, SimulatedCrash) as error:
            if isinstance(error, AssertionError):
                raise
            got = error
        assert len(provider.bodies) == (forecast.what == "run"), got
        assert all(seen == progress[number] for number, seen in provider.looks)
        tally["progress seen by reconcile"] += any(seen for _, seen in provider.looks)
        waited = provider.now - began - script.takes * len(provider.bodies)
        assert forecast.least - _SLACK <= waited <= forecast.most + _SLACK
        tally["loose matches"] += self.spellings.setdefault(call, text) != text
        if forecast.what == "run":
            self.check_attempt(call, attempt, got, began + waited)
        elif forecast.what == "reuse":
            assert got == forecast.result
            tally["reused streams" if KINDS[tool].is_stream else "reused results"] += 1
        else:
            assert type(got) is snapguard.DirtyStep
            assert got.retry_after == pytest.approx(forecast.retry_after, abs=_SLACK)
        return forecast

    def use(self, tool, text, ending):
        """Call a tool. A stream is read to its end, or else left as `ending` says."""
        if not KINDS[tool].is_stream:
            return self.wait(TOOLS[tool](text))
        stream, items = TOOLS[tool](text), []
        assert len(self.run.steps()) == len(self.model.steps)
        while (item := self.next_of(stream)) is not None:
            items.append(item)
            if provider.bodies and len(items) == 1:
                self.check_between_items(tool, text)
            if ending in READERS:
                break
        if ending == "closed":
            self.wait(stream.aclose() if inspect.isasyncgen(stream) else stream.close())
        elif ending == "dropped":
            del stream
            self.wait(_other_tasks())
        elif ending == "left open":
            self.leave_and_resume()
            assert self.operator.step(provider.bodies[0].number).error.startswith("CutShort")
            self.wait(stream.aclose() if inspect.isasyncgen(stream) else stream.close())
        return items

    def check_between_items(self, tool, text):
        assert self.operator.step(provider.bodies[0].number).status == "running"
        with pytest.raises(snapguard.NoActiveRun):
            snapguard.current_step()
        with pytest.raises(snapguard.UsageError, match="is a stream"):
            self.next_of(TOOLS[tool](text))
        tally["calls between a stream's items"] += 1

    def check_attempt(self, call, attempt, got, began):
        script, kind, (body,) = attempt.script, KINDS[call[0]], provider.bodies
        step = self.model.begin(call, body.idempotency_key, began)
        assert (body.number, provider.progress_seen) == (step.number, step.key.progress)
        assert self.writes.failing is None
        tally["progress seen by a retry"] += bool(step.key.progress)
        if script.first == "checkpoint" and script.fault != ("checkpoint", "refused"):
            step.key.progress = (step.key.progress or 0) + 1
        has_returned = script.ending == "done" or script.ending.startswith("says")
        if script.ending == "store error":
            assert isinstance(got, snapguard.StoreUnavailable)
        elif kind.is_stream and (has_returned or script.ending in READERS):
            assert got == provider.items
        else:
            assert got is provider.came_out
        assert provider.judged == [got] * (kind.outcome and has_returned)
        assert provider.verified == [got] * (kind.outcome and script.ending == "done")
        if script.ending == "crash":
            self.entry.__exit__(SimulatedCrash, got, None)
            self.let_time_pass(attempt.down)
            tally["deaths recorded a window late"] += 0 < kind.window < attempt.down
            self.enter()
        tally["bodies longer than their window"] += 0 < kind.window < script.takes
        self.model.end(step, script, got)

    @rule()
    def leave_and_resume(self):
        self.entry.__exit__(None, None, None)
        self.enter()

    @precondition(lambda self: self.model.dirty())
    @rule(data=st.data(), by_owner=st.booleans())
    def resolve(self, data, by_owner):
        number = data.draw(st.sampled_from([step.number for step in self.model.dirty()]))
        self.settle(self.model.steps[number - 1], self.run if by_owner else self.operator)

    def settle(self, step, decider):
        """A person sees even an effect that is on its way, and takes back unfinished work."""
        if WHOLE in provider.parts(step.call):
            decider.resolve(step.number, True, ["vouched"])
            self.model.finish(step, ["vouched"])
        else:
            provider.clean_up(step.call, step.key and step.key.progress)
            decider.resolve(step.number, False)
            step.status = "not_applied"

    @rule(reachable=st.sampled_from([True, True, True, False]), by_owner=st.booleans())
    def reconcile(self, reachable, by_owner):
        provider.reachable, now = reachable, provider.now
        for step in self.model.dirty():
            if step.status == "dirty":
                tally["reconciles inside a window"] += bool(step.call and step.window_left(now))
                self.model.ask(step, now)
        (self.run if by_owner else self.operator).reconcile()
        assert provider.now == now

    @invariant()
    def nothing_happened_twice(self):
        assert set(Counter(effect[:2] for effect in provider.effects).values()) <= {1}

    @invariant()
    def the_store_agrees_with_the_model_and_the_provider(self):
        assert self.run.status == "running"
        stored, steps = self.operator.steps(), self.model.steps
        assert [(s.status, s.parent, s.progress) for s in stored] == [
            (s.status, s.parent, s.key and s.key.progress) for s in steps
        ]
        for call in self.spellings:
            statuses = {stored[step.number - 1].status for step in self.model.of(call)}
            if "dirty" not in statuses:
                assert ("done" in statuses) == (WHOLE in provider.parts(call))
        for entry in self.operator.ledger.entries():
            dirty = self.model.of(("patch", entry.target), "dirty")
            assert (entry.bucket == "blocked") == any(step.blocks for step in dirty)


async def _other_tasks():
    """The loop closes a dropped async generator in a task."""
    await asyncio.sleep(0)
    await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})


@pytest.mark.slow
def test_every_history_of_outcomes_follows_the_rules(monkeypatch):
    # No real time counts, so that a busy machine cannot shorten a wait.
    monkeypatch.setattr(windows, "steady", lambda: 0.0)
    with freeze_time("2031-01-01", real_asyncio=True) as clock:
        for number, told in enumerate(tour(random.Random(SEED))):
            agent = Agent(clock)
            if number % 4 == 0:
                agent.indexing.start(3, agent.run, agent.operator)
            try:
                agent.play(*told)
                agent.nothing_happened_twice()
                agent.the_store_agrees_with_the_model_and_the_provider()
            finally:
                agent.teardown()
        machine = seed(SEED)(lambda: Agent(clock))
        run_state_machine_as_test(machine, settings=budget(25, stateful_step_count=25))
    assert [name for name in (*RULES, *WANTED) if not tally[name]] == []
