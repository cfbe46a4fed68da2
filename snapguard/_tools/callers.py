"""What this process, and no journal, knows about a run: which object made or matched each step."""

import functools
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from types import BuiltinFunctionType, MethodType
from typing import Any

from msgspec import Struct

from snapguard._journal.journal import Journal
from snapguard._os.fork import per_process
from snapguard._os.recent import Recent
from snapguard._tools import traits
from snapguard._tools.call import Call
from snapguard._tools.tool import Tool

_runs: Recent[bytes, dict[int, "Caller"]] = per_process(Recent(64))
_lock = per_process(threading.Lock())
_BY_VALUE = (str, bytes, int, float, bool, type(None), tuple, frozenset, os.PathLike)
_Remembered = dict[str, Callable[[], Any]]
_NOTHING: _Remembered = {}  # shared, as there is a caller for each step


class Caller(Struct, frozen=True):
    """The objects behind a call, which only this process can compare."""

    tool: "weakref.ref[Tool]"
    receivers: _Remembered  # the instance, and credentials that have no value to compare
    captured: _Remembered  # what its closure held
    traits: dict[str, bytes]
    made_it: bool

    def differs_from(self, other: "Caller", *, is_rebuilt: bool) -> str | None:
        """With `is_rebuilt`, the instances are known to have been made from the same values."""
        mine = {k: v for k, v in self.receivers.items() if not (is_rebuilt and k == "self")}
        if _differ(mine, other.receivers):
            return "this process made or matched it on another instance"
        if self.tool() is not other.tool() and _differ(self.captured, other.captured):
            return "this process made or matched it through another closure"
        return None


def caller_of(call: Call, *, made_it: bool) -> Caller:
    tool, values = call.tool, call.bound.values
    receivers: _Remembered = {}
    captured: _Remembered = {}
    if call.outside_key is not None and (
        tool.options.idempotent or tool.options.idempotent_for or tool.options.repeat != "run"
    ):
        if tool.receiver is not None:
            receivers["self"] = _remember(values[tool.receiver])
        for name, argument in call.arguments.items():
            if argument.opaque and name in call.outside_key and argument.is_secret:
                receivers[name] = _remember(values[name])
        captured = _closure_of(tool) if tool.may_capture else captured
    return Caller(
        weakref.ref(tool), receivers or _NOTHING, captured or _NOTHING, call.traits, made_it
    )


def is_rival(maker: Caller | None, call: Call) -> bool:
    """Whether a step was made through another closure, which is still there to be asked."""
    if maker is None or maker.tool() in (None, call.tool):
        return False
    return _differ(maker.captured, _closure_of(call.tool))


def _closure_of(tool: Tool) -> _Remembered:
    """Its calls share one for as long as the closure holds the same objects."""
    now, last = _captured(tool.function), tool.last_closure
    if tool.name.endswith("<lambda>"):  # all the lambdas of a scope have this name
        now["<code>"] = tool.code
    if now.keys() != last.keys() or (now and any(last[k]() is not v for k, v in now.items())):
        last = tool.last_closure = {name: _remember(value) for name, value in now.items()}
    return last


def _captured(function: Any) -> dict[str, Any]:
    if isinstance(function, functools.partial):
        return _captured(function.func) | {f"*{at}": v for at, v in enumerate(function.args)}
    if isinstance(function, (MethodType, BuiltinFunctionType)):
        return {"self": function.__self__}
    return traits.cells(function)


def _remember(value: Any) -> Callable[[], Any]:
    if not isinstance(value, _BY_VALUE):
        with suppress(TypeError):
            reference = weakref.ref(value)
            # An object that is gone is not the one in hand.
            return lambda: object() if (held := reference()) is None else held
    return lambda: value


def _differ(mine: _Remembered, theirs: _Remembered) -> bool:
    return not all(_same(mine[name](), theirs[name]()) for name in mine.keys() & theirs.keys())


def _same(one: Any, other: Any) -> bool:
    with suppress(Exception):
        return one is other or (isinstance(one, _BY_VALUE) and bool(one == other))
    return False


def callers(journal: Journal) -> dict[int, Caller]:
    """By step number. It outlasts the entry, for the most recent runs."""
    run = journal.sealer.digest(b"")
    with _lock:
        found = _runs[run] = _runs.get(run, {})
    return found
