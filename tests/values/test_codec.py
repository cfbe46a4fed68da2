import collections
import dataclasses
import datetime as dt
import enum
import math
import sys
import typing
import uuid
from decimal import Decimal
from pathlib import Path, PurePosixPath, PureWindowsPath
from zoneinfo import ZoneInfo

import attrs
import msgspec
import pydantic
import pytest
from freezegun import freeze_time
from hypothesis import given, settings
from hypothesis import strategies as st

from snapguard._values import tree
from snapguard._values.canonical import canonical
from snapguard._values.decode import Unrestorable, load
from snapguard._values.encode import Encoder, TooBig, Unstorable, dump
from snapguard._values.identify import Identifier


class Colour(enum.Enum):
    RED = 1
    PAIR = (1, 2)


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Pair(typing.NamedTuple):
    left: object
    right: object = None


@dataclasses.dataclass
class Data:
    value: object


@dataclasses.dataclass(frozen=True, slots=True)
class Doubling:
    value: int

    def __post_init__(self):
        object.__setattr__(self, "value", self.value * 2)


@attrs.define
class Attrs:
    value: object
    _hidden: int = attrs.field(default=0, converter=lambda number: number + 1)


@attrs.frozen(cache_hash=True)
class CachedHash:
    value: int


class Struct(msgspec.Struct):
    value: object


class Model(pydantic.BaseModel, extra="allow"):
    value: typing.Any = None
    _note: str = "private"


class Parsed(pydantic.BaseModel):
    at: dt.datetime
    link: pydantic.HttpUrl


T = typing.TypeVar("T")


class Page(pydantic.BaseModel, typing.Generic[T]):
    items: list[T]


def round_trip(value):
    return load(dump(value, 100, 1 << 24))


def identity(value):
    return canonical(Identifier(100).encode(value))


def assert_exact(got, wanted):
    assert type(got) is type(wanted)
    if isinstance(wanted, dict):
        assert_exact(list(got.items()), list(wanted.items()))
    elif isinstance(wanted, (list, tuple, collections.deque)):
        for one, other in zip(got, wanted, strict=True):
            assert_exact(one, other)
    elif isinstance(wanted, (set, frozenset)):
        assert sorted(map(repr, got)) == sorted(map(repr, wanted)) or got == wanted
    elif isinstance(wanted, (Data, Struct, Model, Attrs)):
        assert_exact(got.value, wanted.value)
    else:
        assert repr(got) == repr(wanted)


any_text = st.text(st.characters())
hashable = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(2**80), 2**80),
    st.floats(allow_nan=False),
    any_text,
    st.binary(),
    st.dates(),
    st.times(),
    st.datetimes(timezones=st.sampled_from([None, dt.UTC, ZoneInfo("Europe/Paris")])),
    st.timedeltas(),
    st.decimals(allow_nan=False),
    st.uuids(),
    st.sampled_from([*Colour, Path("a/b"), PureWindowsPath("c:/x")]),
)
values = st.recursive(
    hashable | st.floats() | st.builds(bytearray, st.binary()),
    lambda inner: st.one_of(
        st.lists(inner),
        st.lists(inner).map(tuple),
        st.sets(hashable),
        st.frozensets(hashable),
        st.dictionaries(hashable | st.tuples(hashable), inner),
        st.dictionaries(any_text, inner),
        st.builds(Pair, inner, inner),
        *(st.builds(cls, value=inner) for cls in (Data, Struct, Attrs)),
        inner.map(lambda value: Model(value=value)),
    ),
    max_leaves=10,
)
seeded = settings(max_examples=200, derandomize=True, deadline=None, database=None)


@seeded
@given(values)
def test_any_supported_value_comes_back_equal_and_of_the_same_type(value):
    assert_exact(round_trip(value), value)
    assert identity(round_trip(value)) == identity(value)


json_like = st.recursive(
    st.sampled_from([None, True, False, 0, 1, 2, 1.5, "", "1", "a", b"1", 2**70]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=4,
)


def respelled(value):
    if isinstance(value, dict):
        return {key: respelled(item) for key, item in reversed(value.items())}
    if isinstance(value, list):
        return tuple(map(respelled, value))
    return float(value) if type(value) is int else value


def meaning(value):
    if isinstance(value, dict):
        return ("dict", sorted((key, meaning(item)) for key, item in value.items()))
    if isinstance(value, list):
        return ("list", [meaning(item) for item in value])
    return (type(value).__name__, repr(value))


@seeded
@given(json_like, json_like)
def test_identity_is_equal_exactly_when_the_meaning_is(one, other):
    assert identity(respelled(one)) == identity(one)
    assert (identity(one) == identity(other)) == (meaning(one) == meaning(other))


@pytest.mark.parametrize(
    "value",
    [
        Doubling(2),
        Attrs(1, 5),
        CachedHash(3),
        Access.READ | Access.WRITE,
        Model(value=(1, 2), other={3}),
        Parsed(at="2026-01-01T00:00:00+02:00", link="https://example.com/a"),
        Page[int](items=[1]),
        pydantic.RootModel[list[int]]([1]),
        collections.OrderedDict(b=1, a=2),
        collections.Counter("aab"),
        collections.deque([1], maxlen=3),
        dt.datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris")),
        dt.datetime(2026, 1, 1, tzinfo=dt.timezone(dt.timedelta(hours=1), "CET")),
        [Decimal("1.10"), uuid.UUID(int=5), PurePosixPath("/\udcff"), -0.0, math.inf, 1j],
        {"__type__": "tuple", "value": [1]},
        [[1, b""], {"code": 1, "data": b""}],
    ],
    ids=lambda value: type(value).__name__,
)
def test_awkward_values_are_exact(value):
    got = round_trip(value)
    assert (got, type(got), repr(got)) == (value, type(value), repr(value))


def test_pydantic_keeps_which_fields_were_set_and_private_state():
    model = Model()
    model._note = "changed"
    got = round_trip(model)
    assert (got.model_fields_set, got._note) == (set(), "changed")


def test_frozen_time_is_stored_as_the_real_types():
    with freeze_time("2026-03-01 12:00"):
        stored = dump([dt.datetime.now(), dt.date.today()], 100, 1000)
    assert_exact(load(stored), [dt.datetime(2026, 3, 1, 12), dt.date(2026, 3, 1)])


class Text(str):
    pass


@dataclasses.dataclass
class DictWithFields(dict):
    value: int


@pytest.mark.parametrize(
    "value",
    [
        object(),
        Text("a"),
        collections.defaultdict(lambda: 1),
        DictWithFields(1),
        collections.namedtuple("Pair", "left right", module=__name__)(1, 2),
        Data(iter([])),
        msgspec.msgpack.Ext(1, b""),
        int,
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_cannot_be_exact_is_refused(value):
    with pytest.raises(Unstorable, match="type"):
        dump([value], 100, 1000)


def test_cycles_depth_and_shared_parts_are_refused():
    cycle, deep, wide = [], 1, [1]
    cycle.append(cycle)
    for _ in range(100):
        deep = [deep]
    for _ in range(60):
        wide = [wide, wide]
    assert round_trip(deep) == deep
    for value in (cycle, [deep], wide):
        with pytest.raises(TooBig):
            dump(value, 100, 10_000)


@pytest.mark.parametrize(
    ("module", "name"), [("this", "s"), ("subprocess", "Popen"), ("builtins", "eval")]
)
def test_stored_data_imports_nothing_and_builds_only_data_classes(module, name):
    for tag, rest in ((tree.OBJECT, [{}, {}]), (tree.ENUM, ["x"]), (tree.URL, ["x"])):
        with pytest.raises(Unrestorable):
            load(tree.pack([tree.TAGS[tag], module, name, *rest]))
    assert "this" not in sys.modules


def test_a_class_that_changed_shape_is_refused():
    def define(*fields):
        return dataclasses.make_dataclass("Shape", fields, namespace={"__module__": "nowhere"})

    stored = dump(define("a")(1), 100, 1000)
    changed = define("a", "b")
    dump(changed(1, 2), 100, 1000)
    with pytest.raises(Unrestorable, match="changed"):
        load(stored)


def test_identity_follows_meaning():
    noon = dt.datetime(2026, 1, 1, 12, tzinfo=dt.UTC)
    assert identity(noon) == identity(noon.astimezone(ZoneInfo("Asia/Tokyo")))
    assert identity(Decimal("1.0")) == identity(Decimal("1.00"))
    assert identity({1, "a", 2.0}) == identity(frozenset(["a", 2, 1]))
    assert identity(Model()) == identity(Model(value=None))
    different = [1, True, "1", b"1", Decimal(1), Colour.RED, [1], {1}, Data(1), Struct(1), Pair(1)]
    different += [2**53 + 1, float(2**53), Model(value=1), Model(value=1, more=2)]
    different += [Decimal("1." + "0" * 40 + "1"), {1: 1}, {"1": 1}, {True: 1}]
    assert len(set(map(identity, different))) == len(different)


TEXTS = st.sampled_from(["", "a", "\xe9" * 200, "\ud83d"])
FLAT = st.none() | st.booleans() | st.integers() | st.floats() | st.binary() | TEXTS


@given(
    FLAT | st.lists(FLAT) | st.dictionaries(TEXTS | st.integers(), FLAT),
    st.integers(0, 2),
    st.integers(0, 1000),
)
def test_a_flat_value_is_stored_or_refused_as_a_walk_would(value, depth, size):
    try:
        walked = tree.pack(Encoder(depth, size).encode(value))
    except TooBig:
        walked = None
    if walked is None or len(walked) > size:
        with pytest.raises(TooBig):
            dump(value, depth, size)
    else:
        assert dump(value, depth, size) == walked
