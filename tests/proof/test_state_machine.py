"""Random histories of calls, faults and decisions, against the model and the outside world."""

import asyncio
import contextvars
import inspect
import itertools
from collections import Counter
from contextlib import nullcontext

import pytest
from hypothesis import seed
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
from snapguard._journal import probes
from snapguard.testing import Faults, SimulatedCrash
from tests.proof.effort import SEED, budget, tally
from tests.proof.indexing import WANTED, Indexing
from tests.proof.model import LENGTH, Model, Step
from tests.proof.world import REPEATED, TOOLS, world
from tests.proof.writes import Writes

LEADS = st.sampled_from(["ana", "ben"])
ERRORS = {"crash": SimulatedCrash, "timeout": snapguard.ToolTimeout, "error": ZeroDivisionError}
FAULTS = st.sampled_from(
    [
        *[(None, None)] * 5,
        ("safe error", "before"),
        *itertools.product(ERRORS, ["before", "after"]),
        *itertools.product(["intent", "outcome"], ["refused", "reply lost"]),
    ]
)
# Agents retry at once, and a retry is where an effect gets made twice.
ATTEMPTS = st.lists(FAULTS, min_size=1, max_size=3)
_run_ids = itertools.count()


class Agent(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        tally["histories"] += 1
        world.reset()
        self.id = f"history-{next(_run_ids)}"
        self.model = Model()
        self.writes = Writes()
        self.indexing = Indexing(self.id)
        self.goals = map(str, itertools.count())
        self.unwritten = None  # a step whose last record the owner has yet to write
        probes.installed.append(self.writes)
        self.enter()
        self.operator = snapguard.connect().operate(self.id)

    def teardown(self):
        probes.installed.remove(self.writes)
        self.entry.__exit__(None, None, None)
        self.operator.__exit__()
        self.indexing.finish()

    def enter(self):
        self.entry = snapguard.run(self.id, max_attempts=1000)
        self.run = self.entry.__enter__()
        assert self.run.memory.goal == self.model.saved_goal

    def let_owner_write(self):
        assert self.run.status == "running"
        self.unwritten = None

    def some_step(self, data, **wanted):
        return self.model.steps[
            data.draw(st.sampled_from([step.number for step in self.model.where(**wanted)])) - 1
        ]

    @initialize(tail=st.sampled_from([None, None, 3, 8]))
    def begin(self, tail):
        if tail:
            self.indexing.start(tail, self.run, self.operator)
        self.operator.ledger.add(["ana", "ben"], length=LENGTH)

    @precondition(lambda self: self.indexing.is_on)
    @rule(luck=st.integers(), then_crash=st.booleans())
    def harm_the_index(self, luck, then_crash):
        """A new owner has no pages in its cache."""
        self.indexing.harm(luck)
        if then_crash:
            self.crash()

    @rule(tool=st.sampled_from(list(TOOLS)[:-1]), key=st.integers(0, 2), attempts=ATTEMPTS)
    def call(self, tool, key, attempts):
        for fault in attempts:
            self.perform(tool, key, *fault)

    @rule(lead=LEADS, ahead=st.sampled_from([1, 1, 1, 0, 2]), attempts=ATTEMPTS)
    def advance(self, lead, ahead, attempts):
        key = lead, max(1, self.model.position(lead) + ahead)
        for fault in attempts:
            self.perform("advance", key, *fault)

    @precondition(lambda self: any(step.tool != "undo" for step in self.model.steps))
    @rule(back=st.integers(1, 3), fault=FAULTS)
    def call_again(self, back, fault):
        step = [step for step in self.model.steps if step.tool != "undo"][-back:][0]
        self.perform(step.tool, step.key, *fault)

    def perform(self, tool, key, fault, when):
        def call():
            result = TOOLS[tool](*key) if tool == "advance" else TOOLS[tool](key)
            return asyncio.run(result) if inspect.iscoroutine(result) else result

        if fault in ("intent", "outcome"):
            self.let_owner_write()
        self.unwritten = None
        goal = self.run.memory.goal = next(self.goals)
        expected, bodies = self.model.predict(tool, key), world.bodies
        if isinstance(expected, Step):
            tally["reused results"] += 1
            result = call()
            assert (result.tool, result.key) == (tool, key)
            assert result == world.made_by(expected)
        elif expected is not None:
            tally[expected.__name__] += 1
            with pytest.raises(expected):
                call()
        else:
            self.run_body(call, tool, key, goal, fault, when)
        runs = expected is None and fault != "intent" and when != "before"
        assert world.bodies == bodies + runs

    def run_body(self, call, tool, key, goal, fault, when):
        own = {"safe error": ConnectionRefusedError, "intent": snapguard.StoreUnavailable}
        error = (ERRORS | own).get(fault)
        tally[f"{fault} {when}" if fault else "clean calls"] += 1
        with Faults() as faults, pytest.raises(error) if error else nullcontext():
            if fault in ("intent", "outcome"):
                self.writes.failing = fault, when
            elif fault == "timeout":
                faults.timeout(tool, when)
            elif fault:
                faults.error(tool, error, when)
            result = call()
        assert self.writes.failing is None
        if (fault, when) == ("intent", "refused"):
            return
        step = self.model.begin(tool, key, self.writes.keys[-1], goal)
        if (fault, when) in (("intent", "reply lost"), ("outcome", "refused")):
            self.unwritten = step, [(s, s.status, s.merged) for s in self.model.steps]
        if error is None:
            assert result == world.made_by(step)
            self.model.finish(step)
        elif fault in own:
            step.status = "not_applied"
        elif fault == "crash":
            self.crash()

    @rule()
    def crash(self):
        if self.unwritten:
            for step, status, merged in self.unwritten[1]:
                step.status, step.merged = status, merged
            self.unwritten = None
        self.entry.__exit__(SimulatedCrash, SimulatedCrash(), None)
        assert self.operator.status == "interrupted"
        self.enter()

    @rule(cleanly=st.booleans())
    def leave_and_resume(self, cleanly):
        self.unwritten = None
        self.run.memory.goal = next(self.goals)
        if cleanly:
            self.model.saved_goal = self.run.memory.goal
        self.entry.__exit__(None, None if cleanly else ValueError(), None)
        self.enter()

    @rule()
    def second_owner(self):
        with pytest.raises(snapguard.RunBusy):
            contextvars.Context().run(snapguard.run(self.id).__enter__)

    @precondition(lambda self: self.model.where(status="dirty"))
    @rule(data=st.data(), by_owner=st.booleans())
    def resolve(self, data, by_owner):
        self.let_owner_write()
        step = self.some_step(data, status="dirty")
        result = None if step.tool == "undo" else world.made_by(step)
        decider = self.run if by_owner else self.operator
        decider.resolve(step.number, self.model.happened(step), result)
        self.model.settle(step)
        tally["resolves by the owner" if by_owner else "resolves by an operator"] += 1

    @rule(reachable=st.booleans(), by_owner=st.booleans())
    def reconcile(self, reachable, by_owner):
        self.let_owner_write()
        world.reachable = reachable
        dirty = self.model.where(status="dirty")
        self.model.reconcile(dirty)
        settled = (self.run if by_owner else self.operator).reconcile()
        assert [s.number for s in settled] == [s.number for s in dirty if s.status != "dirty"]

    @rule(lead=LEADS, action=st.sampled_from(["block", "unblock", "unblock", "close"]))
    def edit_ledger(self, lead, action):
        model = self.model
        if self.unwritten and self.unwritten[0].tool == "advance":
            self.let_owner_write()
        if lead in model.closed or model.position(lead) == LENGTH:
            return
        getattr(self.operator.ledger, action)(lead, *["a reason"] * (action != "unblock"))
        tally["ledger edits by an operator"] += 1
        (model.blocked.add if action == "block" else model.blocked.discard)(lead)
        if action == "close":
            model.closed.add(lead)

    @precondition(lambda self: self.model.steps)
    @rule(data=st.data())
    def restore(self, data):
        self.unwritten = None
        step = self.some_step(data)
        self.run.restore(step.number)
        assert self.run.memory.goal == step.goal
        self.model.saved_goal = step.goal
        tally["restores"] += 1

    @precondition(lambda self: self.model.steps)
    @rule(data=st.data(), dies=st.sampled_from([None, None, "before", "after"]))
    def rollback(self, data, dies):
        self.unwritten = None
        first, goal = self.some_step(data), self.run.memory.goal
        steps, world.undo_dies = self.model.to_undo(first.number), dies
        if steps is None:
            with pytest.raises(snapguard.DirtyStep):
                self.run.rollback(first.number)
        elif dies and steps:
            with pytest.raises(SimulatedCrash):
                self.run.rollback(first.number)
            self.model.begin("undo", steps[0], self.writes.keys[-1], goal)
            tally["killed rollbacks"] += 1
            self.crash()
        else:
            self.writes.keys.clear()
            undone = self.run.rollback(first.number)
            assert [step.number for step in undone] == [step.number for step in steps]
            for step, key in zip(steps, self.writes.keys, strict=True):
                self.model.finish(self.model.begin("undo", step, key, goal))
            assert self.run.memory.goal == first.goal
            self.model.saved_goal = first.goal
            tally["steps rolled back"] += len(steps)

    @invariant()
    def nothing_happened_twice(self):
        made = Counter((e.tool, e.key) for e in world.effects if e.tool not in REPEATED)
        assert set(made.values()) <= {1}

    @precondition(lambda self: not self.unwritten)
    @invariant()
    def the_store_agrees_with_the_model_and_the_world(self):
        # Read through the operator's handle, which knows only what is in the store.
        stored, model = self.operator.steps(), self.model
        assert [step.status for step in stored] == [step.status for step in model.steps]
        assert self.operator.memory.goal == model.saved_goal
        for entry in self.operator.ledger.entries():
            assert entry.position == model.position(entry.target)
        in_doubt = {step.key.idempotency_key for step in model.where(tool="undo", status="dirty")}
        for step in stored:
            is_call = step.tool in TOOLS and step.idempotency_key not in in_doubt
            if is_call and step.status in ("done", "undone"):
                assert (world.made_by(step) is not None) == (step.status == "done")
        for effect in world.effects:
            assert stored[effect.step - 1].status in ("done", "dirty")


@pytest.mark.slow
def test_every_history_follows_the_rules():
    run_state_machine_as_test(seed(SEED)(Agent), settings=budget(80, stateful_step_count=40))
    # A precondition that never holds would leave its rule untried, and the test green.
    wanted = [
        *("clean calls", "reused results", "DirtyStep", "crash before", "crash after"),
        *("intent reply lost", "outcome reply lost", "intent refused", "outcome refused"),
        *("resolves by an operator", "ledger edits by an operator"),
        *("restores", "steps rolled back", "killed rollbacks"),
        *WANTED,
    ]
    assert [name for name in wanted if not tally[name]] == []
