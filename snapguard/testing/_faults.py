"""Faults injected into guarded calls and the store, inside this process."""

import math
import os
import random
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from snapguard._api.guard import MARK
from snapguard._journal import probes
from snapguard._model.errors import SimulatedCrash, StoreUnavailable, ToolTimeout, UsageError
from snapguard._model.records import Record
from snapguard._model.step import NO_RESULT, Step
from snapguard.testing._late import LateEffects

When = Literal["before", "after", "late"]
inactive: list["Faults"] = []  # those given a fault outside their `with`, for the plugin to judge


class ScopedProbe(probes.Probe):
    """A probe that is installed for the length of a `with`."""

    def __enter__(self) -> None:
        probes.installed.append(self)

    def __exit__(self, *error: object) -> None:
        if self in probes.installed:
            probes.installed.remove(self)


@dataclass
class _ToolFault:
    """One fault that is planted in a tool, and whether it has fired."""

    kind: str
    tool: str
    exact: bool  # given as a function; a name may leave out its class
    when: When
    call: int
    make_error: Callable[[Step], BaseException]
    delay: float | None = None
    calls: int = 0
    chosen: Step | None = None
    fired: bool = False
    body_raised: bool = False
    matched: set[str] = field(default_factory=set)

    def matches(self, name: str) -> bool:
        return name == self.tool or (not self.exact and name.endswith(f".{self.tool}"))

    def __str__(self) -> str:
        planted = f"{self.kind}({self.tool!r}, when={self.when!r}, call={self.call})"
        return f"{planted}, whose body raised" if self.body_raised else planted


class _ToolFaults(ScopedProbe):
    """Counts the tools' executions, and fires each fault at its own."""

    def __init__(self) -> None:
        self.faults: list[_ToolFault] = []
        self.seen: Counter[str] = Counter()
        self.late = LateEffects()
        self._counting = threading.Lock()

    def before_body(self, step: Step, later: Callable[[], Any]) -> None:
        with self._counting:
            self.seen[step.tool] += 1
            for fault in self.faults:
                if fault.matches(step.tool):
                    fault.matched.add(step.tool)
                    fault.calls += 1
                    if fault.calls == fault.call:
                        fault.chosen = step
        self._fire(step, "before")
        for fault in self.faults:
            if fault.chosen is step and fault.when == "late":
                self.late.hold(step, later, fault.delay, str(fault))
                self._fire(step, "late")

    def after_body(self, step: Step, result: object) -> None:
        if result is not NO_RESULT:
            self._fire(step, "after")
            return
        # The fault would hide the body's own error, and stand for an effect that may be missing.
        for fault in self.faults:
            fault.body_raised |= fault.chosen is step

    def _fire(self, step: Step, when: When) -> None:
        for fault in self.faults:
            if fault.chosen is step and fault.when == when:
                fault.fired = True
                raise fault.make_error(step)


class _StoreFault(ScopedProbe):
    fired = False

    def fail(self, what: str) -> None:
        self.fired = True
        raise StoreUnavailable(f"{what} (a fault injected by {self}).")


class _StoreDown(_StoreFault):
    def on_open(self, run_id: str) -> None:
        self.fail("The store is down")

    before_read = on_open

    def before_write(self, run_id: str, records: Sequence[Record]) -> None:
        self.on_open(run_id)

    def __str__(self) -> str:
        return "store_down()"


class _StoreFlaky(_StoreFault):
    def __init__(self, share: float, seed: int) -> None:
        self._share = share
        self._random = random.Random(seed)
        self._write = threading.local()

    def before_write(self, run_id: str, records: Sequence[Record]) -> None:
        draw = self._random.random()
        self._write.loses_reply = draw < self._share
        if draw < self._share / 2:
            self.fail("The write was refused")

    def after_write(self, run_id: str, records: Sequence[Record]) -> None:
        if getattr(self._write, "loses_reply", False):
            self.fail("The reply to a write was lost")

    def __str__(self) -> str:
        return f"store_flaky({self._share})"


def _spare_a_forked_child() -> None:
    probes.installed[:] = [
        probe
        for probe in probes.installed
        if not isinstance(probe, (_ToolFaults, _StoreFault, LateEffects))
    ]


os.register_at_fork(after_in_child=_spare_a_forked_child)


class Faults:
    """Makes guarded calls and the store fail, in every thread and task of this process.

    Use it as a context manager, or through the `snapguard_faults` fixture. Leaving it raises
    `AssertionError` if a fault never fired, and a wrong argument raises `UsageError`.

    `tool` is a guarded function or its name. `when` is "before" the body, "after" its effect, or
    "late": the caller fails first, and the effect lands `delay` seconds afterwards, or else at the
    last moment that `settle_after` allows. No wait for it takes real time. `call` counts the tool's
    executions from now, so a reused result does not count.

    >>> send = snapguard.guard(lambda to: None, name="send")
    >>> with Faults() as faults, snapguard.run("followups") as run:
    ...     faults.timeout(send, when="after")
    ...     try:
    ...         send("ana")
    ...     except snapguard.ToolTimeout:
    ...         run.step(1).status
    'dirty'
    """

    def __init__(self) -> None:
        self._tools = _ToolFaults()
        self._outages: list[_StoreFault] = []

    def __enter__(self) -> Self:
        if self._tools in probes.installed:
            raise UsageError("These faults are already active. Drop the second `with`.")
        self._tools.__enter__()
        if self in inactive:
            inactive.remove(self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        __tracebackhide__ = True
        self._stop()
        if error is None and (complaint := self._complaint()):
            raise AssertionError(complaint)

    def timeout(
        self, tool: Any, when: When = "before", call: int = 1, *, delay: float | None = None
    ) -> None:
        """Give the caller `ToolTimeout` after the snapshot, with no waiting."""

        def time_out(step: Step) -> ToolTimeout:
            step.timed_out = True
            return ToolTimeout(
                f"Step {step.number} ({step.tool}) timed out (an injected fault). "
                "It may or may not take effect: check before trying again."
            )

        self._add("timeout", tool, when, call, delay, time_out)

    def error(
        self,
        tool: Any,
        exc: BaseException | type[BaseException],
        when: When = "before",
        call: int = 1,
        *,
        delay: float | None = None,
    ) -> None:
        """Raise `exc` as if the body had."""
        error = exc() if isinstance(exc, type) and issubclass(exc, BaseException) else exc
        if not isinstance(error, BaseException):
            raise UsageError(f"exc must be an exception or its class, not {type(exc).__name__}.")
        self._add("error", tool, when, call, delay, lambda step: error)

    def crash(
        self, tool: Any, when: When = "before", call: int = 1, *, delay: float | None = None
    ) -> None:
        """Raise `SimulatedCrash`. As in a kill, the run writes nothing more and is free again."""

        def crash(step: Step) -> SimulatedCrash:
            moment = "during" if when == "late" else when
            return SimulatedCrash(f"Crashed {moment} the body of step {step.number} ({step.tool}).")

        self._add("crash", tool, when, call, delay, crash)

    def store_down(self) -> AbstractContextManager[None]:
        """Inside the `with`, opening, reading or writing a run raises `StoreUnavailable`."""
        self._outages.append(outage := _StoreDown())
        return outage

    def store_flaky(self, share: float, seed: int = 0) -> AbstractContextManager[None]:
        """Inside the `with`, that share of writes fails. Half of those land all the same."""
        if type(share) not in (int, float) or not 0 < share <= 1:
            raise UsageError(f"share must be above 0 and at most 1, not {share!r}.")
        self._outages.append(outage := _StoreFlaky(share, seed))
        return outage

    def _add(
        self,
        kind: str,
        tool: Any,
        when: When,
        call: int,
        delay: float | None,
        make: Callable[[Step], BaseException],
    ) -> None:
        if when not in ("before", "after", "late"):
            raise UsageError(f'when must be "before", "after" or "late", not {when!r}.')
        is_seconds = type(delay) in (int, float) and 0 <= (delay or 0) < math.inf
        if delay is not None and not (when == "late" and is_seconds):
            raise UsageError('delay is a number of seconds, and goes only with when="late".')
        if type(call) is not int or call < 1:
            raise UsageError(f"call counts executions from 1, so it cannot be {call!r}.")
        exact = not isinstance(tool, str)
        self._tools.faults.append(_ToolFault(kind, _name_of(tool), exact, when, call, make, delay))
        if self._tools not in probes.installed and self not in inactive:
            inactive.append(self)

    def _stop(self) -> None:
        for probe in (self._tools, *self._outages):
            probe.__exit__()
        self._tools.late.finish()

    def _complaint(self) -> str | None:
        """What to say about the faults that never fired, or may have hit the wrong tool."""
        if self in inactive:
            return "A fault never fired, because its `Faults` is not active. Use `with Faults()`."
        if self._tools.late.complaint:
            return self._tools.late.complaint
        for fault in self._tools.faults:
            if len(fault.matched) > 1:
                return (
                    f"{fault} counted the calls of several tools: "
                    f"{', '.join(sorted(fault.matched))}. Pass the function or its full name."
                )
        faults: list[_ToolFault | _StoreFault] = [*self._tools.faults, *self._outages]
        if not (idle := [str(fault) for fault in faults if not fault.fired]):
            return None
        ran = ", ".join(f"{name} ({n}x)" for name, n in self._tools.seen.items()) or "none"
        return (
            f"A fault never fired, so the test proved nothing about it: {', '.join(idle)}. "
            f"Guarded tools that ran: {ran}."
        )


def _name_of(tool: Any) -> str:
    if isinstance(tool, str):
        return tool
    if (guarded := getattr(tool, MARK, None)) is None:
        what = getattr(tool, "__qualname__", f"A {type(tool).__name__}")
        raise UsageError(f"{what} is not guarded. Pass a function under @guard, or its name.")
    return str(guarded.name)
