"""Taking ownership of a run."""

import copy
import threading
from typing import Literal

from msgspec import Struct, field

from snapguard._engine import windows
from snapguard._engine.session import Session, open_sessions, release
from snapguard._engine.undo import empty_memory
from snapguard._journal import snapshots
from snapguard._journal.jobs import Draft
from snapguard._journal.journal import Journal
from snapguard._journal.journal_store import JournalStore
from snapguard._model import errors
from snapguard._model import records as r
from snapguard._model.memory import Memory
from snapguard._model.owner import Owner
from snapguard._os import processes, signals
from snapguard._os.clock import Deadline
from snapguard._tools import fence

Resume = Literal["allow", "must", "never"]


class Terms(Struct, frozen=True, kw_only=True):
    """How a run is to be entered."""

    run_id: str
    memory: Memory | type[Memory] = Memory
    resume: Resume = "allow"
    pinned: r.Pinned = field(default_factory=lambda: r.Pinned({}))
    max_attempts: int | None = None  # None keeps the run's own
    wait: float = 0
    # For the command line and the integrations, which do not know the program's memory class.
    classless: bool = False
    clean_ending: r.RunEnding = "completed"

    @property
    def memory_class(self) -> type[Memory]:
        return self.memory if isinstance(self.memory, type) else type(self.memory)

    def starting_memory(self) -> Memory:
        """A copy, so that one starting value can serve many runs."""
        if not isinstance(self.memory, type):
            return copy.deepcopy(self.memory)
        if (memory := empty_memory(self.memory)) is None:
            raise errors.UsageError(
                f"{self.memory.__name__} has fields without defaults. Pass an instance as memory=."
            )
        return memory


def open_session(
    journals: JournalStore, terms: Terms, given_up: threading.Event | None = None
) -> Session:
    journal = _find_or_create(journals, terms)
    owner = processes.new_owner()
    try:
        _acquire(journal, owner, terms.wait, given_up)
        journal.owner = owner
        journal.read(lambda state: journal.verify_latest())
        session = _enter(journals, journal, owner, terms)
        if journal.state.dirty_count:
            windows.open_after_loss(journal)
    except BaseException:
        release(journal, owner)
        raise
    journal.repair = session.repair
    open_sessions.add(session)
    journals.warn_if_disk_is_low()
    return session


def _find_or_create(journals: JournalStore, terms: Terms) -> Journal:
    run_id = terms.run_id
    journal = journals.find(run_id)
    is_new = False
    if journal is None and terms.resume != "must":
        # Bad starting memory must not leave an empty run behind.
        start = terms.starting_memory() if isinstance(terms.memory, type) else terms.memory
        snapshots.Snapshotter(start, journals.settings, bytes, quiet=True).capture()
        is_new = journals.create(run_id)
    if terms.resume == "never" and not is_new:
        raise errors.RunExists(
            f'Run {run_id!r} already exists in {journals.location}, and resume="never". '
            "Choose another id, or allow it to resume."
        )
    return journal or journals.journal(run_id)


def _acquire(journal: Journal, owner: Owner, wait: float, given_up: threading.Event | None) -> None:
    if journal.refuse_writes is not None:
        raise journal.refuse_writes
    deadline = Deadline(wait)
    while not journal.log.lease.acquire(owner):
        if (given_up is not None and given_up.is_set()) or not signals.exposed(deadline.pause):
            if (holder := journal.log.lease.holder()) is None and journal.log.lease.acquire(owner):
                return
            raise errors.RunBusy(
                f"Run {journal.run_id!r} is owned by {holder or 'another process'}. Wait for it "
                "with wait=SECONDS, stop that process, or share the run through run.bind()."
            )


def load_memory(journal: Journal, terms: Terms) -> Memory:
    state = journal.state
    stored = snapshots.read(journal, state.memory, state.memory_tool)
    if terms.classless:
        return snapshots.as_any(stored)
    if state.memory is not None:
        return snapshots.as_class(stored, terms.memory_class)
    empty = empty_memory(terms.memory_class) if state.emptied else None
    return empty or terms.starting_memory()


def _enter(journals: JournalStore, journal: Journal, owner: Owner, terms: Terms) -> Session:
    def build(draft: Draft) -> Session | errors.PinMismatch:
        state = draft.state
        if refusal := fence.mismatch(journal, state.pinned, terms.pinned):
            proposal = fence.merged(state.pinned, terms.pinned, proposed=True)
            if proposal != state.proposed:
                draft.add(proposal)
            return refusal
        session = Session(journals, journal, owner, load_memory(journal, terms))
        session.classless = terms.classless
        snapshotter = session.snapshotter
        capture = snapshotter.start_from(state.memory) if terms.classless else snapshotter.capture()
        if state.owner is not None:
            draft.add(journal.loss())
        draft.add(r.Entered(owner))
        if (pinned := fence.merged(state.pinned, terms.pinned)) != state.pinned:
            draft.add(pinned)
        if terms.max_attempts and terms.max_attempts != state.ledger.max_attempts:
            draft.add(r.AttemptsLimited(terms.max_attempts))
        session.newest(capture)
        if state.memory is None:
            session.add_memory(draft, capture)
        return session

    entered = journal.transact(build)
    if isinstance(entered, errors.PinMismatch):
        raise entered
    return entered
