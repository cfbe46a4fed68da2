"""Which run, scope and step the current thread or task is in."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar, Token
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from snapguard._model.errors import SnapguardError
    from snapguard._model.step import Step
    from snapguard._runtime.attempt import Attempt
    from snapguard._runtime.session import Session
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


current: ContextVar[Frame | None] = ContextVar("snapguard", default=None)

# Told of each reused step and each refusal, which a framework might otherwise swallow.
observer: ContextVar[Callable[[Step | SnapguardError], None] | None] = ContextVar(
    "snapguard observer", default=None
)


class Inside:
    """Makes a frame current for a block."""

    __slots__ = ("_frame", "_token")

    def __init__(self, frame: Frame | None) -> None:
        self._frame = frame

    def __enter__(self) -> None:
        self._token: Token[Frame | None] = current.set(self._frame)

    def __exit__(self, *error: object) -> None:
        try:
            current.reset(self._token)
        except ValueError:
            # Async fixtures and generators may end in another context than they began in.
            if current.get() is self._frame:
                earlier = self._token.old_value
                current.set(None if earlier is Token.MISSING else earlier)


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
    here = frame = current.get()
    while frame is not None and frame.session is not session:
        frame = frame.outer
    if frame is None:
        return Frame(session, outer=here)
    return frame if frame is here else frame._replace(outer=here)
