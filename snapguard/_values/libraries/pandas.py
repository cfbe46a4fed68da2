"""pandas' frames, series and indexes. Their columns and scalars are in the two modules beside."""

import importlib
from typing import Any

from snapguard._values.libraries import pandas_arrays, pandas_scalars
from snapguard._values.libraries.numpy import np, objects
from snapguard._values.parts import Inexact, Parts, Reader, Walk, Writer

pd: Any = importlib.import_module("pandas")
_MOST_LABELLED = 1000


def _values(holder: Any) -> Any:
    """The array inside a series or an index."""
    return holder.to_numpy() if isinstance(holder.dtype, np.dtype) else holder.array


def _label(label: Any) -> str:
    """Redaction knows a credential by the name beside it."""
    parts = label if isinstance(label, tuple) else (label,)
    return ".".join(str(part) for part in parts if isinstance(part, (str, int, np.integer)))


def _index(value: Any, walk: Walk) -> Parts:
    steps = _steps(value) if walk.identifies else None
    if type(value) is pd.RangeIndex and steps is None:
        steps = [value.start, value.stop, value.step]
    if steps is not None:
        return Parts("pandas.RangeIndex", None, {"name": value.name, "range": steps})
    freq = getattr(value, "freq", None) if type(value) is not pd.PeriodIndex else None
    if freq is not None and not walk.identifies and not _has_text(freq):
        raise Inexact(f"an index whose frequency is a {type(freq).__name__}")
    content = [[_label(value.name), _values(value)]]
    return Parts("pandas.Index", content, {"name": value.name}, freq and freq.freqstr)


def _has_text(freq: Any) -> bool:
    try:
        return bool(pd.tseries.frequencies.to_offset(freq.freqstr) == freq)
    except ValueError:
        return False


def _steps(index: Any) -> list[int] | None:
    """The one spelling of evenly spaced integers, whichever class holds them."""
    if index.dtype != np.int64:
        return None
    if not len(index):
        return [0, 0, 1]
    start = int(index[0])
    step = int(index[1]) - start if len(index) > 1 else 1
    if step and (type(index) is pd.RangeIndex or (np.diff(index) == step).all()):
        return [start, start + step * len(index), step]
    return None


def _load_index(content: list[Any], form: dict[str, Any], freq: str | None) -> Any:
    values = content[0][1]
    index = pd.Index(values, values.dtype, name=form["name"], tupleize_cols=False)
    return type(index)(index, freq=freq) if freq else index


def _multi_index(value: Any, walk: Walk) -> Parts:
    walk.expect(0, len(value))
    if walk.identifies:  # equal ones may number their levels differently
        return Parts("pandas.MultiIndex", list(map(value.get_level_values, range(value.nlevels))))
    return Parts("pandas.MultiIndex", list(value.levels), list(map(np.asarray, value.codes)))


def _load_multi_index(levels: list[Any], codes: list[Any], notes: None) -> Any:
    names = [level.name for level in levels]
    pairs = map(pandas_arrays.distinct, levels, codes)
    return pd.MultiIndex(*zip(*pairs, strict=True), names=names)


def _notes(value: Any) -> Any:
    return None if value.flags.allows_duplicate_labels else {"allows_duplicate_labels": False}


def _finished(value: Any, content: dict[str, Any], flags: dict[str, bool] | None) -> Any:
    value = value.set_flags(**flags) if flags else value
    value.attrs = content["attrs"]
    return value


def _series(value: Any, walk: Walk) -> Parts:
    walk.expect(0, len(value))
    content = {"index": value.index, "attrs": dict(value.attrs)}
    values, notes = _values(value), {"flags": _notes(value)}
    is_text = value.dtype == object or isinstance(value.dtype, pd.StringDtype)
    if is_text and len(value) <= _MOST_LABELLED and value.index.inferred_type == "string":
        # A row of a frame, where each label names its item.
        values = [[_label(label), item] for label, item in zip(value.index, values, strict=True)]
        notes["like"] = _values(value)[:0]
    content["columns"] = [[_label(value.name), values]]
    return Parts("pandas.Series", content, {"name": value.name}, notes)


def _load_series(content: dict[str, Any], form: dict[str, Any], notes: dict[str, Any]) -> Any:
    values = content["columns"][0][1]
    dtype = notes.get("like", values).dtype
    if "like" in notes:
        values = objects([item for _, item in values])
    series = pd.Series(values, content["index"], dtype, form["name"])
    return _finished(series, content, notes["flags"])


def _frame(value: Any, walk: Walk) -> Parts:
    walk.expect(value.shape[1], value.size)
    columns = [[_label(label), _values(column)] for label, column in value.items()]
    content = {"index": value.index, "columns": columns, "attrs": dict(value.attrs)}
    return Parts("pandas.DataFrame", content, {"labels": value.columns}, _notes(value))


def _load_frame(content: dict[str, Any], form: dict[str, Any], flags: Any) -> Any:
    # By position, because labels may repeat. With a dtype, so that none is inferred.
    columns = {at: pd.Series(v, dtype=v.dtype) for at, (_, v) in enumerate(content["columns"])}
    frame = pd.DataFrame(columns, pd.RangeIndex(len(content["index"])))
    frame.index, frame.columns = content["index"], form["labels"]
    return _finished(frame, content, flags)


_INDEXES = ("", "Range", "Datetime", "Timedelta", "Period", "Interval", "Categorical")
_WRITERS: dict[type, Writer] = {
    pd.DataFrame: _frame,
    pd.Series: _series,
    pd.MultiIndex: _multi_index,
    **{getattr(pd, f"{name}Index"): _index for name in _INDEXES},
    **pandas_scalars.WRITERS,
}


def writer(cls: type) -> Writer | None:
    return _WRITERS.get(cls) or pandas_arrays.writer(cls)


READERS: dict[str, Reader] = {
    "pandas.DataFrame": _load_frame,
    "pandas.Series": _load_series,
    "pandas.Index": _load_index,
    "pandas.RangeIndex": lambda _, form, __: pd.RangeIndex(*form["range"], name=form["name"]),
    "pandas.MultiIndex": _load_multi_index,
    **pandas_arrays.READERS,
    **pandas_scalars.READERS,
}
