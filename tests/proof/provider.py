"""A provider that refuses, lags and forgets keys, and tools whose bodies follow a script."""

import itertools
from typing import NamedTuple

import httpx

from snapguard import Applied, NotApplied, Rejected, current_step, guard
from snapguard._journal import probes
from snapguard.testing import SimulatedCrash

WINDOW, PATIENCE, KEY_LIFE = 100, 61.7, 300
_ROUNDING = 1e-6  # or an effect with no lag could show just after its body's end
WHOLE = "whole"  # the effect that completes a call. The pieces before it are numbered


class Script(NamedTuple):
    """What one attempt does. It says that nothing happened only if it did not make the whole."""

    ending: str = "done"
    makes_whole: bool = True
    first: str | None = None  # "checkpoint", "yield", or how a nested call ends
    takes: float = 0
    lag: float = 0  # from the body's end until the whole shows
    fault: tuple[str, str] | None = None  # of a write


class Effect(NamedTuple):
    call: tuple[str, str]
    part: object
    shows_at: float


class Unsent(Exception):
    """An error that only `safe_errors` knows."""


class Pause(Exception):
    """What LangGraph raises to stop a body that it will start again."""


Pause.__module__, Pause.__name__, Pause.__qualname__ = "langgraph", *["GraphBubbleUp"] * 2


def _response(status, *earlier):
    request = httpx.Request("POST", "https://provider.invalid/")  # it is never sent
    return httpx.Response(status, request=request, history=list(map(_response, earlier)))


def _status_error(*statuses):
    response = _response(*statuses)
    return httpx.HTTPStatusError("failed", request=response.request, response=response)


# The endings that only `outcome="auto"` can read.
HTTP = {
    "returns 404": lambda: _response(404),
    "returns 503": lambda: _response(503),
    "returns 404 after a 303": lambda: _response(404, 303),
    "raises 404": lambda: _status_error(404),
    "raises 404 after a 303": lambda: _status_error(404, 303),
}
ERRORS = {
    **{ending: make for ending, make in HTTP.items() if ending.startswith("raises")},
    "rejected": Rejected,
    "safe error": Unsent,
    "error": ZeroDivisionError,
    "crash": SimulatedCrash,
    "pause": Pause,
}
ANSWERS = {
    "done": "done",
    "says not_applied": "not_applied",
    "says Rejected": Rejected("no"),
    "says dirty": "dirty",
    "says nonsense": True,
    "says by raising": KeyError,
}


class Provider(probes.Probe):
    """Counts the effects. Waits in a window move its clock and the store's, and take no time."""

    def __init__(self):
        self.reset()

    def reset(self):
        self.effects, self.keys, self.reachable = [], {}, True
        self.ticked = self.skipped = 0.0  # seconds, by freezegun and by this probe
        self.notes = itertools.count()
        self.expect(None, Script())

    def expect(self, call, script):
        self.call, self.script = call, script
        self.bodies, self.looks, self.items, self.judged, self.verified = [], [], [], [], []
        self.came_out = self.progress_seen = None

    def time_skipped(self):
        return self.skipped

    def skip_wait(self, step, seconds):
        self.skipped += seconds
        return True

    @property
    def now(self):
        return self.ticked + self.skipped

    def parts(self, call):
        return {effect.part: effect for effect in self.effects if effect.call == call}

    def make(self, part, shows_in=0):
        born, made = self.keys[current_step().idempotency_key]
        if (self.call, part) not in made or self.now - born >= KINDS[self.call[0]].key_life:
            made.add((self.call, part))
            self.effects.append(Effect(self.call, part, self.now + shows_in - _ROUNDING))

    def clean_up(self, call, progress):
        """Take back the pieces that no checkpoint covers."""
        for part, effect in self.parts(call).items():
            if part > (progress or 0):
                self.effects.remove(effect)
                for _, made in self.keys.values():
                    made.discard((call, part))

    def look(self, step):
        self.looks.append((step.number, step.progress))
        if not self.reachable:
            raise ConnectionError("the provider is down")
        parts = self.parts(call_of(step.tool, step.args["text"]))
        if (whole := parts.pop(WHOLE, None)) and whole.shows_at <= self.now:
            return Applied(["found"])
        return None if max(parts, default=0) > (step.progress or 0) else NotApplied()

    def judge(self, result):
        self.judged.append(list(result))
        if (answer := ANSWERS[self.script.ending]) is KeyError:
            raise KeyError("status")
        return answer

    def verify(self, step):
        self.verified.append(step.result)
        return True

    def work(self):
        """A body, as a generator of its items. A plain tool returns the list of them."""
        step, script = current_step(), self.script
        self.bodies.append(step)
        self.progress_seen = step.progress
        self.keys.setdefault(step.idempotency_key, (self.now, set()))
        if script.first in ("checkpoint", "yield"):
            self.make(piece := (step.progress or 0) + 1)
            if script.first == "yield":
                yield self.item(f"piece {piece}")
            else:
                step.checkpoint(piece)
                assert step.progress == piece
        elif script.first:
            self.nest(*script.first.split(", "))
        if script.makes_whole:
            self.make(WHOLE, script.takes + script.lag)
        self.skipped += script.takes
        if script.ending in ERRORS:
            self.came_out = ERRORS[script.ending]()
            raise self.came_out
        if script.makes_whole:
            yield self.item(f"receipt {step.number}")

    def item(self, text):
        self.items.append(text)
        return text

    def nest(self, ending, then=None):
        try:
            self.came_out = note(next(self.notes), ending.removeprefix("child "))
        except Exception as error:
            if then == "passed on":
                self.came_out = error
                raise

    def result(self):
        items = list(self.work())
        if self.script.ending in HTTP:
            self.came_out = HTTP[self.script.ending]()
        elif self.script.first != "child refusal, passed on":
            self.came_out = items
        return self.came_out


provider = Provider()


class Kind(NamedTuple):
    """A tool's options, in the words that the model uses."""

    form: str = "blocking"
    safe: bool = True
    outcome: bool = False  # a function
    auto: bool = False
    reconcile: bool = False
    window: float = 0
    timeout: float | None = None
    key_life: float = 0
    loose: bool = False
    target: bool = False

    @property
    def is_stream(self):
        return self.form.endswith("stream")


KINDS = {
    "book": Kind(safe=False, loose=True),
    "submit": Kind("async", outcome=True, reconcile=True),
    "mail": Kind("async", reconcile=True, window=WINDOW),
    "patch": Kind(
        outcome=True, reconcile=True, window=WINDOW, timeout=PATIENCE, loose=True, target=True
    ),
    "pay": Kind(key_life=KEY_LIFE),
    "order": Kind("async", outcome=True, reconcile=True, window=WINDOW, key_life=KEY_LIFE),
    "post": Kind(auto=True, reconcile=True),
    "export": Kind("stream", reconcile=True, window=WINDOW),
    "feed": Kind("async stream", outcome=True, key_life=float("inf")),
}
# Each row is one word to `match="loose"`.
WORDS = [
    ["café noir", "CAFÉ Noir", "cafe\u0301 noir", " café   noir "],
    ["ana", "Ana", "ana "],
    ["an a", "An  A"],
    ["ben", "BEN"],
]
TEXTS = [text for spellings in WORDS for text in spellings]


def call_of(tool, text):
    kind = KINDS[tool]
    word = next(spellings[0] for spellings in WORDS if text in spellings)
    return tool, word if kind.loose and not kind.target else text


@guard(safe_errors=Unsent, outcome=lambda got: "not_applied" if got else "done")
def note(number, ending):
    if ending in ERRORS:
        raise ERRORS[ending]()
    return ["refused"] if ending == "refusal" else []


def _guarded(name, kind):
    def blocking(text):
        return provider.result()

    async def awaited(text):
        return provider.result()

    def stream(text):
        yield from provider.work()

    async def async_stream(text):
        for item in provider.work():
            yield item

    forms = {"blocking": blocking, "async": awaited, "stream": stream, "async stream": async_stream}
    return guard(
        forms[kind.form],
        name=name,
        safe_errors=(Unsent, Rejected, httpx.HTTPStatusError) if kind.safe else None,
        outcome=provider.judge if kind.outcome else "auto" if kind.auto else None,
        verify=provider.verify if kind.outcome else None,
        reconcile=provider.look if kind.reconcile else None,
        settle_after=kind.window or None,
        timeout=kind.timeout,
        idempotent=kind.key_life == float("inf"),
        idempotent_for=KEY_LIFE if kind.key_life == KEY_LIFE else None,
        match="loose" if kind.loose else "exact",
        target="text" if kind.target else None,
    )


TOOLS = {name: _guarded(name, kind) for name, kind in KINDS.items()}
