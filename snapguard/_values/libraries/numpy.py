"""numpy's scalars and arrays."""

import datetime as dt
import hashlib
import importlib
import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from snapguard._values import tree as t
from snapguard._values.parts import Buffer, Inexact, Parts, Reader, Walk, Writer

np: Any = importlib.import_module("numpy")
_SCALARS = {cls.__name__: cls for cls in np.sctypeDict.values() if cls is not np.object_}
_SCALARS |= {"bool": np.bool_, "record": np.record}
_LONG = "gG"  # their padding bytes are arbitrary, and their size depends on the machine
_CHUNK = 1 << 20  # items
_MOST_SPELLED = 10_000  # more texts than this identify a call by their hash, which is far faster


def _dtype_parts(dtype: Any) -> Any:
    if dtype.metadata or dtype.kind not in "biufcmMOSUVT":
        raise Inexact(f"an array of dtype {dtype}")
    if dtype.subdtype:
        return {"base": _dtype_parts(dtype.base), "shape": dtype.shape}
    if dtype.kind == "T":
        missing = {"na_object": dtype.na_object} if hasattr(dtype, "na_object") else {}
        return {"text": {"coerce": dtype.coerce, **missing}}
    if dtype.names is None:
        return dtype.str
    fields = [dtype.fields[name] for name in dtype.names]
    return {
        "names": list(dtype.names),
        "formats": [_dtype_parts(field[0]) for field in fields],
        "offsets": [field[1] for field in fields],
        "titles": [field[2] if len(field) > 2 else None for field in fields],
        "itemsize": dtype.itemsize,
        "aligned": dtype.isalignedstruct,
    }


def _dtype(parts: Any) -> Any:
    if type(parts) is str:
        return np.dtype(parts)
    if "base" in parts:
        return np.dtype((_dtype(parts["base"]), parts["shape"]))
    if "text" in parts:
        return np.dtypes.StringDType(**parts["text"])
    return np.dtype(parts | {"formats": list(map(_dtype, parts["formats"]))})


def _chunks(array: Any, identifies: bool) -> Iterator[bytes]:
    flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
    for start in range(0, array.size, _CHUNK):
        chunk = flat[start : start + _CHUNK].astype(array.dtype.newbyteorder("<"))
        if identifies and chunk.dtype.kind in "fc":  # one spelling for zero, and one for NaN
            chunk[np.isnan(chunk)] = np.nan
            chunk += 0
        yield chunk.tobytes()


def cells(array: Any, walk: Walk) -> Any:
    """The items of an array of texts or objects."""
    if walk.identifies and array.size > _MOST_SPELLED:
        walk.expect(0, array.size)
        items = array.ravel().tolist()
        if {str, bytes, float, type(None)}.issuperset(map(type, items)):
            with suppress(UnicodeEncodeError):
                return {"count": len(items), "sha256": hashlib.sha256(t.pack(items)).hexdigest()}
    walk.expect(array.size, array.size)
    return {"items": array.ravel().tolist()}  # a bare list of two could pass for a name and a value


def objects(items: list[Any]) -> Any:
    """`np.array` would take lists among the items for another dimension."""
    return np.fromiter(items, object, len(items))


def _array(value: Any, walk: Walk) -> Parts:
    dtype = value.dtype
    notes = {"dtype": _dtype_parts(dtype)}
    content: Any
    if dtype.names is not None:
        plain = np.asarray(value)
        content, sort = [[name, plain[name]] for name in dtype.names], "fields"
    elif dtype.kind in "OSUT":
        content, sort = cells(value, walk), "items"
    elif dtype.char in _LONG:
        walk.expect(value.size, value.size)
        content = {"items": [[_digits(n.real), _digits(n.imag)] for n in value.flat]}
        sort = dtype.char
    else:
        content = Buffer(value.nbytes, _chunks(value, walk.identifies))
        sort = dtype.newbyteorder("<").str
    if type(value) is np.recarray:
        notes["records"] = True
    if value.flags.f_contiguous and not value.flags.c_contiguous:
        notes["order"] = "F"
    return Parts("numpy.ndarray", content, {"shape": list(value.shape), "sort": sort}, notes)


def _digits(number: Any) -> str:
    return str(np.format_float_scientific(number, unique=True))


def _load_array(content: Any, form: dict[str, Any], notes: dict[str, Any]) -> Any:
    dtype, shape, sort = _dtype(notes["dtype"]), form["shape"], form["sort"]
    content = content["items"] if type(content) is dict else content
    if sort == "fields":
        value = np.zeros(shape, dtype)
        for name, (_, field) in zip(dtype.names, content, strict=True):
            value[name] = field
    elif dtype.kind == "O":
        value = objects(content)
    elif dtype.kind in "SU":  # a redacted text may be longer than the one that it replaced
        value = np.array(content, dtype.kind)
        value = value.astype(dtype) if value.itemsize <= dtype.itemsize else value
    elif sort == "items":
        value = np.array(content, dtype)
    elif dtype.char in _LONG:
        value = np.array([real for real, _ in content], np.longdouble).astype(dtype)
        if dtype.kind == "c":
            value.imag = np.array([imag for _, imag in content], np.longdouble)
    else:
        value = np.frombuffer(content, sort, math.prod(shape)).astype(dtype)
    value = np.asarray(value.reshape(shape), order=notes.get("order"))
    return value.view(np.recarray) if notes.get("records") else value


def _stands_for(value: Any) -> Any:
    """The equal built-in value, or None if there is none."""
    kind = value.dtype.kind
    if kind in "SU":
        return str.__str__(value) if kind == "U" else bytes(value)
    if kind in "fc":
        with np.errstate(over="ignore"):
            item = float(value) if kind == "f" else complex(value)
        return item if value.dtype.char not in _LONG or value == item else None
    if kind not in "mM":
        return None if kind == "V" else value.item()
    if np.datetime_data(value.dtype)[0] in ("ns", "ps", "fs", "as"):
        with suppress(OverflowError):
            if (coarse := value.astype(f"{kind}8[us]")).astype(value.dtype) == value:
                value = coarse
    return item if isinstance(item := value.item(), (dt.date, dt.timedelta)) else None


def _scalar(value: Any, walk: Walk) -> Parts:
    name = "bool" if type(value) is np.bool_ else type(value).__name__
    is_time = value.dtype.kind in "mM"
    if (item := _stands_for(value)) is not None:
        return Parts("numpy.scalar", item, value.dtype.str if is_time else name, is_alike=True)
    return Parts("numpy.item", np.asarray(value), None, name)


def _load_scalar(item: Any, name: str, notes: None) -> Any:
    if name in _SCALARS:
        return _SCALARS[name](item)
    if (dtype := np.dtype(name)).kind == "M":
        return np.datetime64(item).astype(dtype)
    unit, count = np.datetime_data(dtype)
    if unit in ("W", "D"):  # too many days overflow as microseconds
        return np.timedelta64(item.days, "D").astype(dtype)
    micro = item // dt.timedelta(microseconds=1)
    per = {"h": 3_600_000_000, "m": 60_000_000, "s": 1_000_000, "ms": 1000}.get(unit)
    exact = np.timedelta64(micro // per, unit) if per else np.timedelta64(micro, "us")
    return exact.astype(f"m8[{count}{unit}]")


def _load_item(array: Any, form: None, name: str) -> Any:
    return (array.view(np.recarray) if name == "record" else array)[()]


def writer(cls: type) -> Writer | None:
    if cls in (np.ndarray, np.recarray):
        return _array
    return _scalar if cls in _SCALARS.values() else None


READERS: dict[str, Reader] = {
    "numpy.ndarray": _load_array,
    "numpy.scalar": _load_scalar,
    "numpy.item": _load_item,
}
