"""The guard's options, checked when a tool is decorated."""

import inspect
import math
from collections.abc import Callable, Iterable
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import asdict

from snapguard._model.errors import UsageError
from snapguard._model.rules.admitting import Repeat
from snapguard._model.step import Step
from snapguard._tools.traits import signature

Names = str | Iterable[str]
Key = Names | Callable[..., Any]
ErrorTypes = type[BaseException] | Iterable[type[BaseException]]
SafeErrors = ErrorTypes | Callable[[Any], bool]
Callback = Callable[[Step], Any]
Match = Literal["exact", "loose"]
Outcome = Literal["auto"] | Callable[[Any], Any]
CALLBACKS = ("reconcile", "verify", "compensation", "undo")


class Options(Struct, frozen=True, kw_only=True):
    """How one tool is guarded. `guard` says what each means."""

    name: str | None = None
    key: tuple[str, ...] | Callable[..., Any] | None = None
    ignore: tuple[str, ...] = ()
    repeat: Repeat = "reuse"
    idempotent: bool = False
    safe_errors: tuple[type[BaseException], ...] | Callable[[Any], bool] = ()
    reconcile: Callback | None = None
    verify: Callback | None = None
    compensation: str | Callback | None = None
    undo: Callback | None = None
    timeout: float | None = None
    budget: float | None = None
    target: str | None = None
    position: str | int | None = None
    writes: tuple[str, ...] = ()
    redact: tuple[str, ...] = ()
    store_result: bool = True
    outcome: Outcome | None = None
    match: Match = "exact"
    settle_after: float | None = None
    idempotent_for: float | None = None
    # Not offered by `guard`: other drivers set them.
    warn_once: bool = False  # a dirty step stops one identical retry, and the next one runs
    errors_finish: bool = False  # only a call that is cut short is dirty
    still_at_work: Callback | None = None  # whether something that a dirty step started runs on
    own_timeout: float | None = None  # one that the body enforces itself

    def argument_names(self) -> list[tuple[str, str]]:
        """Each option that names an argument, with that name."""
        named = [(option, name) for option in _NAME_LISTS for name in getattr(self, option)]
        if isinstance(self.key, tuple):
            named += [("key", path) for path in self.key]
        single = (("target", self.target), ("position", self.position))
        return named + [(option, name) for option, name in single if isinstance(name, str)]


_POLICY_ONLY = ("warn_once", "errors_finish", "still_at_work", "own_timeout")
# The options that `guard` offers.
DEFAULTS = {name: value for name, value in asdict(Options()).items() if name not in _POLICY_ONLY}
_NAME_LISTS = ("ignore", "writes", "redact")


def parse_options(given: dict[str, Any]) -> Options:
    if unknown := [name for name in given if name not in DEFAULTS]:
        raise UsageError(f"guard has no option {unknown[0]!r}. It has {', '.join(DEFAULTS)}.")
    values = {k: v for k, v in given.items() if v is not None or k in _REQUIRED_KINDS}
    for option in (*_NAME_LISTS, "key"):
        if option in values and not (option == "key" and callable(values[option])):
            values[option] = _names(option, values[option])
    if "safe_errors" in values:
        values["safe_errors"] = _safe_errors(values["safe_errors"])
    for option, value in values.items():
        is_right, wanted = _KINDS.get(option, (None, ""))
        if is_right is not None and not is_right(value):
            raise UsageError(f"The guard's option {option} must be {wanted}.")
    if "idempotent_for" in values:
        values["idempotent"] = False  # the limit holds, even beside idempotent=True
    options = Options(**values)
    _check_combinations(options)
    return options


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and bool(value)


def _is_seconds(value: Any) -> bool:
    return type(value) in (int, float) and 0 < value < math.inf


_REQUIRED_KINDS = ("repeat", "idempotent", "store_result", "match")
_KINDS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "name": (_is_text, "text"),
    "repeat": (lambda v: v in ("reuse", "refuse", "run"), '"reuse", "refuse" or "run"'),
    "idempotent": (lambda v: type(v) is bool, "True or False"),
    "store_result": (lambda v: type(v) is bool, "True or False"),
    "reconcile": (callable, "a function of the step"),
    "verify": (callable, "a function of the step"),
    "undo": (callable, "a function of the step"),
    "compensation": (lambda v: isinstance(v, str) or callable(v), "a template or a function"),
    "timeout": (_is_seconds, "a positive number of seconds"),
    "budget": (_is_seconds, "a positive number of seconds"),
    "settle_after": (
        lambda v: _is_seconds(v) or (v == 0 and v is not False),
        "a number of seconds",
    ),
    "idempotent_for": (_is_seconds, "a positive number of seconds"),
    "outcome": (lambda v: callable(v) or v == "auto", '"auto" or a function of the result'),
    "match": (lambda v: v in ("exact", "loose"), '"exact" or "loose"'),
    "target": (_is_text, "the name of an argument"),
    "position": (
        lambda v: _is_text(v) or (type(v) is int and v > 0),
        "the name of an argument or a number from 1",
    ),
}


def _names(option: str, value: Any) -> tuple[str, ...]:
    names = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    if not all(map(_is_text, names)):
        raise UsageError(f"The guard's option {option} must be an argument's name, or several.")
    return names


def _safe_errors(value: Any) -> Any:
    if callable(value) and not isinstance(value, type):
        return value
    kinds = tuple(value) if isinstance(value, Iterable) else (value,)
    if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds):
        raise UsageError("The guard's option safe_errors must be exception types or a predicate.")
    return kinds


def _check_combinations(options: Options) -> None:
    if options.key is not None and options.ignore:
        raise UsageError("ignore shapes the default key, so it does nothing beside key. Drop one.")
    if options.position is not None and options.target is None:
        raise UsageError("The guard's option position needs target.")
    if options.target is not None and options.repeat == "run":
        raise UsageError('A tool with a target cannot have repeat="run": it would pass it twice.')
    for option in ("key", "safe_errors", "outcome"):
        if inspect.iscoroutinefunction(getattr(options, option)):
            raise UsageError(f"The guard's option {option} cannot be async.")
    for option in (*CALLBACKS, "outcome"):
        if callable(callback := getattr(options, option)):
            try:
                signature(callback).bind(None)
            except TypeError:
                what = "result" if option == "outcome" else "step"
                raise UsageError(f"The guard's option {option} must take one {what}.") from None
            except ValueError:
                continue
