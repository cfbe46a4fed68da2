"""What the journal says about one step."""

from __future__ import annotations

from msgspec import Struct

from snapguard._model.records import Began
from snapguard._model.step import Status


class StepState(Struct, eq=False, gc=False):
    """Fields that end in `_record` are journal positions, or 0 for none."""

    began: Began
    started_at: float
    intent_record: int
    attempt: int = 1
    status: Status = "running"
    finished_at: float | None = None
    duration: float | None = None
    error: str | None = None
    result_record: int = 0
    error_record: int = 0
    hint_record: int = 0
    hint_is_final: bool = False
    settled_by: str | None = None
    merged_into: int | None = None  # the attempt with the same key that stands for the effect
    reused: int = 0
    failed: bool = False
    timed_out: bool = False
    lingering: bool = False  # its caller gave up and its body is known to be running
    maybe_alive: bool = False  # its owner was replaced without proof that it had stopped
    unverified: bool = False
    stopped_a_call: bool = False

    @property
    def number(self) -> int:
        return self.began.number

    @property
    def in_flight(self) -> bool:
        return self.status == "running" or self.lingering

    @property
    def may_still_apply(self) -> bool:
        return self.in_flight or self.maybe_alive
