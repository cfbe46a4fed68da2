"""Standard-library values that are stored as a tag and a few plain parts."""

import datetime as dt
import decimal
import pathlib
import sys
import uuid
from collections.abc import Callable
from typing import Any

from snapguard._values import tree as t


def real_class(cls: type) -> type:
    """freezegun swaps dates and datetimes for subclasses that stand for the real ones."""
    return cls.__base__ if cls.__module__ == "freezegun.api" and cls.__base__ else cls


def _zone_parts(value: dt.time | dt.datetime) -> Any:
    cls = type(zone := value.tzinfo)
    if zone is None:
        return None
    if cls is dt.timezone:
        offset = zone.utcoffset(None) or dt.timedelta()
        name = zone.tzname(None)
        custom = [] if name == dt.timezone(offset).tzname(None) else [name]
        return ["fixed", offset // dt.timedelta(microseconds=1), *custom]
    if cls.__name__ == "ZoneInfo" and cls.__module__ == "zoneinfo" and getattr(zone, "key", None):
        return ["named", getattr(zone, "key", None)]
    if cls.__name__ == "TzInfo" and cls.__module__.startswith("pydantic_core"):
        return ["pydantic", (zone.utcoffset(None) or dt.timedelta()) // dt.timedelta(seconds=1)]
    if cls.__module__.startswith("dateutil."):
        from snapguard._values.libraries import dateutil

        if parts := dateutil.zone_parts(zone):
            ahead = value.utcoffset()
            return ["dateutil", None if ahead is None else ahead // dt.timedelta.resolution, *parts]
    raise TypeError(f"a time zone of type {cls.__qualname__}")


def _zone(parts: Any) -> dt.tzinfo | None:
    match parts:
        case None:
            return None
        case ["fixed", microseconds, *name]:
            return dt.timezone(dt.timedelta(microseconds=microseconds), *name)
        case ["named", key]:
            from zoneinfo import ZoneInfo

            return ZoneInfo(key)
        case ["pydantic", seconds]:
            if (core := sys.modules.get("pydantic_core")) is None:
                return dt.timezone(dt.timedelta(seconds=seconds))
            zone: dt.tzinfo = core.TzInfo(seconds)
            return zone
    raise ValueError("unknown time zone")


def _clock(value: dt.time | dt.datetime) -> list[Any]:
    zone = _zone_parts(value)
    return [value.hour, value.minute, value.second, value.microsecond, value.fold, zone]


def _in_zone(naive: Any, zone: Any) -> Any:
    if zone and zone[0] == "dateutil":
        from snapguard._values.libraries import dateutil

        offset = None if zone[1] is None else dt.timedelta(microseconds=zone[1])
        return dateutil.with_zone(naive, offset, *zone[2:])
    return naive if zone is None else naive.replace(tzinfo=_zone(zone))


def _time(hour: int, minute: int, second: int, micro: int, fold: int, zone: Any) -> Any:
    return _in_zone(dt.time(hour, minute, second, micro, fold=fold), zone)


def _datetime(day: int, *clock: Any) -> Any:
    hour, minute, second, micro, fold, zone = clock
    time = dt.time(hour, minute, second, micro, fold=fold)
    return _in_zone(dt.datetime.combine(dt.date.fromordinal(day), time), zone)


def at_fixed_offset(tree: t.Tree) -> t.Tree:
    """A scalar that can be read without dateutil. The same object if it already can."""
    if t.tag_of(tree) in (t.TIME, t.DATETIME) and tree[-1] and tree[-1][0] == "dateutil":
        return [*tree[:-1], None if tree[-1][1] is None else ["fixed", tree[-1][1]]]
    return tree


def odd_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def odd_text(stored: bytes) -> str:
    return stored.decode("utf-8", "surrogatepass")


_PATHS = {
    cls.__name__: cls for cls in (pathlib.PosixPath, pathlib.PurePosixPath, pathlib.PureWindowsPath)
}

WRITERS: dict[type, tuple[int, Callable[[Any], list[Any]]]] = {
    bytearray: (t.BYTEARRAY, lambda v: [bytes(v)]),
    complex: (t.COMPLEX, lambda v: [v.real, v.imag]),
    decimal.Decimal: (t.DECIMAL, lambda v: [str(v)]),
    uuid.UUID: (t.UUID, lambda v: [v.bytes]),
    real_class(dt.datetime): (t.DATETIME, lambda v: [v.toordinal(), *_clock(v)]),
    real_class(dt.date): (t.DATE, lambda v: [v.toordinal()]),
    dt.time: (t.TIME, _clock),
    dt.timedelta: (t.TIMEDELTA, lambda v: [v.days, v.seconds, v.microseconds]),
    **dict.fromkeys(_PATHS.values(), (t.PATH, lambda v: [type(v).__name__, odd_bytes(str(v))])),
}

READERS: dict[int, Callable[..., Any]] = {
    t.BIG_INT: lambda stored: int.from_bytes(stored, "big", signed=True),
    t.ODD_TEXT: odd_text,
    t.BYTEARRAY: lambda stored: bytearray(memoryview(stored)),
    t.COMPLEX: complex,
    t.DECIMAL: decimal.Decimal,
    t.UUID: lambda stored: uuid.UUID(bytes=stored),
    t.DATETIME: _datetime,
    t.DATE: lambda day: dt.date.fromordinal(day),
    t.TIME: _time,
    t.TIMEDELTA: dt.timedelta,
    t.PATH: lambda kind, stored: _PATHS[kind](odd_text(stored)),
}
