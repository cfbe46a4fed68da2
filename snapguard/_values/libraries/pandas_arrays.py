"""The columns of pandas that are not numpy arrays, each stored as arrays that are."""

import importlib
from typing import Any

from snapguard._values.libraries.numpy import cells, np, objects
from snapguard._values.libraries.pandas_scalars import zone_of, zone_parts
from snapguard._values.parts import Inexact, Parts, Reader, Walk, Writer

pd: Any = importlib.import_module("pandas")
_MASKED = {
    cls.__name__: cls
    for cls in (pd.arrays.IntegerArray, pd.arrays.FloatingArray, pd.arrays.BooleanArray)
}


def _array(value: Any, walk: Walk) -> Parts:
    walk.expect(0, len(value))
    dtype = value.dtype
    if isinstance(dtype, pd.StringDtype):
        items = cells(value.to_numpy(object, na_value=None), walk)
        notes = {"storage": dtype.storage, "nan": dtype.na_value is not pd.NA}
        return Parts("pandas.texts", items, None, notes)
    if type(value) in _MASKED.values():
        # What lies under a missing value is arbitrary.
        filled = value.to_numpy(dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0))
        return Parts("pandas.masked", filled, {"mask": value.isna(), "class": type(value).__name__})
    if isinstance(dtype, pd.CategoricalDtype):
        form = {"codes": value.codes, "ordered": value.ordered}
        return Parts("pandas.Categorical", value.categories, form)
    if isinstance(dtype, pd.DatetimeTZDtype):
        in_utc = value.tz_convert(None).to_numpy()
        return Parts("pandas.instants", in_utc, None, zone_parts(dtype.tz))
    if isinstance(dtype, pd.PeriodDtype):
        return Parts("pandas.periods", value.asi8, dtype.name)
    if isinstance(dtype, pd.IntervalDtype):
        return Parts("pandas.intervals", [value.left, value.right], value.closed)
    if isinstance(dtype, np.dtype) or type(value) is pd.arrays.NumpyExtensionArray:
        return Parts("pandas.wrapped", value.to_numpy(), isinstance(dtype, np.dtype))
    raise Inexact(f"a column of dtype {dtype}")


def distinct(labels: Any, codes: Any) -> tuple[Any, Any]:
    """Labels and the codes that point at them. Redaction may have made two labels the same."""
    if labels.is_unique:
        return labels, codes
    moved, labels = labels.factorize()
    return labels, np.where(codes < 0, -1, moved[codes])


def _load_texts(content: dict[str, Any], form: None, notes: dict[str, Any]) -> Any:
    options = {"na_value": np.nan} if notes["nan"] else {}
    return pd.array(objects(content["items"]), pd.StringDtype(notes["storage"], **options))


def _load_categorical(categories: Any, form: dict[str, Any], notes: None) -> Any:
    categories, codes = distinct(categories, form["codes"])
    return pd.Categorical.from_codes(codes, categories, form["ordered"])


def writer(cls: type) -> Writer | None:
    return _array if issubclass(cls, pd.api.extensions.ExtensionArray) else None


READERS: dict[str, Reader] = {
    "pandas.texts": _load_texts,
    "pandas.masked": lambda filled, form, _: _MASKED[form["class"]](filled, form["mask"]),
    "pandas.Categorical": _load_categorical,
    "pandas.instants": lambda in_utc, _, zone: (
        pd.array(in_utc).tz_localize("UTC").tz_convert(zone_of(zone))
    ),
    "pandas.periods": lambda ordinals, name, _: pd.arrays.PeriodArray(
        ordinals, dtype=pd.PeriodDtype(name)
    ),
    "pandas.intervals": lambda ends, closed, _: pd.arrays.IntervalArray.from_arrays(*ends, closed),
    "pandas.wrapped": lambda array, is_time, _: (
        pd.array(array) if is_time else pd.arrays.NumpyExtensionArray(array)
    ),
}
