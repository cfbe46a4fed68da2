"""What tells two calls apart although they have the same identity.

Identity must survive an edit, a move and a restart, so it leaves out which function, which
instance and which subclass. Those are stored beside it as traits, each named "kind label", and
`doubts` compares them when a call matches.
"""

import functools
import inspect
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from types import CodeType, MethodType
from typing import Any

from snapguard._values import libraries
from snapguard._values.canonical import canonical
from snapguard._values.encode import Encoder, Unstorable
from snapguard._values.identify import Identifier
from snapguard._values.scalars import odd_bytes
from snapguard._values.show import storable

Traits = dict[str, bytes]
_DEEPEST = 4
_SCALARS = (str, bytes, int, float, type(None))


def of_code(function: Any, *, is_named: bool, is_keyed: bool) -> Traits:
    """What a tool was made from. A `name` vouches for its code, and a `key` for its values."""
    found: Traits = {}
    if not (is_named and is_keyed):
        is_partial = isinstance(function, functools.partial)
        for kind, label, value in _parts(function, "", _DEEPEST):
            is_code = kind in ("function", "lambda")
            if (is_partial or not is_named) if is_code else not is_keyed:
                found[storable(f"{kind} {label}")] = value
    return found


def files_of(function: Any, depth: int = _DEEPEST) -> set[str]:
    """The source files of a function, and of those that it was made from."""
    held = [*cells(function).values(), getattr(function, "func", None)]
    code = getattr(function, "__code__", None)
    inner = (files_of(value, depth - 1) for value in held if depth and inspect.isroutine(value))
    return {code.co_filename}.union(*inner) if code else set().union(*inner)


def _parts(function: Any, path: str, depth: int) -> Iterator[tuple[str, str, bytes]]:
    held: list[tuple[str, str, Any]] = []
    name = getattr(function, "__qualname__", "")
    if isinstance(function, functools.partial):
        held = [("bound", f"argument {at}", v) for at, v in enumerate(function.args, 1)]
        held += [("closure", "func", function.func)]
    elif name.endswith("<lambda>") and hasattr(function, "__code__"):
        yield "lambda", path, fingerprint(inspect.unwrap(function).__code__)
    elif path:
        yield "function", path, odd_bytes(name)
    held += [("closure", name, value) for name, value in cells(function).items()]
    for kind, label, value in held:
        if (spelling := _plain(value)) is not None:
            yield kind, f"{path}.{label}".lstrip("."), spelling
        elif depth and (inspect.isroutine(value) or isinstance(value, (type, functools.partial))):
            yield from _parts(value, f"{path}.{label}".lstrip("."), depth - 1)


def cells(function: Any) -> dict[str, Any]:
    """What a function's closure holds, by name."""
    found = {}
    if inspect.isfunction(function):
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            with suppress(ValueError):  # not assigned yet
                found[name] = cell.cell_contents
    return found


def _plain(value: Any) -> bytes | None:
    """The spelling of a value that could name an account or an address. A flag could not."""
    value = libraries.plain(value)
    if isinstance(value, (str, int, os.PathLike)) and not isinstance(value, bool):
        with suppress(Unstorable):
            return canonical(Encoder(3).encode(value))
    return None


def receiver_of(function: Any) -> Any:
    """The instance or class that a bound method belongs to."""
    function = function.func if isinstance(function, functools.partial) else function
    return function.__self__ if isinstance(function, MethodType) else None


def of_class(receiver: Any, function: Any) -> Traits:
    """The subclass that a method was called on. Its own class is in its name already."""
    name = (receiver if isinstance(receiver, type) else type(receiver)).__qualname__
    is_own = getattr(function, "__qualname__", "").rpartition(".")[0] == name
    return {"class ": b"" if is_own else odd_bytes(name)}


def of_instance(receiver: Any) -> tuple[Traits, bool]:
    """The constructor's arguments that an instance still shows, and whether it shows them all."""
    cls: Any = type(receiver)
    names, found = _constructor_arguments(cls), {}
    for name in names or ():
        for attribute in (name, f"_{name}"):
            # Statically, because a property may do anything.
            value = inspect.getattr_static(receiver, attribute, None)
            if inspect.ismemberdescriptor(value):
                value = getattr(receiver, attribute, None)
            if (spelling := _plain(value)) is not None:
                found[f"{'number' if isinstance(value, int) else 'text'} self.{name}"] = spelling
    is_whole = len(found) == len(names) if names else not getattr(receiver, "__dict__", None)
    return found, is_whole and not isinstance(receiver, type)


@functools.lru_cache(1024)
def _constructor_arguments(cls: type) -> tuple[str, ...]:
    try:
        return tuple(signature(cls).parameters)
    except (TypeError, ValueError):
        return ()


def signature(function: Any) -> inspect.Signature:
    """Annotations may name what is defined later, or only for type checkers."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def of_reduced(values: Sequence[Any], depth: int) -> tuple[bytes, bool] | None:
    """What values that count as their base type hold beyond it, and if that is more than a name.

    None if they are only another way to spell it, as a `defaultdict` or a numpy float is.
    """
    parts, has_state = [], False
    for value in values:
        cls, state = type(value), _beyond_base(value)
        package = cls.__module__.partition(".")[0]
        if state or not (package in sys.stdlib_module_names or package == "numpy"):
            with suppress(Unstorable):
                tree = Identifier(depth).encode([cls.__qualname__, value, state])
                parts.append(canonical(tree))
                has_state |= bool(state)
    return (b"".join(sorted(parts)), has_state) if parts else None


def of_unspelled(values: Sequence[Any], depth: int) -> bytes | None:
    """What tells values apart, but cannot be in their identity without changing an earlier one."""
    with suppress(Unstorable):
        return b"".join(sorted(canonical(Identifier(depth).encode(one)) for one in values)) or None
    return None


def _beyond_base(value: Any) -> Any:
    if isinstance(value, Mapping):
        lister = getattr(type(value), "multi_items", None) or getattr(type(value), "lists", None)
        items = list(lister(value) if lister else value.items())
        if getattr(type(value), "lists", None):
            items = [(key, one) for key, several in items for one in several]
        if len(items) > len(dict(items)):
            return sorted(items, key=lambda item: repr(item[0]))
    if type(value).__module__.partition(".")[0] in sys.stdlib_module_names:
        return None
    state = getattr(value, "__dict__", {})
    if state is value:
        return None
    if isinstance(value, Mapping) and not isinstance(value, dict):
        # Its items are among its attributes, with whatever it has cached about them.
        return {k: v for k, v in state.items() if k[0] != "_" and isinstance(v, _SCALARS)}
    return {k: v for k, v in state.items() if k[0] != "_" or isinstance(v, _SCALARS)}


def fingerprint(code: CodeType) -> bytes:
    """What a function does, wherever in its file it stands."""
    constants = list(map(_constant, code.co_consts))
    return code.co_code + ascii((constants, code.co_names, code.co_freevars)).encode()


def _constant(value: Any) -> Any:
    if type(value) is CodeType:
        return fingerprint(value)
    return sorted(map(repr, value)) if type(value) is frozenset else value


def functions_in(path: str | bytes) -> list[CodeType]:
    """The functions that a source file defines, found without running it."""
    try:
        return _compiled(path, os.stat(path).st_mtime_ns) if os.path.isfile(path) else []
    except (OSError, SyntaxError, ValueError):
        return []


@functools.lru_cache(16)
def _compiled(path: str | bytes, version: int) -> list[CodeType]:
    with open(path, "rb") as file:
        found = [compile(file.read(), path, "exec", dont_inherit=True)]
    for code in found:
        found += [constant for constant in code.co_consts if type(constant) is CodeType]
    return found
