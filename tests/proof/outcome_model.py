"""What the rules of outcomes, windows, keys and streams predict. It shares no code with them.

Each rule is tallied where it decides something, so that a test can tell that it was reached.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from tests.proof.effort import tally
from tests.proof.provider import ANSWERS, ERRORS, HTTP, KINDS, WHOLE, provider

REFUSALS = ("rejected", "says not_applied", "says Rejected", "returns 404", "raises 404")
READERS = ("closed", "dropped", "left open")  # how a stream is left after its first item
_PARTS = ("checkpoint", "yield", "done child", "dirty child")
CHILDREN = {
    "child done": "done",
    "child error": "dirty",
    "child rejected": "not_applied",
    "child refusal": "not_applied",
    "child safe error": "not_applied",
}
# What the default effort must reach.
RULES = [
    *(f"ending: {ending}" for ending in (*ANSWERS, *ERRORS | HTTP, *READERS, "store error")),
    *(f"{claim} after a {part}" for claim in ("refusal", "safe error") for part in _PARTS),
    *(f"{end} passed on from a child" for end in ("rejected", "says not_applied", "safe error")),
    *("refusal after a refused child", "safe error around a child, with no outcome"),
    *("keys freed", "keys kept for doubt", "keys kept for progress", "loose matches"),
    *("Applied believed in a window", "NotApplied doubted, and an effect on its way"),
    *("NotApplied believed after a window", "reconciles inside a window", "windows waited out"),
    *("waits ended by a late effect", "waits ended by the timeout"),
    "windows waited out under a live key",
    *("bodies longer than their window", "deaths recorded a window late"),
    *("retries under a live key", "keys old by their first attempt only"),
    *("progress seen by a retry", "progress seen by reconcile"),
    *("reused streams", "calls between a stream's items"),
]


@dataclass(eq=False)
class Key:
    text: str
    born: float
    progress: int | None = None
    was_dirty: bool = False


@dataclass(eq=False)
class Attempt:
    number: int
    call: tuple[str, str] | None  # None for a call of `note`
    key: Key | None = None
    status: str = "running"
    parent: int | None = None
    result: object = None
    was_refused: bool = False
    opened: float | None = None  # its window
    blocks: bool = False  # its target

    @property
    def kind(self):
        return KINDS[self.call[0]]

    def window_left(self, now):
        return max(0, self.opened + self.kind.window - now) if self.kind.window else 0


class Forecast(NamedTuple):
    """What a call will meet: "run", "reuse" or "dirty", after waiting between these bounds."""

    what: str
    least: float = 0
    most: float = 0
    result: object = None
    retry_after: float | None = None


@dataclass
class OutcomeModel:
    steps: list[Attempt] = field(default_factory=list)

    def of(self, call, *statuses):
        return [s for s in self.steps if s.call == call and (not statuses or s.status in statuses)]

    def dirty(self):
        return [step for step in self.steps if step.status == "dirty"]

    def add(self, call, **fields):
        self.steps.append(Attempt(len(self.steps) + 1, call, **fields))
        return self.steps[-1]

    def finish(self, step, result):
        for attempt in (step, *(self.of(step.call, "dirty") if step.call else ())):
            attempt.status, attempt.result = "done", result

    def ask(self, step, now):
        """Take `reconcile`'s answer at that time, as far as it may be believed."""
        if not (step.call and step.kind.reconcile and provider.reachable):
            return
        parts, is_early = provider.parts(step.call), step.window_left(now) > 0
        if (whole := parts.pop(WHOLE, None)) and whole.shows_at <= now:
            tally["Applied believed in a window"] += is_early
            self.finish(step, ["found"])
        elif max(parts, default=0) <= (step.key.progress or 0):
            tally["NotApplied doubted, and an effect on its way"] += is_early and bool(whole)
            tally["NotApplied believed after a window"] += bool(step.kind.window) and not is_early
            step.status = "dirty" if is_early else "not_applied"

    def _ask_for(self, call, now):
        for step in reversed(self.of(call, "dirty")):
            self.ask(step, now)
            if step.status != "not_applied":
                break

    def predict(self, call):
        kind, now = KINDS[call[0]], provider.now
        self._ask_for(call, now)
        if not (dirty := self.of(call, "dirty")):
            return self._go_on(call)
        left = dirty[-1].window_left(now)
        wait = min(left, kind.timeout or left)
        if wait:
            self._ask_for(call, now + wait + 1e-4)
        if done := self.of(call, "done"):
            tally["waits ended by a late effect"] += 1
            shows_in = provider.parts(call)[WHOLE].shows_at - now
            return Forecast("reuse", shows_in, wait, done[-1].result)
        if wait < left:
            tally["waits ended by the timeout"] += 1
            return Forecast("dirty", wait, wait, retry_after=left - wait)
        is_alive = now + wait - dirty[-1].key.born < kind.key_life
        tally["windows waited out under a live key"] += is_alive and wait > 0
        if not (dirty := self.of(call, "dirty")):
            tally["windows waited out"] += 1
        elif is_alive:
            tally["retries under a live key"] += 1
        else:
            is_recent = now + wait - dirty[-1].opened < kind.key_life
            tally["keys too old to retry under"] += bool(kind.key_life)
            tally["keys old by their first attempt only"] += is_recent
            dirty[-1].blocks = True
            return Forecast("dirty", wait, wait)
        return Forecast("run", wait, wait)

    def _go_on(self, call):
        done = self.of(call, "done")
        return Forecast("reuse", result=done[-1].result) if done else Forecast("run")

    def begin(self, call, key_text, now):
        """Only a refusal frees a key, and only one that has no progress and was never in doubt."""
        last = next(reversed(self.of(call)), None)
        key = last and last.key
        if last and last.was_refused:
            stays = "doubt" if key.was_dirty else "progress" if key.progress else None
            tally[f"keys kept for {stays}" if stays else "keys freed"] += 1
            key = key if stays else None
        if key is None:
            assert key_text not in {step.key.text for step in self.steps if step.key}
            key = Key(key_text, now)
        assert key_text == key.text
        return self.add(call, key=key)

    def end(self, step, script, result):
        if child := _child_of(script):
            self.add(None, status=child, parent=step.number)
        status, why = fate(step.kind, script)
        tally[why] += 1
        if status == "done":
            self.finish(step, result)
        elif status == "dirty":
            self.doubt(step)
        else:
            step.status, step.was_refused = status, script.ending in REFUSALS

    def doubt(self, step):
        step.status, step.opened, step.key.was_dirty = "dirty", provider.now, True


def _child_of(script):
    return CHILDREN.get((script.first or "").partition(", ")[0])


def fate(kind, script):
    """What a step becomes, and by which rule."""
    ending, child = script.ending, _child_of(script)
    if ending in ("done", "pause") and not (ending == "pause" and script.first == "yield"):
        return ("done" if ending == "done" else "not_applied"), f"ending: {ending}"
    if ending not in REFUSALS and not (ending == "safe error" and kind.safe):
        return "dirty", f"ending: {ending}"
    claim = "safe error" if ending == "safe error" else "refusal"
    if script.first in ("checkpoint", "yield"):
        return "dirty", f"{claim} after a {script.first}"
    if child and claim == "safe error" and not (kind.outcome or kind.auto):
        return "not_applied", "safe error around a child, with no outcome"
    if child and script.first.endswith("passed on"):
        return "dirty", f"{ending} passed on from a child"
    if child in ("done", "dirty"):
        return "dirty", f"{claim} after a {child} child"
    return "not_applied", f"{claim} after a refused child" if child else f"ending: {ending}"
