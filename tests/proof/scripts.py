"""Random stories of one call: what its attempts do, and the time that passes between them."""

from typing import NamedTuple

from tests.proof.outcome_model import CHILDREN, READERS, REFUSALS, fate
from tests.proof.provider import ANSWERS, HTTP, KINDS, TEXTS, Script

# No sum of a few of these is the exact length of a window or of a key's life.
SECONDS = [0, 0, 0, 0, 23.3, 57.1, 131.9, 211.3, 331.7]
_LAGS = [0, 13.7, 47.3, 99.1]


class Try(NamedTuple):
    script: Script
    after: float = 0  # seconds that pass first
    down: float = 0  # seconds from a crash until someone notices it
    text: str | None = None  # if it spells the argument another way


def _scripts(kind):
    """Every script that is honest, and that a tool of this kind can follow."""
    answers = [answer for answer in ANSWERS if kind.outcome and answer != "done"]
    answers += HTTP if kind.auto else ()
    for ending in ("rejected", "safe error", "pause", "error", "crash", "done", *answers):
        is_a_no = ending in (*REFUSALS, "safe error", "pause")
        children = CHILDREN if ending in (*REFUSALS, "safe error") else ()
        for first in (None, "checkpoint", *["yield"] * kind.is_stream, *children):
            for makes_whole in sorted({ending == "done", not is_a_no}):
                yield Script(ending, makes_whole, first)
    yield Script("rejected", False, "child rejected, passed on")
    yield Script("safe error", False, "child safe error, passed on")
    if kind.outcome and not kind.is_stream:
        yield Script("says not_applied", False, "child refusal, passed on")
    for how in ("refused", "reply lost"):
        yield Script("store error", False, "checkpoint", fault=("checkpoint", how))
    yield Script("rejected", False, fault=("outcome", "reply lost"))
    yield Script("error", fault=("outcome", "reply lost"))
    for ending in READERS if kind.is_stream else ():
        yield Script(ending, False, "yield")


def _by_rule():
    """The scripts by the rule that ends them and by tool, so that each rule is as likely."""
    rules = {}
    for tool, kind in KINDS.items():
        for script in _scripts(kind):
            rules.setdefault(fate(kind, script)[1], {}).setdefault(tool, []).append(script)
    return list(rules.values())


_RULES = _by_rule()


def _openings(kind):
    """Beginnings that chance would seldom find."""
    refused, lag = Script("rejected", False), _LAGS[-1] if kind.window else 0
    yield [Try(Script("pause", False, "checkpoint")), Try(refused), Try(refused)]
    yield [Try(Script("crash", lag=lag), down=131.9), Try(refused)]
    yield [Try(Script("error", takes=131.9, lag=lag)), Try(refused)]
    yield [Try(Script("error", False)), Try(refused), Try(refused)]
    if kind.window:
        yield [Try(Script("crash", False)), Try(refused, 57.1)]
    if kind.key_life:
        yield [Try(Script("error", False)), Try(Script("error"), 211.3), Try(refused, 131.9)]


def _story(dice, tool, tries, scripts=()):
    own = [rule[tool] for rule in _RULES if tool in rule]
    for choices in (scripts or dice.choice(own), *dice.choices(own, k=dice.randint(1, 3))):
        script = dice.choice(choices)
        takes = 0 if script.first else dice.choice(SECONDS)
        script = script._replace(takes=takes, lag=dice.choice(_LAGS) if KINDS[tool].window else 0)
        tries = [*tries, Try(script, dice.choice(SECONDS), dice.choice(SECONDS))]
    return tool, dice.choice(TEXTS), tries


def story(dice):
    """A tool, its argument, and a few attempts."""
    tool = dice.choice(list(KINDS))
    return _story(dice, tool, dice.choice([*_openings(KINDS[tool]), *[[]] * 8]))


def tour(dice):
    """A story that begins with each rule and each opening, so that no seed misses one."""
    for rule in _RULES:
        for tool in dice.sample(list(rule), min(2, len(rule))):
            yield _story(dice, tool, [], rule[tool])
    for tool, kind in KINDS.items():
        for opening in _openings(kind):
            yield _story(dice, tool, opening)
    for tool in ("book", "patch", "pay"):
        yield tool, None, [Try(Script(), text=text) for text in TEXTS]
    yield "book", None, [Try(Script("error"), text=text) for text in TEXTS]
