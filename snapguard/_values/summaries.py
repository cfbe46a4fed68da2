"""Short, readable forms of the values of other libraries, made without importing any."""

import datetime as dt
import math
import re
import struct
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from snapguard._values import documents
from snapguard._values import tree as t
from snapguard._values.tree import Tree

Plain = Callable[[Tree], Any]  # a tree as JSON data
_MOST_ITEMS, _MOST_COLUMNS, _MOST_CHARACTERS = 10, 30, 2000
_NUMBERS = {"b1": "?", "f2": "e", "f4": "f", "f8": "d", "c8": "ff", "c16": "dd"}
_NUMBERS |= dict(zip(("i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"), "bhiqBHIQ", strict=True))
_MICROSECONDS = {"D": 864 * 10**8, "h": 36 * 10**8, "m": 6 * 10**7, "s": 10**6, "ms": 1000, "us": 1}


def summary(tree: Tree, plain: Plain) -> Any:
    """A redacted `LIBRARY`, `ALIKE` or `DOCUMENT` as JSON data."""
    try:
        return _document(tree, plain) if t.tag_of(tree) == t.DOCUMENT else _value(tree, plain)
    except (ValueError, LookupError, TypeError, AttributeError, struct.error):
        return f"<{str(tree[1])[:80]}>"  # a part of it was redacted whole


def _value(tree: Tree, plain: Plain) -> Any:
    kind, content, form = tree[1:4]
    match kind.partition(".")[2]:
        case "Response":
            request = " ".join(filter(None, (content["method"], content["url"])))
            headers: dict[str, str] = {}
            for name, text in content["headers"]:
                headers[name] = f"{headers[name]}, {text}" if name in headers else text
            body = plain(content["body"] or None)
            return {
                "status": content["status"],
                "request": request,
                "body": body,
                "headers": headers,
            }
        case "CompletedProcess":
            return {"returncode": None} | plain(content)
        case "range":
            return f"range({', '.join(map(str, plain(content)[:3]))})"
        case "Fraction":
            return "/".join(map(str, plain(content)))
        case "NaT" | "NA" as name:
            return f"<{name}>"
        case "Timestamp" | "Timedelta" if form:
            return f"{plain(content)} and {form} ns"
        case "Interval":
            return _interval(plain(content[0]), plain(content[1]), form)
        case "item":
            return _items(content, plain)[0]
        case "DataFrame" | "Series" as name:
            return _table(name, content, form, plain)
        case "ndarray":
            return {"shape": form["shape"], "values": _start(tree, plain)}
    return _start(tree, plain) if kind in _SEQUENCES else plain(content)


def _document(tree: Tree, plain: Plain) -> Any:
    text = tree[1]
    if type(text) not in (str, bytes):
        return plain(text)
    if len(text) <= _MOST_CHARACTERS and (data := documents.parsed(tree)) is not None:
        with suppress(UnicodeEncodeError, OverflowError):  # JSON can hold what a tree cannot
            return plain(t.unpack(t.pack(data)))
    start = text[:_MOST_CHARACTERS]
    if type(start) is bytes:
        if b"\0" in start:
            return f"<{len(text):,} bytes>"
        start = start.decode("utf-8", "replace")
    return start + "…" * (len(text) > _MOST_CHARACTERS)


def _table(name: str, content: Tree, form: Tree, plain: Plain) -> dict[str, Any]:
    columns = content["columns"]
    rows = max(map(_length, [content["index"], *(values for _, values in columns[:_MOST_COLUMNS])]))
    labels = _items(form["labels"], plain, _MOST_COLUMNS) if "labels" in form else ["values"]
    size = f"{rows:,} rows" + (f", {len(columns):,} columns" if "labels" in form else "")
    shown: dict[str, Any] = {name: size}
    if content["index"][1] != "pandas.RangeIndex":
        shown["index"] = _start(content["index"], plain)
    for label, (_, values) in zip(labels, columns, strict=False):
        key = str(label)
        while key in shown:
            key += "'"
        if type(values) is list and not t.tag_of(values):  # a row, whose items have labels
            return {name: size, "values": dict(plain(values[:_MOST_COLUMNS]))}
        shown[key] = _start(values, plain)
    return shown


def _start(tree: Tree, plain: Plain) -> Any:
    if t.tag_of(tree) != t.LIBRARY:
        return plain(tree)
    if tree[1] == "pandas.Index":  # which may be redacted whole
        return _start(tree[2][0][1], plain)
    items = _items(tree, plain)
    return items + ["…"] * (_length(tree) > len(items))


def _length(tree: Tree) -> int:
    if t.tag_of(tree) != t.LIBRARY:
        return 0
    kind, content, form = tree[1:4]
    match kind.partition(".")[2]:
        case "ndarray":
            return int(math.prod(form["shape"]))
        case "RangeIndex":
            return len(range(*form["range"]))
        case "texts":
            return len(content["items"]) if "items" in content else int(content["count"])
        case "Index":
            return _length(content[0][1])
        case "MultiIndex" | "intervals":
            return _length((form if type(form) is list else content)[0])
        case "Categorical":
            return _length(form["codes"])
    return _length(content)


def _items(tree: Tree, plain: Plain, most: int = _MOST_ITEMS) -> list[Any]:
    """The first items of an array, a column or an index."""
    if t.tag_of(tree) != t.LIBRARY:
        return [plain(tree)] * min(most, _MOST_ITEMS)
    kind, content, form = tree[1:4]
    match kind.partition(".")[2]:
        case "ndarray" if form["sort"] == "fields":
            names = [name for name, _ in content]
            fields = (_items(field, plain, most) for _, field in content)
            return [dict(zip(names, row, strict=True)) for row in zip(*fields, strict=False)]
        case "ndarray" if t.tag_of(content) == t.BUFFER:
            return list(map(plain, _unpacked(content[1], form["sort"][1:], most)))
        case "ndarray" | "texts":
            return list(map(plain, content.get("items", ())[:most]))
        case "RangeIndex":
            return list(range(*form["range"])[:most])
        case "Index":
            return _items(content[0][1], plain, most)
        case "MultiIndex":
            codes = form or [None] * len(content)
            levels = (_coded(*level, plain, most) for level in zip(content, codes, strict=True))
            return list(map(list, zip(*levels, strict=False)))
        case "Categorical":
            return _coded(content, form["codes"], plain, most)
        case "masked":
            items, mask = (_items(part, plain, most) for part in (content, form["mask"]))
            return [None if gone else item for item, gone in zip(items, mask, strict=True)]
        case "instants":
            return [at if at == "<NaT>" else f"{at}+00:00" for at in _items(content, plain, most)]
        case "periods":
            return [f"{form} {ordinal}" for ordinal in _items(content, plain, most)]
        case "intervals":
            ends = zip(*(_items(end, plain, most) for end in content), strict=True)
            return [_interval(left, right, form) for left, right in ends]
    return _items(content, plain, most)


_SEQUENCES = {
    f"pandas.{name}"
    for name in (
        *("Index", "RangeIndex", "MultiIndex", "Categorical"),
        *("texts", "masked", "instants", "periods", "intervals", "wrapped"),
    )
}


def _coded(labels: Tree, codes: Tree, plain: Plain, most: int) -> list[Any]:
    if codes is None:
        return _items(labels, plain, most)
    places = _items(codes, plain, most)
    known = _items(labels, plain, max(places, default=0) + 1)
    return [None if at < 0 else known[at] if at < len(known) else "…" for at in places]


def _interval(left: Any, right: Any, closed: str) -> str:
    opening, closing = "(["[closed in ("left", "both")], ")]"[closed in ("right", "both")]
    return f"{opening}{left}, {right}{closing}"


def _unpacked(packed: bytes, sort: str, most: int) -> list[Any]:
    time = re.fullmatch(r"([mM])8(?:\[(\w+)\])?", sort)
    if (code := "q" if time else _NUMBERS.get(sort)) is None:
        return []
    rows = struct.iter_unpack(f"<{code}", packed[: most * struct.calcsize(f"<{code}")])
    if time:
        return [_time(count, time[1] == "M", time[2] or "") for (count,) in rows]
    return [str(complex(*row)) if len(row) > 1 else row[0] for row in rows]


def _time(count: int, is_moment: bool, unit: str) -> str:
    if count == -(2**63):
        return "<NaT>"
    try:
        micro, nano = divmod(count, 1000) if unit == "ns" else (count * _MICROSECONDS[unit], 0)
        span = dt.timedelta(microseconds=micro)
        text = (dt.datetime(1970, 1, 1) + span).isoformat() if is_moment else str(span)
    except (KeyError, OverflowError):
        return f"{count} {unit}{' after 1970' * is_moment}"
    return text + (f"{'' if '.' in text else '.000000'}{nano:03}" if nano else "")
