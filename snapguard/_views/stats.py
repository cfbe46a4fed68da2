"""How each tool has behaved, over one run or many."""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import TypeVar

import msgspec
from msgspec import Struct, field

from snapguard._journal.journal import Journal
from snapguard._model.records import Snapshot
from snapguard._model.state import RunState
from snapguard._model.step_state import StepState
from snapguard._values.redact import redact_text

N = TypeVar("N", int, float)
# A tool overruns regularly once it has done so this often, and in this share of its calls.
REGULAR_OVERRUNS, REGULAR_SHARE = 2, 0.1
_decode_snapshot = msgspec.msgpack.Decoder(Snapshot).decode


class Sizes(Struct, frozen=True):
    """Bytes of memory before a call, as the memory limit counts them."""

    p50: int | None
    p95: int | None
    max: int | None


class ToolStats(Struct, frozen=True, kw_only=True):
    """Times are seconds, by nearest rank over the calls whose end was seen."""

    tool: str
    calls: int
    p50: float | None
    p95: float | None
    max: float | None
    budget: float | None  # that of the last call to have one
    overruns: int
    timeouts: int
    dirty: int
    settled: int  # once dirty
    reused: int
    snapshot_size: Sizes
    overruns_regularly: bool


class Stats(Struct, frozen=True, kw_only=True):
    runs: int
    calls: int
    tools: list[ToolStats]  # the most called first
    snapshot_size: Sizes
    unreadable: dict[str, str] = field(default_factory=dict)  # runs left out, and why


class _ToolTally(Struct):
    """What has been counted of one tool's calls so far."""

    durations: list[float] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    budget: float | None = None
    counts: Counter[str] = field(default_factory=Counter)  # by their names in `ToolStats`

    def add(self, step: StepState, size: int) -> None:
        budget = step.began.budget
        self.sizes.append(size)
        if step.duration is not None:
            self.durations.append(step.duration)
        if budget is not None:
            self.budget = budget
        self.counts["overruns"] += budget is not None and (step.duration or 0) > budget
        self.counts["timeouts"] += step.timed_out
        self.counts["dirty"] += step.status == "dirty"
        self.counts["settled"] += step.settled_by is not None or step.merged_into is not None
        self.counts["reused"] += step.reused

    def summary(self, tool: str) -> ToolStats:
        calls = len(self.sizes)
        regular = max(REGULAR_OVERRUNS, calls * REGULAR_SHARE)
        p50, p95, longest = _p50_p95_max(self.durations)
        return ToolStats(
            tool=tool,
            calls=calls,
            p50=p50,
            p95=p95,
            max=longest,
            budget=self.budget,
            snapshot_size=Sizes(*_p50_p95_max(self.sizes)),
            overruns_regularly=self.counts["overruns"] >= regular,
            **self.counts,
        )


class StatsCollector:
    """Adds up the calls of runs, one run at a time so that they need not all be open."""

    def __init__(self) -> None:
        self._runs = 0
        self._tools: defaultdict[str, _ToolTally] = defaultdict(_ToolTally)

    def add(self, journal: Journal) -> None:
        """A run that cannot be read raises, and adds nothing."""

        def look(state: RunState) -> None:
            size_of = _snapshot_sizer(journal)
            for step, size in [(s, size_of(s.began.memory)) for s in state.steps()]:
                self._tools[step.began.tool].add(step, size)

        journal.read(look)
        self._runs += 1

    def stats(self, unreadable: dict[str, str]) -> Stats:
        tools = [tally.summary(redact_text(name)) for name, tally in self._tools.items()]
        sizes = [size for tally in self._tools.values() for size in tally.sizes]
        return Stats(
            runs=self._runs,
            calls=len(sizes),
            tools=sorted(tools, key=lambda tool: (-tool.calls, tool.tool)),
            snapshot_size=Sizes(*_p50_p95_max(sizes)),
            unreadable=unreadable,
        )


def _snapshot_sizer(journal: Journal) -> Callable[[bytes | None], int]:
    """Reads each snapshot, and each large field that snapshots share, once."""

    @functools.cache
    def shared(digest: bytes) -> int:
        return len(journal.blob(digest))

    @functools.cache
    def size_of(digest: bytes | None) -> int:
        fields = _decode_snapshot(journal.blob(digest)).fields.values() if digest else ()
        return sum(len(part) if isinstance(part, bytes) else shared(part[0]) for part in fields)

    return size_of


def _p50_p95_max(values: Iterable[N]) -> tuple[N | None, N | None, N | None]:
    ordered = sorted(values)
    if not ordered:
        return None, None, None
    p50, p95 = (ordered[math.ceil(len(ordered) * percent / 100) - 1] for percent in (50, 95))
    return p50, p95, ordered[-1]
