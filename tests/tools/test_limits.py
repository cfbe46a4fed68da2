"""Values that are far larger, or deeper, than the memory that they take."""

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
