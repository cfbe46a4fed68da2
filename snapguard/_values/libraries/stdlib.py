"""The standard library's types that have no tag of their own."""

import collections
import fractions
import ipaddress
import subprocess
import types
from typing import Any

from snapguard._values.parts import Document, Inexact, Parts, Reader, Walk, Writer

_FACTORIES: dict[str | None, Any] = {
    None: None,
    **{cls.__name__: cls for cls in (bool, int, float, complex, str, bytes, bytearray)},
    **{cls.__name__: cls for cls in (list, tuple, dict, set, frozenset)},
    **{name: getattr(collections, name) for name in ("Counter", "OrderedDict", "deque")},
}
_ADDRESSES = {
    name: getattr(ipaddress, name)
    for name in (f"IPv{n}{what}" for n in (4, 6) for what in ("Address", "Network", "Interface"))
}


def _defaultdict(value: Any, walk: Walk) -> Parts:
    for name, factory in _FACTORIES.items():
        if value.default_factory is factory:
            return Parts("collections.defaultdict", dict(value), name, is_alike=True)
    raise Inexact("a defaultdict whose factory is not a built-in type")


def _range(value: range, walk: Walk) -> Parts:
    spelling = (value.start, value.stop, value.step, "range")  # as it has always been identified
    return Parts("builtins.range", spelling, is_alike=True)


def _process(value: Any, walk: Walk) -> Parts:
    content = {"returncode": value.returncode, "args": value.args}
    for name in ("stdout", "stderr"):
        output = getattr(value, name)
        content[name] = Document(output) if type(output) in (str, bytes) else output
    return Parts("subprocess.CompletedProcess", vars(value) | content)


def _load_process(content: dict[str, Any], *_: Any) -> Any:
    value: Any = subprocess.CompletedProcess(content["args"], content["returncode"])
    vars(value).update(content)
    return value


def _load_namespace(content: dict[str, Any], *_: Any) -> Any:
    vars(value := types.SimpleNamespace()).update(content)
    return value


def _address(value: Any, walk: Walk) -> Parts:
    cls, text = type(value), str(value)
    if cls(text) != value:
        raise Inexact(f"an {cls.__name__} that its text does not give back")
    return Parts("ipaddress.value", text, cls.__name__)


_WRITERS: dict[type, Writer] = {
    collections.defaultdict: _defaultdict,
    range: _range,
    subprocess.CompletedProcess: _process,
    types.SimpleNamespace: lambda v, _: Parts("types.SimpleNamespace", vars(v).copy()),
    fractions.Fraction: lambda v, _: Parts("fractions.Fraction", [v.numerator, v.denominator]),
    **dict.fromkeys(_ADDRESSES.values(), _address),
}
writer = _WRITERS.get

READERS: dict[str, Reader] = {
    "collections.defaultdict": lambda items, name, _: collections.defaultdict(
        _FACTORIES[name], items
    ),
    "builtins.range": lambda spelling, *_: range(*spelling[:3]),
    "subprocess.CompletedProcess": _load_process,
    "types.SimpleNamespace": _load_namespace,
    "fractions.Fraction": lambda ratio, *_: fractions.Fraction(*ratio),
    "ipaddress.value": lambda text, name, _: _ADDRESSES[name](text),
}
