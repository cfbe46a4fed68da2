"""Effects that land after their caller has given up, on a clock that skips the waits for them."""

import inspect
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from snapguard._engine.drivers import BLOCKING, drive
from snapguard._journal import probes
from snapguard._journal.stored import StoredStep
from snapguard._model.errors import SnapguardError
from snapguard._model.step import Step
from snapguard._os.clock import steady


class _Held(NamedTuple):
    """A body that has yet to run."""

    step: Step
    later: Callable[[], Any]
    delay: float | None  # None for just after the guard has made up its mind
    since: tuple[float, float]
    fault: str


class LateEffects(probes.Probe):
    """Holds bodies back, and runs each at the worst moment that its delay allows.

    That is when its time has come, or else as soon as the guard has stopped waiting for it.
    """

    def __init__(self) -> None:
        self.complaint: str | None = None
        self._held: list[_Held] = []
        self._keys: set[str] = set()  # of the steps whose windows take no real time
        self._skipped = 0.0

    def hold(self, step: Step, later: Callable[[], Any], delay: float | None, fault: str) -> None:
        if delay is None and isinstance(step, StoredStep):
            delay = step.state.settle_after
        self._held.append(_Held(step, later, delay, self._clocks(), fault))
        self._keys.add(step.idempotency_key)
        if self not in probes.installed:
            probes.installed.append(self)

    def _clocks(self) -> tuple[float, float]:
        """A test may have frozen or moved the first, which a folder store goes by."""
        return time.time() + self._skipped, steady() + self._skipped

    def time_skipped(self) -> float:
        return self._skipped

    def skip_wait(self, step: Step, seconds: float) -> bool:
        if step.idempotency_key not in self._keys:
            return False
        self._skipped += seconds
        return True

    def due(self, step: Step, occasion: probes.Occasion) -> Iterator[Callable[[], Any]]:
        for held in list(self._held):
            age = max(now - then for now, then in zip(self._clocks(), held.since, strict=True))
            has_come = held.delay is not None and held.delay <= age
            is_given_up = occasion != "asking" and held.step.idempotency_key == step.idempotency_key
            if has_come or is_given_up:
                self._held.remove(held)
                yield partial(self._land, held)

    def finish(self) -> None:
        """Whatever is still on its way lands now."""
        if self in probes.installed:
            probes.installed.remove(self)
        while self._held:
            drive(BLOCKING.call(partial(self._land, self._held.pop(0))))

    def _land(self, held: _Held) -> Any:
        async def the_rest(work: Awaitable[Any]) -> None:
            with self._noting(held):
                await work

        with self._noting(held):
            return the_rest(work) if inspect.isawaitable(work := held.later()) else None
        return None

    @contextmanager
    def _noting(self, held: _Held) -> Iterator[None]:
        try:
            yield
        except SnapguardError:
            pass  # its step has ended, so it gets no further than a dead process's request would
        except Exception as error:
            self.complaint = (
                f"The late body of {held.fault} raised {error!r}, so it proved nothing."
            )
