"""pandas' scalars."""

import datetime as dt
import importlib
from typing import Any

from snapguard._values.libraries.numpy import np
from snapguard._values.parts import Inexact, Parts, Reader, Walk, Writer

pd: Any = importlib.import_module("pandas")
_UNITS_IN_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def _pytz_name(zone: Any) -> str | None:
    """Before release 3, pandas makes a pytz zone of a name."""
    is_pytz = type(zone).__module__.partition(".")[0] == "pytz"
    return getattr(zone, "zone", None) if is_pytz else None


def zone_parts(zone: Any) -> Any:
    """The codec keeps a zone only as part of a datetime."""
    return _pytz_name(zone) or dt.datetime(2000, 1, 1, tzinfo=zone)


def zone_of(parts: Any) -> Any:
    return parts if type(parts) is str else parts.tzinfo


def _with_nanoseconds(kind: str, plain: Any, nanoseconds: int, notes: dict[str, Any]) -> Parts:
    if nanoseconds:
        return Parts(kind, plain, nanoseconds, notes)
    return Parts(kind, plain, None, notes, is_alike=True)


def _timestamp(value: Any, walk: Walk) -> Parts:
    if not dt.MINYEAR <= value.year <= dt.MAXYEAR:
        raise Inexact(f"a Timestamp in the year {value.year}")
    plain, notes = value.to_pydatetime(warn=False), {"unit": value.unit}
    if name := _pytz_name(value.tzinfo):
        plain, notes["zone"] = plain.replace(tzinfo=dt.timezone(plain.utcoffset())), name
    return _with_nanoseconds("pandas.Timestamp", plain, value.nanosecond, notes)


def _load_timestamp(plain: dt.datetime, nanoseconds: int | None, notes: dict[str, Any]) -> Any:
    value = pd.Timestamp(plain, nanosecond=nanoseconds).as_unit(notes["unit"])
    return value.tz_convert(notes["zone"]) if "zone" in notes else value


def _timedelta(value: Any, walk: Walk) -> Parts:
    count = int(value.to_timedelta64().view("i8"))
    micro, nano = divmod(count * 10**9 // _UNITS_IN_A_SECOND[value.unit], 1000)
    try:
        plain = dt.timedelta(microseconds=micro)
    except OverflowError:
        raise Inexact("a Timedelta of more than a billion days") from None
    return _with_nanoseconds("pandas.Timedelta", plain, nano, {"unit": value.unit})


def _load_timedelta(plain: dt.timedelta, nanoseconds: int | None, notes: dict[str, Any]) -> Any:
    nano = plain // dt.timedelta(microseconds=1) * 1000 + (nanoseconds or 0)
    unit = notes["unit"]
    return pd.Timedelta(np.timedelta64(nano * _UNITS_IN_A_SECOND[unit] // 10**9, unit))


def _period(value: Any, walk: Walk) -> Parts:
    return Parts("pandas.Period", str(value), {"ordinal": value.ordinal, "freq": value.freqstr})


WRITERS: dict[type, Writer] = {
    pd.Timestamp: _timestamp,
    pd.Timedelta: _timedelta,
    pd.Period: _period,
    pd.Interval: lambda v, _: Parts("pandas.Interval", [v.left, v.right], v.closed),
    type(pd.NaT): lambda *_: Parts("pandas.NaT", None),
    type(pd.NA): lambda *_: Parts("pandas.NA", None),
}

READERS: dict[str, Reader] = {
    "pandas.Timestamp": _load_timestamp,
    "pandas.Timedelta": _load_timedelta,
    "pandas.Period": lambda _, form, __: pd.Period(ordinal=form["ordinal"], freq=form["freq"]),
    "pandas.Interval": lambda ends, closed, _: pd.Interval(*ends, closed),
    "pandas.NaT": lambda *_: pd.NaT,
    "pandas.NA": lambda *_: pd.NA,
}
