"""Which run, scope and step the current thread or task is in."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import Context, ContextVar, Token
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

from snapguard._engine import streams

if TYPE_CHECKING:
    from snapguard._engine.runner import Attempt
    from snapguard._engine.session import Session
    from snapguard._model.errors import SnapguardError
    from snapguard._model.step import Step
    from snapguard._values.secrets import Secrets

_SECRETS_REMEMBERED = 1_000_000  # characters


class Frame(NamedTuple):
    session: Session
    scope: tuple[str, ...] = ()
    attempt: Attempt | None = None  # the step of this run whose body we are in
    outer: Frame | None = None  # the frame of the run around this one

    @property
    def ancestors(self) -> tuple[int, ...]:
        attempt = self.attempt
        return () if attempt is None else (*attempt.call.request.ancestors, attempt.number)


# The frame of the innermost ordinary block, and the generator's block in which that was entered.
_plain: ContextVar[tuple[Frame | None, streams.StreamBlock | None]] = ContextVar(
    "snapguard", default=(None, None)
)

# Told of each reused step and each refusal, which a framework might otherwise swallow.
observer: ContextVar[Callable[[Step | SnapguardError], None] | None] = ContextVar(
    "snapguard observer", default=None
)


def current() -> Frame | None:
    frame, under = _plain.get()
    if streams.open_blocks or streams.origin.get():
        block = streams.current()
        if block is not None and block is not under:
            frame = block.value
    return frame


def nearby() -> Iterator[Frame]:
    """The runs that an entry may join, nearest first: also those of generators between items."""
    for frame in (current(), *(block.value for block in reversed(streams.entered_here()))):
        while frame is not None:
            yield frame
            frame = frame.outer


def enter(frame: Frame, generator: FrameType | None) -> Callable[[], None]:
    """Make a frame current for a user's block, which `generator` may keep open while it yields."""
    if generator is not None:
        block = streams.enter(generator, frame, is_alone=_plain.get()[0] is None)
        return lambda: streams.leave(block)
    return functools.partial(_reset, frame, _plain.set((frame, streams.current())))


def _reset(frame: Frame, token: Token[Any]) -> None:
    try:
        _plain.reset(token)
    except ValueError:
        # Async fixtures, and dropped coroutines, may end in another context than they began in.
        if _plain.get()[0] is frame:
            _plain.set((None, None) if token.old_value is Token.MISSING else token.old_value)


class Inside:
    """Makes a frame current for one call of a function."""

    __slots__ = ("_frame", "_origin", "_token")

    def __init__(self, frame: Frame) -> None:
        self._frame = frame

    def __enter__(self) -> None:
        self._token = _plain.set((self._frame, streams.on_stack()))
        self._origin = streams.origin.set(None) if streams.origin.get() else None

    def __exit__(self, *error: object) -> None:
        _reset(self._frame, self._token)
        if self._origin is not None:
            with suppress(ValueError):
                streams.origin.reset(self._origin)


def carried(bound: Frame) -> Frame:
    """A bound frame, with the scopes and the step that its caller has entered since."""
    here = frame_of(bound.session)
    added = (label for at, label in enumerate(here.scope) if bound.scope[at : at + 1] != (label,))
    return bound._replace(scope=(*bound.scope, *added), attempt=here.attempt or bound.attempt)


def share_secrets(frame: Frame | None, secrets: Secrets) -> None:
    """Tell the steps and runs around a call of its credentials, which their errors may quote."""
    while secrets and frame is not None:
        journal, attempt = frame.session.journal, frame.attempt
        journal.secrets.forget_beyond(_SECRETS_REMEMBERED)
        journal.secrets += secrets
        while attempt is not None:
            attempt.call.secrets += secrets
            attempt = attempt.frame.attempt
        frame = frame.outer


def frame_of(session: Session) -> Frame:
    """The innermost frame of this run, or a new one."""
    here = frame = current()
    while frame is not None and frame.session is not session:
        frame = frame.outer
    if frame is None:
        return Frame(session, outer=here)
    return frame if frame is here else frame._replace(outer=here)


def steps_around(context: Context, session: Session) -> tuple[int, ...]:
    """The steps of a run whose bodies this copy of a context comes from."""
    frame = context.get(_plain, (None, None))[0]
    return frame.ancestors if frame is not None and frame.session is session else ()
