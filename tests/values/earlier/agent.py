"""Release 1.0 ran `calls` once to make run.sgrun, which is never made again."""

import collections
import dataclasses
import datetime as dt
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pydantic
from dateutil import tz

from snapguard import guard

ran = []


class Code(str):
    pass


class Row(dict):
    pass


class Path(list):
    pass


class Settings:
    pass


@dataclasses.dataclass
class Order:
    lines: object
    size: object = range(3)


class Open(pydantic.BaseModel, extra="allow"):
    name: str


def cached():
    order = Order([1])
    order.totals = np.arange(3)
    return order


ZONES = [tz.tzutc(), tz.tzoffset("X", 3600), tz.gettz("Asia/Tokyo"), tz.tzstr("EST5EDT")]
REDUCED = [
    collections.defaultdict(list, a=[1]),
    collections.defaultdict(lambda: 1, {2: collections.defaultdict(int, b=1)}),
    collections.defaultdict(str, user="ana", password="correct horse battery"),
    *(range(5), range(0), range(2**70, 0, -3)),
    *(np.float64(1.5), np.float64(2), np.float64("nan"), np.str_("text"), np.bytes_(b"raw")),
    [np.str_("--token"), "correct horse battery"],
    {np.str_("key"): np.float64(1), "set": {np.str_("a"), "b"}},
    *(dt.datetime(2026, 6, 1, 12, tzinfo=zone) for zone in ZONES),
    *(dt.time(12, n, tzinfo=zone) for n, zone in enumerate(ZONES)),
    *(Code("a"), Row(b=Code("c")), Path([1, Row()])),
    Order(collections.defaultdict(set, a={np.str_("x")})),
    cached(),
    Open(name="a", count=np.int64(3), share=np.float64(0.5), ratio=Fraction(1, 2)),
]
DEFAULT = Settings()


@guard
def echo(value):
    ran.append(value)
    return len(ran)


@guard(ignore="table")
def ignoring(name, table):
    return echo.__wrapped__(name)


@guard(key="name")
def keyed(name, table):
    return echo.__wrapped__(name)


@guard
def defaulted(name, share=Fraction(1, 2), settings=DEFAULT, credentials=None):
    return echo.__wrapped__(name)


def calls():
    table = pd.DataFrame({"a": [1, 2]})
    return [
        *map(echo, REDUCED),
        ignoring("a", table),
        keyed("a", [table, np.int64(1)]),
        defaulted("a"),
        defaulted("b", credentials=SimpleNamespace(user="ana")),
    ]
