"""`snapguard.run`: entering a run, or joining the one that is open."""

import math
import os
import threading
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from snapguard._journal import background
from snapguard._journal.jobs import Draft
from snapguard._journal.vault import Vault, check_run_id
from snapguard._model import errors
from snapguard._model import records as r
from snapguard._model.memory import Memory
from snapguard._runtime import context, fence, frameworks, replays
from snapguard._runtime.call import whole_number
from snapguard._runtime.drivers import ASYNCIO
from snapguard._runtime.opening import Resume, Terms, open_session
from snapguard._runtime.outcomes import keep_error
from snapguard._runtime.run import Run
from snapguard._runtime.session import Session


class Connection:
    """A vault whose workings are out of users' reach."""

    def __init__(self, vault: Vault) -> None:
        self._vault = vault


StoreLike = str | os.PathLike[str] | Connection | Vault | None
_RELEASE_SECONDS = 2
# Runs that belong to the whole process, by id: the one that SNAPGUARD_RUN names.
process_wide: dict[str, Session] = {}
os.register_at_fork(after_in_child=process_wide.clear)


def vault_of(store: StoreLike) -> Vault:
    if isinstance(store, Connection):
        return store._vault
    return store if isinstance(store, Vault) else Vault(store)


def ending_for(
    error: BaseException | None, clean: r.Ending = "completed", secrets: Collection[str] = ()
) -> r.Left:
    if error is None or (isinstance(error, SystemExit) and not error.code):
        return r.Left(clean)
    if frameworks.is_signal(error):
        return r.Left("paused")
    cut_short = isinstance(error, KeyboardInterrupt) or type(error).__name__ == "CancelledError"
    return r.Left("interrupted" if cut_short else "failed", keep_error(error, secrets)[0])


class Entry:
    """A sync and async context manager around a session, which `begin` opens or joins."""

    clean_ending: r.Ending = "completed"

    def __init__(self) -> None:
        self._open: list[tuple[Session, bool, context.Inside]] = []

    def begin(self, here: context.Frame | None, given_up: threading.Event) -> tuple[Session, bool]:
        """The session, and whether this entry opened it. It may block."""
        raise NotImplementedError

    def __enter__(self) -> Run:
        return self._step_in(*self.begin(context.current.get(), threading.Event()))

    async def __aenter__(self) -> Run:
        here, given_up = context.current.get(), threading.Event()
        opening = background.in_thread(lambda: self.begin(here, given_up), "snapguard-entry")
        try:
            await ASYNCIO.wait(opening)
        except BaseException as error:
            given_up.set()
            await _allow_for_release(background.submit(lambda: self._abandon(opening)), error)
            raise
        return self._step_in(*opening.result())

    def _abandon(self, opening: "Future[tuple[Session, bool]]") -> None:
        if opening.exception() is None:
            self._exit(*opening.result(), r.Left("interrupted"))()

    def _step_in(self, session: Session, opened: bool) -> Run:
        inside = context.Inside(context.frame_of(session))
        inside.__enter__()
        self._open.append((session, opened, inside))
        return session.run

    def _step_out(self, error: BaseException | None) -> Callable[[], None]:
        session, opened, inside = self._open.pop()
        inside.__exit__()
        if isinstance(error, errors.SimulatedCrash):
            session.crash()
        finish = self._exit(
            session, opened, ending_for(error, self.clean_ending, session.journal.secrets)
        )
        if error is None or isinstance(error, SystemExit):
            return finish

        def keep_the_first_error() -> None:
            try:
                finish()
            except errors.SnapguardError as later:
                if session.active and not isinstance(error, errors.StoreUnavailable):
                    error.add_note(str(later))

        return keep_the_first_error

    def _exit(self, session: Session, opened: bool, ending: r.Left) -> Callable[[], None]:
        if not opened:
            return session.let_go
        return session.leave(ending, save=ending.error is None and ending.ending != "interrupted")

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._step_out(error)()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        leaving = background.submit(self._step_out(error))
        if isinstance(error, GeneratorExit):
            return
        try:
            await _wait_for(leaving)
        except BaseException as interruption:
            await _allow_for_release(leaving, interruption)
            raise
        leaving.result()


async def _wait_for(work: "Future[None]", timeout: float | None = None) -> None:
    """Were the wait to cancel the work, the run would stay owned."""
    import asyncio

    ended: Future[None] = background.promise()
    work.add_done_callback(lambda _: ended.set_result(None))
    await asyncio.wait([asyncio.wrap_future(ended)], timeout=timeout)


async def _allow_for_release(leaving: "Future[None]", interruption: BaseException) -> None:
    """A cancellation waits a moment, so that a retry finds the run free."""
    if not isinstance(interruption, GeneratorExit):
        await _wait_for(leaving, _RELEASE_SECONDS)


class RunEntry(Entry):
    def __init__(self, terms: Terms, store: StoreLike) -> None:
        super().__init__()
        self.clean_ending = terms.clean_ending
        self._terms = terms
        self._store = store

    def begin(self, here: context.Frame | None, given_up: threading.Event) -> tuple[Session, bool]:
        terms = self._terms
        if (replay := replays.to_join(terms, here)) is not None:
            replay.hold()
            return replay, False
        candidates = [*process_wide.values()]
        while here is not None:
            candidates.append(here.session)
            here = here.outer
        for session in reversed(candidates):
            if self._is_this_run(session):
                with suppress(errors.NoActiveRun):
                    return self._join(session), False
        return open_session(vault_of(self._store), terms, given_up), True

    def _is_this_run(self, session: Session) -> bool:
        if session.journal.run_id != self._terms.run_id or not session.is_open:
            return False
        if self._store is None:
            return True
        one, other = vault_of(self._store).location, session.journal.store or ""
        return one == other or os.path.realpath(one) == os.path.realpath(other)

    def _join(self, session: Session) -> Session:
        journal, terms = session.journal, self._terms
        if terms.pinned != r.Pinned({}):

            def build(draft: Draft) -> None:
                current = draft.state.pinned
                if refusal := fence.mismatch(journal, current, terms.pinned):
                    raise refusal
                if (pinned := fence.merged(current, terms.pinned)) != current:
                    draft.add(pinned)

            journal.transact(build)
        replays.take_class(session, terms)
        session.hold()
        return session


def run(
    run_id: str,
    *,
    store: StoreLike = None,
    memory: Memory | type[Memory] | None = None,
    resume: Resume = "allow",
    pins: Mapping[str, Any] | None = None,
    allow_paths: fence.Paths | None = None,
    max_attempts: int = 3,
    wait: float = 0,
) -> Entry:
    """Start a run or resume it, with `with` or `async with`.

    Args:
        run_id: Any text of 1 to 200 characters.
        store: A folder, a `postgresql://` URL, or the result of `connect`.
        memory: The starting value of a new run. It also names the class for a resumed one.
        resume: "must" refuses a new run, and "never" an existing one.
        pins: Values, such as the model, that must not change when the run resumes.
        allow_paths: The folders that arguments named in a guard's `writes` must stay inside.
        max_attempts: Failures at one position after which a target is blocked.
        wait: Seconds to wait for another owner to leave before raising `RunBusy`.
    """
    if resume not in ("allow", "must", "never"):
        raise errors.UsageError('resume must be "allow", "must" or "never".')
    cls = memory if isinstance(memory, type) else type(memory)
    if memory is not None and not issubclass(cls, Memory):
        raise errors.UsageError(f"memory must be a snapguard.Memory, not {cls.__name__}.")
    if type(wait) not in (int, float) or math.isnan(wait) or wait < 0:
        raise errors.UsageError("wait must be a number of seconds, 0 or more.")
    terms = Terms(
        run_id=check_run_id(run_id),
        memory=Memory if memory is None else memory,
        resume=resume,
        pinned=fence.wanted(pins, allow_paths),
        max_attempts=whole_number(max_attempts, "max_attempts", 1),
        wait=wait,
    )
    return RunEntry(terms, store)
