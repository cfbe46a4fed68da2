"""A call that release 1.0 recorded is found, although its arguments can now be kept exactly."""

from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

import snapguard
from tests.values.earlier import agent


@pytest.fixture(autouse=True)
def nothing_ran():
    agent.ran.clear()


@pytest.mark.parametrize("is_registered", [False, True])
def test_every_call_is_found(is_registered, caplog):
    snapguard.connect().import_run(Path(agent.__file__).with_name("run.sgrun"))
    if is_registered:
        for cls in (agent.Code, agent.Row, agent.Path):
            snapguard.register_type(cls, dump=cls.__base__, load=cls)
        snapguard.register_type(agent.Settings, dump=vars, load=lambda _: agent.Settings())
    with snapguard.run("earlier"):
        assert agent.calls() == list(range(1, 32))
    assert (agent.ran, caplog.messages) == ([], [])


def test_registering_in_the_middle_of_a_run_finds_its_calls():
    with snapguard.run("r") as run:
        first = agent.calls()
        for cls in (agent.Code, agent.Row, agent.Path):
            snapguard.register_type(cls, dump=lambda v: [type(v).__base__(v)], load=wrapped(cls))
        assert agent.calls() == first and len(agent.ran) == len(first)
        step = run.step(agent.echo(agent.Row(new=agent.Code("d"))))
        assert list(map(type, [row := step.args["value"], row["new"]])) == [agent.Row, agent.Code]


def wrapped(cls):
    return lambda data: cls(data[0])


def test_values_that_differ_beyond_their_earlier_spelling_never_count_as_one():
    class Tagged(str):
        __slots__ = ("tag",)

    def tagged(text, tag):
        (value := Tagged(text)).tag = tag
        return value

    snapguard.register_type(Tagged, dump=lambda v: (str(v), v.tag), load=lambda v: tagged(*v))
    with snapguard.run("r"):
        for one, other in [
            (tagged("a", 1), tagged("a", 2)),
            (agent.Open(name="a", count=np.int64(3)), agent.Open(name="a", count=np.int64(4))),
        ]:
            assert agent.echo(one) == agent.echo(one)
            with pytest.raises(snapguard.AmbiguousCall, match="differs beyond"):
                agent.echo(other)
        agent.defaulted("a", Fraction(1, 3))
        agent.defaulted("a", Fraction(1, 4))
    assert len(agent.ran) == 4
