"""Owning a run, from entry to exit."""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from msgspec.structs import force_setattr

from snapguard._journal.jobs import Draft, Job
from snapguard._journal.journal import Journal
from snapguard._journal.journal_store import JournalStore
from snapguard._journal.snapshots import Capture, Snapshotter
from snapguard._model import errors
from snapguard._model import records as r
from snapguard._model.memory import Memory
from snapguard._model.owner import Owner
from snapguard._os import processes, threads
from snapguard._os.clock import Deadline
from snapguard._tools import callers
from snapguard._tools.tool import Tool, defined_tools
from snapguard._values.optional_fields import Shapes

if TYPE_CHECKING:
    from snapguard._api.run import Run
    from snapguard._engine.runner import Attempt
    from snapguard._replay.answers import Replayer

log = logging.getLogger("snapguard")
_TRIES_AT_EXIT = 6
open_sessions: set[Session] = set()
os.register_at_fork(after_in_child=open_sessions.clear)


class Session:
    run: Run

    def __init__(
        self, journals: JournalStore | None, journal: Journal, owner: Owner, memory: Memory
    ) -> None:
        self.journals = journals
        self.journal = journal
        self.owner = owner
        self.resumed = journal.state.times_entered > 0
        self.snapshotter = Snapshotter(memory, journal.settings, journal.sealer.digest)
        self.classless = False  # the program names no memory class and takes whatever is stored
        self.replayer: Replayer | None = None
        self.active: dict[int, Attempt] = {}  # steps whose last outcome is not yet durable
        self.waits: dict[Attempt, int] = {}  # calls that wait for a running step
        self.callers = callers.callers(journal)
        self.tools: dict[str, Tool] = {}
        self.shapes: dict[str, list[Shapes]] = {}  # of each tool's arguments in earlier entries
        self.reused: list[int] = []  # unremarkable reuses, written with the next commit
        self.recall_until = 0.0  # the steady time until which a reuse need not ask the store
        self.leaving: r.Left | None = None
        self.closed = False
        self.crashed = False
        self._newest = Capture(0, None, {})
        self.users = 1  # entries, and calls that have not ended
        self._lock = threading.Lock()

    @property
    def is_open(self) -> bool:
        return self.leaving is None and not self.crashed and self.journal.pid == os.getpid()

    def add_user(self, *, from_a_body: bool = False) -> None:
        """Keep the run owned until `drop_user`. A body that outlasts the exit may still finish."""
        run_id = self.journal.run_id
        if self.journal.pid != os.getpid():
            raise errors.NoActiveRun(
                f"This process was forked from the owner of run {run_id!r} and does not inherit "
                "it, so nothing was done. Use threads, or give each process its own run."
            )
        if self.crashed:
            raise errors.SimulatedCrash(f"Run {run_id!r} has crashed.")
        with self._lock:
            if self.closed or (self.leaving is not None and not from_a_body):
                raise errors.NoActiveRun(
                    f"Run {run_id!r} has been left, so nothing was done. Finish threads, tasks "
                    "and streams inside its `with` block, or enter it again."
                )
            self.users += 1

    def drop_user(self) -> None:
        if self._drop_hold():
            threads.in_thread(self._close_late, "snapguard-exit")

    def _drop_hold(self) -> bool:
        """True for the one caller that must now close."""
        with self._lock:
            self.users -= 1
            is_last = not self.users and not self.closed
            self.closed = self.closed or is_last
            return is_last and self.journal.pid == os.getpid()

    def check_owner(self, draft: Draft) -> None:
        current = draft.state.owner
        if current != self.owner:
            now = f"now belongs to {current}" if current else "was given up as lost"
            raise errors.RunBusy(
                f"Run {self.journal.run_id!r} {now}, so this process can start nothing more in "
                "it. Its lease ran out. Leave the run and enter it again."
            )

    def check_name(self, tool: Tool) -> None:
        """Steps are matched by name, so one name must not mean two tools."""
        known = self.tools.get(tool.name)
        if known is tool:
            return
        module = known.module if known else self.journal.state.module_of(tool.name)
        if None not in (module, tool.module) and module != tool.module:
            rivals = [known] if known else defined_tools(tool.name)
            if any(rival.module == module and _file(rival) != _file(tool) for rival in rivals):
                raise errors.UsageError(
                    f"The tools {module}.{tool.name} and {tool.module}.{tool.name} have the same "
                    "name, so their calls would be mistaken for each other. Give one a name=."
                )
        self.tools[tool.name] = tool

    def newest(self, capture: Capture) -> Capture:
        """Commits may come in another order than snapshots, and memory must not go backwards."""
        if capture.order >= self._newest.order:
            self._newest = capture
        return self._newest

    def adopt(self, memory: Memory, digest: bytes | None) -> None:
        """Make a stored snapshot the current memory, in the same object if the class allows."""
        live = self.snapshotter.memory
        if type(live) is type(memory):
            for name in live.__struct_fields__:
                force_setattr(live, name, getattr(memory, name))
            memory = live
        self.snapshotter.point_at(memory)
        self._newest = (
            self.snapshotter.start_from(digest) if self.classless else self.snapshotter.capture()
        )

    def save_job(self) -> Job[None]:
        capture = self.snapshotter.capture()

        def build(draft: Draft) -> None:
            self.check_owner(draft)
            self.add_memory(draft, capture)

        return Job(build)

    def add_memory(self, draft: Draft, capture: Capture) -> None:
        _, digest, blobs = self.newest(capture)
        state = draft.state
        # A program without a class leaves `next_tool` as it found it.
        is_news = digest != state.memory or (state.memory_tool is not None and not self.classless)
        if digest is not None and is_news:
            draft.add(r.Saved(digest), None, blobs)

    def flush_reuses(self) -> None:
        if self.reused:
            steps, self.reused = tuple(self.reused), []
            self.journal.enqueue(Job(lambda draft: draft.add(r.Reused(steps)), ()))

    def repair(self, draft: Draft) -> None:
        """An intent can land although its append failed. Its body never started."""
        if draft.state.owner == self.owner:
            for number in draft.state.running.keys() - self.active.keys():
                if draft.state.step(number).began.ticket is None:
                    draft.add(r.Ended(number, "not_applied", cause="pause"), r.Outcome())

    def leave(self, ending: r.Left, *, save: bool) -> Callable[[], None]:
        """Stop taking calls. Returns the rest of the exit, which blocks."""
        capture = problem = None
        if save and self.is_open:
            try:
                capture = self.snapshotter.capture()
            except errors.SnapguardError as error:
                problem, ending = error, r.Left("failed", str(error)[:200])
        self.leaving = ending

        def finish() -> None:
            if self._drop_hold():
                self._close(capture)
            elif capture is not None and not self.closed:
                self._persist(lambda draft: self._add_last_memory(draft, capture))
            if problem is not None:
                raise problem

        return finish

    def _add_last_memory(self, draft: Draft, capture: Capture | None) -> None:
        if capture is not None and draft.state.owner == self.owner:
            self.add_memory(draft, capture)

    def _close(self, capture: Capture | None) -> None:
        def build(draft: Draft) -> None:
            if self.leaving is not None and draft.state.owner == self.owner:
                self._add_last_memory(draft, capture)
                draft.add(self.leaving)
            elif capture is not None and capture.order > self._newest.order:
                self.check_owner(draft)

        try:
            self.flush_reuses()
            self._persist(build)
        except errors.StoreUnavailable as error:
            if not self.journal.owes:
                raise
            steps = ", ".join(map(str, sorted(self.active)))
            raise errors.StoreUnavailable(
                f"The outcome of step {steps} of run {self.journal.run_id!r} could not be "
                f"recorded, so it will be dirty when the run resumes. {error}"
            ) from error
        finally:
            self.release()

    def _persist(self, build: Callable[[Draft], None]) -> None:
        deadline = Deadline(self.journal.settings.store_timeout)
        for _ in range(_TRIES_AT_EXIT):
            try:
                return self.journal.transact(build)
            except errors.StoreUnavailable:
                if not deadline.pause():
                    raise
        return self.journal.transact(build)

    def _close_late(self) -> None:
        try:
            self._close(None)
        except errors.SnapguardError as error:
            log.error("%s", error)

    def crash(self) -> None:
        """Behave as if the process had been killed."""
        self.journal.refuse_writes = errors.SimulatedCrash(f"Run {self.journal.run_id!r} crashed.")
        with self._lock:
            was_closed, self.closed, self.crashed = self.closed, True, True
        if not was_closed:
            self.callers.clear()
            self.release()

    def release(self) -> None:
        release(self.journal, self.owner)
        open_sessions.discard(self)
        for attempt in list(self.active.values()):
            attempt.wake_waiters()


def release(journal: Journal, owner: Owner) -> None:
    journal.drop_owed()
    journal.owner = journal.repair = None
    processes.retire(owner)
    try:
        with suppress(errors.SnapguardError):
            journal.log.close()
    finally:  # closing is slow enough for Ctrl-C to land in it
        journal.log.release()


def _file(tool: Tool) -> Any:
    """A script that is also imported under its own name defines each tool twice."""
    name = getattr(tool.code, "co_filename", "<")
    return tool if name.startswith("<") else os.path.realpath(name)
