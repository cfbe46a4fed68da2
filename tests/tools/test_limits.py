"""Values that are far larger, or deeper, than the memory that they take."""

import pytest

import snapguard
from tests.support import python

PROGRAM = """
import dataclasses, resource, sys, uuid, snapguard
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
sys.setrecursionlimit(10**6)

@dataclasses.dataclass
class Box:
    content: object

def nested(wrap, value, times):
    for _ in range(times):
        value = wrap(value)
    return value

text = "x" * 10**6
values = [
    [text] * 10**4,
    ([{text: 1}] * 10**4,),
    [bytearray(10**6)] * 10**4,
    [1 << 8 * 10**6] * 10**4,
    nested(lambda inner: [inner, inner], uuid.uuid4(), 60),
    nested(lambda inner: Box((inner, inner)), text, 20),
    nested(lambda inner: {"a": inner}, 1, 101_000),
]
take = snapguard.guard(lambda value: "ran", name="take")
give = snapguard.guard(lambda at: values[at], name="give", compensation="undo {result}")
with snapguard.run("r") as run:
    for at, value in enumerate(values):
        assert give(at) is value
        run.memory.cursors["value"] = value
        forget = run.memory.cursors.clear
        for attempt in (lambda: give(-1), forget, lambda: give(at), lambda: take(value)):
            try:
                attempt()
            except snapguard.SnapguardError as error:
                print(type(error).__name__, end=" ")
        print()
    print(take(nested(lambda inner: {"a": inner}, 1, 20_000)))
"""


def test_they_are_turned_down_as_results_memory_and_arguments():
    done = python("-c", PROGRAM)
    assert done.stdout == "LimitExceeded AlreadyDone UsageError \n" * 7 + "ran\n", done.stderr


def test_sets_that_share_their_parts_do_not_stall_a_snapshot():
    send, text, nest = snapguard.guard(lambda: "ran", name="send"), "x" * 10**7, frozenset()
    for _ in range(60):
        nest = frozenset([nest])
    with snapguard.run("r") as run:
        for value in ({(text, n) for n in range(10**5)}, [1 << 8 * 10**6] * 10**5):
            run.memory.cursors["value"] = value
            with pytest.raises(snapguard.LimitExceeded):
                send()
        run.memory.cursors["value"] = nest
        assert send() == "ran"
    [step] = snapguard.inspect("r").steps()
    assert step.memory.cursors == {"value": nest}


def test_a_snapshot_sees_each_change_between_values_that_are_equal():
    note = snapguard.guard(lambda at: None, name="note")
    many = [frozenset([n]) for n in range(100)]
    values = [1, 1.0, True, b"a", bytearray(b"a"), many, {1}, frozenset([1]), [0.0], [-0.0]]
    with snapguard.run("r") as run:
        for at, value in enumerate(values):
            run.memory.cursors["value"] = value
            note(at)
    seen = [step.memory.cursors["value"] for step in snapguard.inspect("r").steps()]
    assert repr(seen) == repr(values)
