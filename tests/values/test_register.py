import collections
import dataclasses
import datetime as dt
import enum
import fractions
import math

import httpx
import numpy as np
import pandas as pd
import pydantic
import pytest

import snapguard
from snapguard import guard, register_type
from snapguard._values import registry, tree
from snapguard._values.decode import Unrestorable, load
from snapguard._values.encode import Unstorable, dump
from tests.support import cli


def define(module=__name__):
    class Money:
        def __init__(self, cents):
            self.cents = cents

        def __eq__(self, other):
            return type(other) is type(self) and other.cents == self.cents

    Money.__module__, Money.__qualname__ = module, "Money"
    return Money


def register(cls, **options):
    register_type(cls, **{"dump": lambda money: money.cents, "load": cls, **options})
    return cls


def stored(value):
    return dump(value, 100, 1 << 20)


def test_it_serves_results_arguments_and_memory():
    Money, ran = register(define()), []

    class Till(snapguard.Memory):
        total: Money | None = None

    @guard
    def charge(amounts):
        ran.append(amounts)
        return {"paid": [Money(amounts[0].cents + np.int64(1))]}

    for _ in range(2):
        with snapguard.run("r", memory=Till()) as run:
            assert [charge([Money(n)]) for n in (1, 2)] == [{"paid": [Money(n)]} for n in (2, 3)]
            run.memory.total = Money(5)
    view = snapguard.inspect("r")
    assert (len(ran), view.step(1).args["amounts"], view.memory.total) == (2, [Money(1)], Money(5))


@pytest.mark.parametrize(
    "cls",
    [
        *(int, str, dict, tuple, type(None), complex, range, dt.datetime, fractions.Fraction),
        *(collections.deque, collections.defaultdict, enum.Enum("E", "a"), snapguard.FileRef),
        *(dataclasses.make_dataclass("D", "a"), pydantic.create_model("M"), pydantic.HttpUrl),
        *(httpx.Response, np.ndarray, np.float64, pd.DataFrame, pd.Timestamp),
    ],
)
def test_a_class_that_is_kept_is_refused(cls):
    with pytest.raises(snapguard.UsageError, match="already keeps"):
        register_type(cls, dump=str, load=cls)


async def later(value):
    return value


@pytest.mark.parametrize(
    "bad",
    [
        *({"cls": cls} for cls in ("Money", list[int], pydantic.SecretStr)),
        *({"dump": None}, {"load": 1}, {"dump": later}),
        *({"name": name} for name in ("", 1, "a\nb", "a" * 201)),
    ],
)
def test_bad_arguments_are_refused(bad):
    with pytest.raises(snapguard.UsageError):
        register_type(**{"cls": define(), "dump": str, "load": str, **bad})


def test_a_subclass_needs_its_own_registration():
    Tip = type("Tip", (register(define()),), {})
    with pytest.raises(Unstorable, match="Tip"):
        stored(Tip(1))
    assert type(load(stored(register(Tip)(1)))) is Tip
    masked = np.ma.MaskedArray
    register_type(masked, dump=lambda v: (v.data, v.mask), load=lambda parts: masked(*parts))
    assert load(stored(masked([1, 2], [True, False]))).tolist() == [None, 2]


@pytest.mark.parametrize("name", [None, "money"])
def test_a_class_that_is_defined_again_takes_over(name):
    old = register(register(define(), name=name), name=name)
    new = register(define(), name=name)
    assert [load(stored(cls(1))) for cls in (old, new)] == [new(1)] * 2


def test_names_do_not_clash():
    ours, theirs = register(define("ours")), register(define("theirs"))
    assert load(stored([ours(1), theirs(1)])) == [ours(1), theirs(1)]
    with pytest.raises(snapguard.UsageError, match="under the name 'Money'"):
        register(ours, name="money")
    register(define("a"), name="money")
    with pytest.raises(snapguard.UsageError, match=r"already registered for a\.Money"):
        register(define("b"), name="money")


@pytest.mark.parametrize(
    ("was", "now", "name"),
    [("__main__", "shop", None), ("shop", "__main__", None), ("a", "b", "Money")],
)
def test_a_class_that_moved_keeps_its_values_and_calls(was, now, name):
    old = register(define(was))
    double = guard(lambda money: type(money)(2 * money.cents), name="double")
    with snapguard.run("r") as run:
        double(old(2))
        registry._by_name.clear()
        new = register(define(now), name=name)
        assert (double(new(2)), len(run.steps())) == (new(4), 1)


def fail(value):
    raise ValueError("the value's own text")


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"dump": fail}, "dump raised ValueError"),
        ({"load": fail}, "load raised ValueError"),
        ({"dump": lambda money: money}, "another of that type"),
        ({"load": int}, "load gives a int"),
        ({"dump": lambda money: 0}, "does not give an equal value"),
        ({"dump": lambda money: [money], "load": lambda data: data[0]}, "nesting"),
    ],
)
def test_a_bad_dump_or_load_keeps_nothing_and_identifies_nothing(options, why, caplog):
    Money = register(define(), **options)
    make, take = guard(lambda: Money(1), name="make"), guard(lambda money: 1, name="take")
    with snapguard.run("r"):
        assert make() == Money(1)
        assert why in caplog.text and "own text" not in caplog.text
        with pytest.raises(snapguard.AlreadyDone):
            make()
        with pytest.raises(snapguard.UsageError, match=why):
            take(Money(1))


def test_a_load_cannot_change_the_original_and_nan_is_no_difference():
    Money = define()
    register_type(Money, dump=vars, load=lambda state: Money(state.pop("cents")))
    money = Money(math.nan)
    assert math.isnan(load(stored(money)).cents) and math.isnan(money.cents)


def test_the_first_call_names_register_type(caplog):
    Money = define()
    with snapguard.run("r") as run:
        guard(lambda: Money(1), name="make")()
        assert "register_type" in caplog.text
        with pytest.raises(snapguard.UsageError, match="register_type"):
            guard(lambda money: 1, name="take")(Money(1))
        run.memory.cursors["total"] = Money(1)
        with pytest.raises(snapguard.SchemaMismatch, match="register_type"):
            guard(lambda: 1, name="other")()
        run.memory.cursors.clear()


def test_a_process_without_the_type_says_so_and_loses_nothing():
    Money = register(define())
    make = guard(lambda: Money(1250), name="make")
    with snapguard.run("r") as run:
        make()
        run.memory.cursors["total"] = [Money(7)]
    saved = registry._by_name.copy()
    registry._by_name.clear()
    with pytest.raises(Unrestorable, match="register_type"):
        load(tree.pack([tree.TAGS[tree.REGISTERED], "this", "s", 1]))
    with (
        pytest.raises(snapguard.SchemaMismatch, match="register_type"),
        snapguard.run("r", memory=snapguard.Memory()),
    ):
        pass
    with pytest.raises(snapguard.NotKept, match="register_type"):
        _ = snapguard.inspect("r").step(1).result
    foreign = snapguard.inspect("r").memory.cursors
    assert foreign == {"total": [{"value": 7}]} and "1250" in cli("show", "r", 1).stdout
    again = stored(foreign)
    registry._by_name.update(saved)
    assert load(again) == {"total": [Money(7)]}
