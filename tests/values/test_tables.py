"""numpy and pandas values come back exactly, and identify a call by what they hold."""

import datetime as dt
import hashlib
import io
import json
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from dateutil import tz

from snapguard._tools.arguments import Argument
from snapguard._values import tree
from snapguard._values.decode import load
from snapguard._values.encode import TooBig, Unstorable, dump
from snapguard._values.show import shown
from tests.support import ROOT, python, script

CSV = """name,team,score,joined,active,note
ana,red,1.5,2026-01-05,True,
bo,blue,,2026-02-06,False,late
cy,red,3.0,2026-02-07,True,é
"""


def people():
    return pd.read_csv(io.StringIO(CSV), parse_dates=["joined"])


def with_attrs():
    frame = people().set_flags(allows_duplicate_labels=False)
    frame.attrs = {"source": ("crm", 2)}
    return frame


RECORD = np.dtype([("id", "<i2"), ("name", "U4"), ("at", "M8[s]"), ("xy", "f4", 2)], align=True)
ARRAYS = {
    "floats": np.array([[1.5, np.nan], [-0.0, np.inf]]),
    **{code: np.arange(3).astype(code) for code in ("?", "i1", "u8", "f2", "c8", ">i4", "g", "G")},
    "thirds": np.arange(3, dtype=np.longdouble) / 3,
    "0-d": np.array(7),
    "0-d text": np.array("a"),
    "0-d object": np.array(None),
    "empty": np.zeros((0, 3)),
    "empty text": np.zeros((0, 3), "U5"),
    "strided": np.arange(24).reshape(2, 3, 4)[:, ::2, ::-1],
    "fortran": np.arange(6).reshape(2, 3).T,
    "broadcast": np.broadcast_to(np.arange(2), (3, 2)),
    "text": np.array([["a", "é\ud83d"], ["", "x\0y"]], "U9"),
    "bytes": np.array([b"a", b"\xff\0b"]),
    "any length": np.array(["a", None], np.dtypes.StringDType(na_object=None)),
    "days": np.array(["2026-01-01", "NaT"], "M8[D]"),
    "spans": np.array([1, -5], "m8[ns]"),
    "objects": np.fromiter([[1, 2], [3, 4], Decimal(1), {"a": None}], object).reshape(2, 2),
    "records": np.array([(1, "ana", "2026-01-01", (1, 2))], RECORD),
    "nested records": np.zeros(2, [("a", [("b", "i4"), ("c", "O")])]),
    "void": np.array([b"ab"], "V2"),
    "recarray": people()[["name", "active"]].to_records(),
}
SCALARS = [
    *(cls(1) for cls in (np.bool_, np.int8, np.int64, np.longlong, np.uint64, np.float16)),
    *(np.float32(0.1), np.float64("nan"), np.complex64(1j), np.longdouble(1) / 3, np.longdouble(2)),
    *(np.str_("a"), np.str_(""), np.bytes_(b"a"), ARRAYS["records"][0], ARRAYS["recarray"][0]),
    *(np.datetime64("2026-03-01", unit) for unit in ("Y", "M", "W", "D", "h", "s", "ns")),
    *(np.datetime64(1, "ns"), np.datetime64("NaT", "s"), np.datetime64("12026-01-01")),
    *(np.timedelta64(-3000, unit) for unit in ("Y", "M", "W", "D", "h", "10s", "us", "ns", "ps")),
    *(pd.NaT, pd.NA, pd.Period("2026-03"), pd.Period("2026Q1"), pd.Interval(0, 1.5, "both")),
    pd.Timestamp("2026-10-25 02:30:00.000000001").tz_localize("Europe/Paris", ambiguous=False),
    pd.Timestamp("2026-01-01", tz=tz.tzutc()).as_unit("s"),
    pd.Timestamp("1500-01-01"),
    *(pd.Timestamp.min, pd.Timestamp.max, pd.Timedelta.min, pd.Timedelta.max),
    *(pd.Timedelta(-1), pd.Timedelta(days=2), pd.Timedelta(np.timedelta64(10**12, "s"))),
]
DAYS = pd.date_range("2026-03-28", periods=3, tz="Europe/Paris", name="day")
TABLES = {
    "csv": people(),
    "json": pd.read_json(io.StringIO('[{"a": [1], "b": {"c": 1}, "d": null}, {"d": "x"}]')),
    "nullable": people().convert_dtypes().reindex([0, 1, 5]),
    "objects": people().astype(object),
    "groupby": people().groupby(["team", "active"]).agg({"score": ["sum", "mean"]}),
    "pivot": people().pivot(index="joined", columns="team", values="score"),
    "unused levels": people().set_index(["team", "note"]).iloc[:2],
    "months": people().groupby(people().joined.dt.to_period("M")).size(),
    "bins": pd.cut(people().score, [0, 2, 4]),
    "counts": pd.cut(people().score, [0, 2, 4]).value_counts(),
    "categories": people().astype({"note": pd.CategoricalDtype(["é", "late", "x"], ordered=True)}),
    "zones": pd.DataFrame({"at": [DAYS[0], pd.NaT, DAYS[2]], "for": DAYS - DAYS[0]}, DAYS),
    "dateutil": pd.Series(DAYS.tz_convert(tz.tzutc())),
    "resampled": people().set_index("joined").score.resample("W").sum(),
    "spans": pd.Series([1, 2], pd.timedelta_range("1h", periods=2, freq="h")),
    "repeated names": pd.DataFrame([[1, "a", 2.5]], ["x"], ["n", "n", 3]),
    "tuple labels": pd.Series([1], pd.Index([(1, 2)], tupleize_cols=False), name=("a", 1)),
    "attrs": with_attrs(),
    "describe": people().describe(),
    "transposed": people().T,
    "row": people().iloc[1],
    "text row": people()[["name", "note"]].iloc[0],
    "column": people().note,
    "dates as objects": pd.Series([dt.datetime(2026, 1, 1)], dtype=object).to_frame(),
    "range": people().iloc[::-2].rename_axis("n"),
    "filtered": people()[people().active],
    "empty": pd.DataFrame(),
    "no rows": people().iloc[:0],
    "no columns": people()[[]],
    "empty series": pd.Series(),
}


def kept(value):
    return load(dump(value, 100, 1 << 24))


def identity(value):
    argument = Argument(value, 100)
    assert not argument.opaque
    return argument.canonical


def show(value):
    return shown(tree.unpack(dump(value, 100, 1 << 24)))


@pytest.mark.parametrize("name", ARRAYS)
def test_an_array_comes_back(name):
    got = kept(value := ARRAYS[name])
    assert (type(got), got.dtype, got.shape) == (type(value), value.dtype, value.shape)
    assert repr(got) == repr(value) and got.flags.writeable
    np.testing.assert_array_equal(got, value, strict=True)
    assert identity(got) == identity(value)
    assert json.loads(json.dumps(show(value)))["shape"] == list(value.shape)


@pytest.mark.parametrize("value", SCALARS, ids=repr)
def test_a_scalar_comes_back(value):
    got = kept(value)
    assert (type(got), repr(got)) == (type(value), repr(value))
    assert getattr(got, "unit", None) == getattr(value, "unit", None)
    assert identity(got) == identity(value)
    assert "<numpy" not in (text := json.dumps(show(value))) and "<pandas" not in text


@pytest.mark.parametrize("name", TABLES)
def test_a_table_comes_back(name):
    got = kept(value := TABLES[name])
    same = getattr(pd.testing, f"assert_{'frame' if value.ndim == 2 else 'series'}_equal")
    same(got, value, check_exact=True, check_index_type=True)
    assert got.equals(value) and got.attrs == value.attrs and repr(got) == repr(value)
    assert list(map(repr, got.axes)) == list(map(repr, value.axes))
    assert identity(got) == identity(value)
    assert f"{len(value)} rows" in json.loads(json.dumps(show(value)))[type(value).__name__]


def test_what_a_column_gives_comes_back():
    frame = TABLES["categories"]
    for value in (frame.columns, frame.name.unique(), frame.note.array, frame.score.array, DAYS):
        assert repr(kept(value)) == repr(value)
    assert repr(kept(frame.joined.array)) == repr(frame.joined.array)


def test_a_restored_frame_can_be_changed():
    got = kept(TABLES["nullable"])
    got.loc[0, ["name", "score"]] = "di", 9
    assert list(got.loc[0, ["name", "score"]]) == ["di", 9]


@pytest.mark.parametrize(
    "value",
    [
        np.ma.masked_array([1], [True]),
        np.array([object()]),
        np.zeros(1, np.dtype("i4", metadata={"a": 1})),
        pd.Series(pd.arrays.SparseArray([1, 0])),
        pd.DataFrame({"a": [iter(())]}),
        pd.bdate_range("2026-01-01", periods=2, freq="C", holidays=["2026-01-02"]),
        type("Table", (pd.DataFrame,), {})(),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_cannot_be_exact_is_refused(value):
    with pytest.raises(Unstorable):
        dump(value, 100, 1 << 20)


@pytest.mark.parametrize("item", [1.5, "a", None])
def test_a_large_array_is_refused_before_it_is_copied(item):
    array = np.broadcast_to(np.array(item), (10**6, 10**5))
    frame = pd.DataFrame(np.zeros((10**5, 50)))
    tracemalloc.start()
    try:
        for value in (array, frame):
            with pytest.raises(TooBig):
                dump(value, 100, 1 << 20)
        assert tracemalloc.get_traced_memory()[1] < 1 << 22
    finally:
        tracemalloc.stop()


def test_a_scalar_counts_as_its_plain_value():
    noon = dt.datetime(2026, 1, 1, 12)
    for value, plain in [
        (np.int64(3), 3),
        (np.uint8(3), 3),
        (np.float32(0.5), 0.5),
        (np.bool_(True), True),
        (np.complex128(1j), 1j),
        (np.datetime64(noon, "ns"), noon),
        (np.datetime64("2026-01-01"), noon.date()),
        (np.timedelta64(2, "h"), dt.timedelta(hours=2)),
        (pd.Timestamp(noon), noon),
        (pd.Timestamp(noon, tz="UTC").tz_convert("Asia/Tokyo"), noon.replace(tzinfo=dt.UTC)),
        (pd.Timedelta(days=-1, seconds=1), dt.timedelta(-1, 1)),
    ]:
        assert identity({value: [value]}) == identity({plain: [plain]})


def test_equal_values_have_one_identity():
    grid, hidden = np.arange(6.0).reshape(2, 3), np.array([False, True])
    pairs = people().set_index(["team", "name"])
    for one, other in [
        (grid, np.asfortranarray(grid)),
        (grid, grid.astype(">f8")),
        (np.array([0.0, np.nan]), -np.array([0.0, np.nan])),
        (np.array(["a"]), np.array(["a"], "U9")),
        (people(), people().set_axis([0, 1, 2])),
        (pd.Series(1, DAYS), pd.Series(1, pd.DatetimeIndex(list(DAYS), name="day"))),
        (pairs.iloc[:1], people().iloc[:1].set_index(["team", "name"])),
        tuple(pd.Series(pd.arrays.IntegerArray(np.array([1, n]), hidden)) for n in (2, 3)),
    ]:
        assert identity(one) == identity(other)


def test_different_values_have_different_identities():
    many = np.array([f"row {n}" for n in range(20_000)], object)
    values = [*ARRAYS.values(), *(TABLES[name] for name in TABLES if name != "attrs")]
    values += [np.zeros(4), np.zeros((2, 2)), np.zeros(4, int), [0] * 4, many, many[::-1]]
    values += [np.arange(1000), np.arange(1000).clip(0, 998), with_attrs(), None, pd.NA, pd.NaT]
    values += [people().rename(columns={"name": "who"}), people().set_axis([0, 1, 3])]
    values += [cls(n) for cls in (pd.Timestamp, pd.Timedelta) for n in (0, 1, 2)]
    values += [1, *(np.timedelta64(1, unit) for unit in ("Y", "M", "ns", "ps"))]
    values += [np.datetime64(1, "ns"), np.datetime64(2, "ns"), np.datetime64(1, "ps")]
    assert len(set(map(identity, values))) == len(values)


@pytest.mark.slow
def test_identity_is_the_same_in_another_process():
    source = """
        import hashlib
        from tests.values.test_tables import ARRAYS, TABLES, identity
        print(hashlib.sha256(identity([ARRAYS, TABLES])).hexdigest())
    """

    done = python(script(f"\n        sys.path.append({str(ROOT)!r})" + source))
    assert done.stdout.strip() == hashlib.sha256(identity([ARRAYS, TABLES])).hexdigest(), done


def test_a_table_is_shown_briefly():
    assert show(TABLES["zones"]) == {
        "DataFrame": "3 rows, 2 columns",
        "index": [f"2026-03-{at}:00:00+00:00" for at in ("27T23", "28T23", "29T22")],
        "at": ["2026-03-27T23:00:00+00:00", "<NaT>", "2026-03-29T22:00:00+00:00"],
        "for": ["0:00:00", "1 day, 0:00:00", "1 day, 23:00:00"],
    }
    assert show(TABLES["bins"]) == {"Series": "3 rows", "values": ["(0, 2]", None, "(2, 4]"]}
    assert show(TABLES["nullable"])["score"] == [1.5, None, None]
    assert show(TABLES["text row"])["values"] == {"name": "ana", "note": "nan"}
    assert show(np.arange(10_000)) == {"shape": [10_000], "values": [*range(10), "…"]}
