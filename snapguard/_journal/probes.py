"""The points at which the test kit injects faults. With no probe installed they cost nothing."""

import functools
import importlib
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

from snapguard._model.records import Record
from snapguard._model.step import Step

# Before asking about a dirty step, after the answer that decides, and before a step's body.
Occasion = Literal["asking", "answered", "starting"]


class Probe:
    """What a method raises is treated as if the store or the body had raised it."""

    def place(
        self, address: str | None, keys: Sequence[str] | None
    ) -> tuple[str | None, Sequence[str] | None]:
        """The store and keys to use instead of those that the program names."""
        return address, keys

    def on_open(self, run_id: str) -> None:
        """A run is about to be created, entered or inspected."""

    def before_read(self, run_id: str) -> None:
        """The journal is about to be brought up to date."""

    def before_write(self, run_id: str, records: Sequence[Record]) -> None:
        """Records are about to be committed together."""

    def after_write(self, run_id: str, records: Sequence[Record]) -> None:
        """They are durable, and the writer does not know yet."""

    def around_index(self, when: Literal["before", "after"], run_id: str) -> None:
        """The run's index is about to be written, or has been."""

    def before_body(self, step: Step, later: Callable[[], Any]) -> None:
        """The snapshot is durable and the body is about to start.

        If the probe stops it, `later` runs it unrecorded, and may return something to await.
        """

    def after_item(self, step: Step) -> None:
        """A generator has yielded, and its reader has yet to get the item."""

    def after_body(self, step: Step, result: object) -> None:
        """The body has ended and nothing about that is recorded. `NO_RESULT` if it raised."""

    def time_skipped(self) -> float:
        """The seconds by which the store's clock has been put forward."""
        return 0.0

    def skip_wait(self, step: Step, seconds: float) -> bool:
        """True if it has put the clock forward instead of this wait in a step's window."""
        return False

    def due(self, step: Step, occasion: Occasion) -> Iterable[Callable[[], Any]]:
        """The `later` functions to run now."""
        return ()


installed: list[Probe] = []


def time_skipped() -> float:
    return sum(probe.time_skipped() for probe in installed)


@functools.cache
def join_sweep() -> None:
    """A program under `snapguard sweep` is unchanged, so its probe comes from the environment."""
    if os.environ.get("SNAPGUARD_SWEEP_PLAN"):
        importlib.import_module("snapguard.testing._killpoints").install()
