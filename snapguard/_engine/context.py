"""Which run, scope and step the current thread or task is in."""

import functools
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import Context, ContextVar, Token
from types import FrameType
from typing import Any, Self

from msgspec import Struct
from msgspec.structs import replace

from snapguard._engine import readers, streams
from snapguard._engine.runner import Runner
from snapguard._engine.session import Session
from snapguard._model.errors import SnapguardError
from snapguard._model.step import Step
from snapguard._values.secrets import Secrets

_SECRETS_REMEMBERED = 1_000_000  # characters


class Place(Struct, frozen=True, eq=False):
    """Where a call is made."""

    session: Session
    scope: tuple[str, ...] = ()
    runners: tuple[Runner, ...] = ()  # of this run's steps whose bodies it is in, outermost first
    outer: "Place | None" = None  # in the run around this one
    beside: "tuple[Place, ...]" = ()  # in the generators that the code which led here was reading

    def outwards(self) -> Iterator["Place"]:
        place: Place | None = self
        while place is not None:
            yield place
            place = place.outer


# The place of the innermost ordinary block, and the generator's block in which that was entered.
_plain: ContextVar[tuple[Place | None, streams.StreamBlock | None]] = ContextVar(
    "snapguard", default=(None, None)
)
has_streams = streams.open_blocks.__len__

# Told of each reused step and each refusal, which a framework might otherwise swallow.
observer: ContextVar[Callable[[Step | SnapguardError], None] | None] = ContextVar(
    "snapguard observer", default=None
)


def tell_observer(event: Step | SnapguardError | None) -> None:
    if event is not None and (observe := observer.get()):
        observe(event)


def current() -> Place | None:
    place, under = _plain.get()
    if streams.open_blocks or streams.origin.get():
        block = streams.current()
        if block is not None and block is not under:
            place = block.value
    return place


def here() -> Place:
    """The current place, for code that has entered a run itself."""
    place = current()
    assert place is not None
    return place


def around() -> Iterator[Place]:
    """The current place, and then those in the runs around it."""
    return place.outwards() if (place := current()) else iter(())


def of_waiting_streams() -> list[Place]:
    """The places of the generators that this context began and that are between items."""
    return [block.value for block in streams.entered_here() if block.frame.f_back is None]


def with_beside(place: Place) -> Place:
    """The place, knowing of the generators that this code reads."""
    if not (readers.notes.get() or streams.origin.get()):
        return place
    read = (block.value for block in readers.being_read(place.session))
    return replace(place, beside=tuple(dict.fromkeys((*place.beside, *read))))


def leaked_in_1_0(place: Place) -> list[Place]:
    """The places that 1.0 would have stacked up for this code, if not only its own."""
    own, blocks = streams.current(), readers.leaked()
    found = [*place.beside, *(block.value for block in blocks)]
    plain, under = _plain.get()
    if plain and own is not None and own is not under and not any(one is own for one in blocks):
        return [plain, *found]  # its own block was lost between items
    is_own = own is not None and all(map(own.is_inside, blocks))
    return [] if is_own and not place.beside else found


def place_in(session: Session) -> Place:
    """The innermost place in this run, or a new one."""
    innermost = current()
    found = next((place for place in around() if place.session is session), Place(session))
    return found if found is innermost else replace(found, outer=innermost)


def labels_beyond(base: tuple[str, ...], scope: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(label for at, label in enumerate(scope) if base[at : at + 1] != (label,))


def carried(bound: Place) -> Place:
    """A bound place, with the scopes and the step that its caller has entered since."""
    now = with_beside(place_in(bound.session))
    scope = bound.scope + labels_beyond(bound.scope, now.scope)
    beside = tuple(dict.fromkeys((*bound.beside, *now.beside)))
    return replace(bound, scope=scope, runners=now.runners or bound.runners, beside=beside)


def runners_in(copied: Context) -> tuple[Runner, ...]:
    """The steps whose bodies this copy of a context comes from."""
    place = copied.get(_plain, (None, None))[0]
    return place.runners if place else ()


def share_secrets(place: Place, secrets: Secrets) -> None:
    """Tell the steps and runs around a call of its credentials, which their errors may quote."""
    for one in place.outwards():
        one.session.journal.secrets.forget_beyond(_SECRETS_REMEMBERED)
        one.session.journal.secrets += secrets
        for runner in one.runners:
            runner.call.secrets += secrets


def enter(place: Place, generator: FrameType | None) -> Callable[[], None]:
    """Make a place current for a user's block, which `generator` may keep open while it yields."""
    if generator is not None:
        reader, under = current(), streams.current()
        plain = _plain.get()[0]
        shares_run = plain is not None and plain.session is place.session
        block = streams.enter(generator, place, is_alone=plain is None, shares_run=shares_run)
        readers.note(block, under, reader and reader.session)
        return functools.partial(_leave_stream, block)
    return functools.partial(_reset, place, _plain.set((place, streams.current())))


def _leave_stream(block: streams.StreamBlock) -> None:
    streams.leave(block)
    readers.forget(block)


def _reset(place: Place, token: Token[Any]) -> None:
    try:
        _plain.reset(token)
    except ValueError:
        # Async fixtures, and dropped coroutines, may end in another context than they began in.
        if _plain.get()[0] is place:
            _plain.set((None, None) if token.old_value is Token.MISSING else token.old_value)


class Inside:
    """Makes a place current for one call of a function."""

    def __init__(self, place: Place) -> None:
        self.place = place

    def __enter__(self) -> Self:
        self._token = _plain.set((self.place, streams.on_stack() if has_streams() else None))
        self._origin = streams.origin.set(None) if streams.origin.get() else None
        self._notes = readers.notes.set(()) if readers.notes.get() else None  # the place has them
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        _reset(self.place, self._token)
        if self._origin is not None:
            with suppress(ValueError):
                streams.origin.reset(self._origin)
        if self._notes is not None:
            with suppress(ValueError):
                readers.notes.reset(self._notes)


class Resumable:
    """Makes a guarded generator's place current while it runs, and its reader's between items."""

    def __init__(self, place: Place) -> None:
        self._own: tuple[Any, Any, Any] = place, None, ()

    def __enter__(self) -> None:
        place, origin, notes = self._own
        self._tokens: tuple[Token[Any], ...] = (
            _plain.set((place, None)),
            streams.origin.set(origin),
            readers.notes.set(notes),
        )

    def __exit__(self, *error: object) -> None:
        self._own = _plain.get()[0], streams.origin.get(), readers.notes.get()
        for token in self._tokens:
            with suppress(ValueError):  # a dropped coroutine ends in anyone's context
                token.var.reset(token)
