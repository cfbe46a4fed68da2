"""dateutil's time zones, which the datetimes in boto3's replies have."""

import datetime as dt
import importlib
import re
from typing import Any

tz: Any = importlib.import_module("dateutil.tz")
_KEY = r"[A-Za-z][\w+-]*(/[\w+-]+)*"  # `gettz` would also open any path


def zone_parts(zone: Any) -> list[Any] | None:
    """The sort of zone and its name, or None if it cannot be made again."""
    cls = type(zone)
    if cls in (tz.tzutc, tz.tzlocal):
        return [cls.__name__, None]
    if cls is tz.tzoffset:
        return ["tzoffset", zone.tzname(None)]
    if isinstance(zone, tz.tzfile):
        key = getattr(zone, "key", None) or zone._filename.rpartition("zoneinfo/")[2]
        if re.fullmatch(_KEY, key) and tz.gettz(key) == zone:
            return ["tzfile", key]
    return None


def with_zone(naive: Any, offset: dt.timedelta | None, sort: str, name: str | None) -> Any:
    """A time or datetime in its zone. Where this machine's rules differ, it keeps its offset."""
    zone = None
    if sort in ("tzutc", "tzlocal"):
        zone = getattr(tz, sort)()
    elif sort == "tzfile" and re.fullmatch(_KEY, name or ""):
        zone = tz.gettz(name)
    if zone is None or naive.replace(tzinfo=zone).utcoffset() != offset:
        zone = None if offset is None else tz.tzoffset(name, offset)
    return naive.replace(tzinfo=zone)
