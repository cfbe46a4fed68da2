"""A tool: its options, and how a call's arguments get their names."""

import functools
import gc
import inspect
import itertools
import os
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec import Struct

from snapguard._model.errors import UsageError
from snapguard._tools import frameworks, traits
from snapguard._tools.options import Options
from snapguard._tools.traits import signature
from snapguard._values.show import storable
from snapguard._values.tree import pack

_P = inspect.Parameter
_defined: dict[str, dict[int, "weakref.ref[Tool]"]] = {}
_serial = itertools.count()


class Bound(Struct, frozen=True):
    """One call's arguments by name, defaults filled in and `**kwargs` spread out."""

    values: dict[str, Any]
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] | None = None
    resumes: str | None = None  # the token with which an earlier attempt was suspended
    secrets: tuple[str, ...] = ()  # credentials among the values that no name or type marks


class Home(NamedTuple):
    """Where a tool is defined."""

    module: str
    function: str
    path: bytes


class Tool:
    """A guarded function with its options. With no function, its arguments arrive as a dict."""

    def __init__(self, options: Options, function: Callable[..., Any] | None = None) -> None:
        name = options.name or getattr(function, "__qualname__", None)
        if name is None:
            raise UsageError("This callable has no name of its own. Give the guard name=.")
        self.name: str = storable(name)
        self.options = options
        self.function = function
        self.wraps_async = wraps_async(function)
        self.is_stream = is_generator(function)
        self.module: str | None = None
        self.receiver: str | None = None  # `self` or `cls`
        self.defaults: dict[str, Any] = {}
        self.parameters: dict[str, _P] = {}
        self.spread: str | None = None  # the name of `**kwargs`
        self.last_closure: dict[str, Callable[[], Any]] = {}  # kept by `callers`
        is_keyed = options.key is not None or options.target is not None
        self.traits = traits.of_code(function, is_named=bool(options.name), is_keyed=is_keyed)
        self.is_declared = bool(options.name) and is_keyed  # the user has said all that counts
        self.instance = traits.receiver_of(function)
        is_bare = inspect.isfunction(function) and function.__closure__ is None
        self.may_capture = not is_bare or self.name.endswith("<lambda>")
        self.home: Home | None = None
        self.home_trait: traits.Traits = {}
        if function is not None:
            self._inspect(function)
            namesakes = _defined.setdefault(self.name, {})
            serial = next(_serial)
            # `dict.pop` runs no Python code, in which a signal handler's exception would be lost.
            namesakes[serial] = weakref.ref(self, functools.partial(namesakes.pop, serial))

    @property
    def body(self) -> Callable[..., Any]:
        assert self.function is not None
        return self.function

    def __reduce__(self) -> tuple[Any, ...]:
        return Tool, (self.options, self.function)

    def _inspect(self, function: Callable[..., Any]) -> None:
        try:
            self._signature = signature(function)
        except ValueError:
            raise UsageError(f"{self.name} has no signature. Wrap it in a function.") from None
        module = getattr(getattr(function, "func", function), "__module__", None)
        self.module = "__main__" if module == "__mp_main__" else module
        code = getattr(inspect.unwrap(getattr(function, "func", function)), "__code__", None)
        if code is not None and self.module is not None:
            file = os.fsencode(os.path.abspath(code.co_filename))
            self.home = Home(storable(self.module), storable(code.co_qualname), file)
            self.home_trait = {"home ": pack(self.home)}
        self.parameters = dict(self._signature.parameters)
        plain = all(p.kind <= _P.POSITIONAL_OR_KEYWORD for p in self.parameters.values())
        self._by_position = tuple(self.parameters) if plain else None
        first = next(iter(self.parameters), None)
        around = getattr(function, "__qualname__", "").rpartition(".")[0]
        in_a_class = around and not around.endswith("<locals>")
        self.receiver = first if first == "self" or (first == "cls" and in_a_class) else None
        for name, parameter in self.parameters.items():
            if parameter.kind is _P.VAR_KEYWORD:
                self.spread = name
            elif parameter.kind is _P.VAR_POSITIONAL:
                self.defaults[name] = ()
            elif parameter.default is not _P.empty:
                self.defaults[name] = parameter.default
        known = {*self.parameters, *(["self"] if inspect.ismethod(function) else [])}
        for option, path in self.options.argument_names():
            name = path if option in ("ignore", "redact") else path.partition(".")[0]
            if name not in known and self.spread is None:
                raise UsageError(
                    f"The guard's option {option} names {path!r}, and the arguments of "
                    f"{self.name} are: {', '.join(self.parameters) or 'none'}."
                )

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Bound:
        if not kwargs and self._by_position is not None and len(args) == len(self._by_position):
            return Bound(dict(zip(self._by_position, args, strict=True)), args, kwargs)
        try:
            given = self._signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"{self.name}() {error}") from None
        values = dict(given)
        if len(given) < len(self.parameters):
            filled = self.defaults | given
            values = {name: filled[name] for name in self.parameters if name in filled}
        if self.spread is not None:
            for name, value in values.pop(self.spread, {}).items():
                values[f"**{name}" if name in self.parameters else name] = value
        return Bound(values, args, kwargs)

    @functools.cached_property
    def _annotations(self) -> dict[str, Any]:
        names = getattr(self.function and inspect.unwrap(self.function), "__globals__", {})
        resolved = {}
        for name, parameter in self.parameters.items():
            annotation = getattr(parameter.annotation, "__forward_arg__", parameter.annotation)
            resolved[name] = annotation
            if isinstance(annotation, str):
                # One by one, as `typing` would, so that a name it cannot find spoils no other.
                with suppress(Exception):
                    resolved[name] = eval(annotation, names)
        return resolved

    @functools.cached_property
    def injected(self) -> frozenset[str]:
        marked = (k for k, v in self._annotations.items() if frameworks.marks_injected(v))
        return frozenset(filter(None, (*marked, self.receiver)))

    @functools.cached_property
    def redacted(self) -> frozenset[str]:
        marked = (k for k, v in self._annotations.items() if frameworks.marks_supplied(v))
        return frozenset((*marked, *self.options.redact))

    def names(self, listed: frozenset[str] | tuple[str, ...], name: str) -> bool:
        """Whether a list of names covers an argument, itself or through `**kwargs`."""
        return name in listed or (self.spread in listed and name not in self.parameters)

    def lookup(self, bound: Bound, path: str, option: str) -> Any:
        """The value at a dotted path."""
        if path in bound.values:
            return bound.values[path]
        name, *rest = path.split(".")
        try:
            if name == self.spread:
                value: Any = {k: v for k, v in bound.values.items() if k not in self.parameters}
            elif name == "self" and inspect.ismethod(self.function):
                value = self.function.__self__
            else:
                value = bound.values[name]
            for part in rest:
                value = value[part] if hasattr(value, "keys") else getattr(value, part)
        except (KeyError, AttributeError):
            raise UsageError(
                f"The {option} of {self.name} names {path!r}, and this call has no such value. "
                "Pass it, or change the option."
            ) from None
        return value

    @functools.cached_property
    def key_function(self) -> Callable[[Bound], Any]:
        """Passes the arguments that it asks for by name, or else all as the tool got them."""
        key = self.options.key
        assert callable(key)
        try:
            wanted = signature(key).parameters.values()
        except ValueError:
            return lambda bound: self._as_called(key, bound)
        named = [p for p in wanted if p.kind in (_P.POSITIONAL_OR_KEYWORD, _P.KEYWORD_ONLY)]
        takes_rest = any(p.kind is _P.VAR_KEYWORD for p in wanted)
        positional = len(named) + takes_rest < len(wanted)

        def call(bound: Bound) -> Any:
            values = bound.values
            if positional or any(p.name not in values and p.default is _P.empty for p in named):
                return self._as_called(key, bound)
            rest = values.keys() - {self.receiver} if takes_rest else ()
            chosen = {*rest, *(p.name for p in named)}
            return key(**{name: value for name, value in values.items() if name in chosen})

        return call

    def _as_called(self, key: Callable[..., Any], bound: Bound) -> Any:
        if self.function is None:
            return key(**bound.values)
        full = self._signature.bind(*bound.args, **(bound.kwargs or {}))
        full.apply_defaults()
        return key(*full.args, **full.kwargs)

    @property
    def code(self) -> Any:
        return getattr(self.function and inspect.unwrap(self.function), "__code__", None)


def layers(function: Any) -> list[Any]:
    """A callable, and each one that its decorators wrap."""
    found: list[Any] = []
    found.append(last := inspect.unwrap(function, stop=found.append))
    # A decorator without `functools.wraps` shows only by taking any arguments.
    if inspect.isfunction(last) and last.__code__.co_flags & inspect.CO_VARARGS:
        found += filter(inspect.iscoroutinefunction, traits.cells(last).values())
    return found


def is_generator(function: Any) -> bool:
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)


def wraps_async(function: Any) -> bool:
    """Whether this is a plain decorator's wrapper around a coroutine function."""
    outer, *inner = map(inspect.iscoroutinefunction, layers(function))
    return not outer and any(inner)


def defined_tools(name: str) -> list[Tool]:
    """The tools of that name that this process has, oldest first."""
    return [tool for held in _defined.get(name, {}).copy().values() if (tool := held())]


def only_tool(name: str, module: str | None) -> Tool | None:
    """The tool that a recorded step belongs to, unless that would be a guess."""
    for last_look in (False, True):
        tools = defined_tools(name)
        tools = [tool for tool in tools if tool.module == module] or tools
        if not tools or len({tool.module for tool in tools}) > 1:
            return None
        # Copies from one factory may serve different accounts; a redefinition replaces the old.
        newest = tools[-1]
        if all(tool.code is not newest.code or tool.options == newest.options for tool in tools):
            return newest
        del tools, newest
        if not last_look:
            gc.collect()
    return None
