import dataclasses
from collections import OrderedDict, deque
from datetime import date

import snapguard
from snapguard import guard
from snapguard._views.diff import diff

HIDDEN = "a redacted value changed"
R = "[redacted]"


@dataclasses.dataclass
class Login:
    user: str
    password: str


@guard(repeat="run")
def tick(): ...


def check(cases):
    """Each case is a value before, a value after, and the changes between them."""
    with snapguard.run("r") as run:
        for before, after, _ in cases:
            for value in (before, after):
                run.memory.cursors = {"x": value}
                tick()
    journal = snapguard.connect()._journals.journal("r")
    for at, (before, after, expected) in enumerate(cases):
        found = [
            (c.path.removeprefix('cursors["x"]'), c.note or c.kind, c.before, c.after)
            for c in diff(journal, 2 * at + 1, 2 * at + 2).changes
        ]
        assert found == expected, (before, after)


def test_a_change_is_found_where_it_is():
    many = list(range(3000))
    check(
        [
            ({"a": 1, "b": 2}, {"b": 2, "a": 1}, []),
            (
                {"a": 1},
                {"b": None},
                [('["a"]', "removed", 1, None), ('["b"]', "added", None, None)],
            ),
            ({1: "a", "1": "b"}, {1: "c", "1": "b"}, [("[1]", "changed", "a", "c")]),
            (["a", "b"], ["new", "a", "b"], [("[0]", "added", None, "new")]),
            (
                list("abcd"),
                list("bcXd"),
                [("[0]", "removed", "a", None), ("[2]", "added", None, "X")],
            ),
            (many, [*many[:9], -1, *many[9:]], [("[9]", "added", None, -1)]),
            ([{"n": 1}], [{"n": 2}], [('[0]["n"]', "changed", 1, 2)]),
            ({1, 2}, {2, 3}, [("", "removed", 1, None), ("", "added", None, 3)]),
            (deque([1]), deque([1, 2]), [("[1]", "added", None, 2)]),
            (Login("a", ""), Login("b", ""), [(".user", "changed", "a", "b")]),
            (1, True, [("", "changed", 1, True)]),
            (float("nan"), float("nan"), []),
        ]
    )


def test_a_change_of_type_or_order_is_a_change():
    note, day = "its type or inner state changed", "2030-01-02"
    check(
        [
            ([1], (1,), [("", note, [1], [1])]),
            (day, date(2030, 1, 2), [("", note, day, day)]),
            ([1], [1.0], [("[0]", "changed", 1, 1.0)]),
            ({1}, {1.0}, [("", "changed", 1, 1.0)]),
            (
                OrderedDict(a=1, b=2),
                OrderedDict(b=2, a=1),
                [("", "changed", {"a": 1, "b": 2}, {"b": 2, "a": 1})],
            ),
        ]
    )


def test_a_changed_credential_shows_as_changed_and_stays_hidden():
    one, two, url = "sk-" + "a" * 20, "sk-" + "b" * 20, "https://me:{}@host/"
    check(
        [
            ({"token": "one"}, {"token": "two"}, [('["token"]', HIDDEN, R, R)]),
            ({"token": "one"}, {"token": "one"}, []),
            ({"auth": {"a": 1}}, {"auth": {"a": 2}}, [('["auth"]', HIDDEN, R, R)]),
            ({}, {"token": "one"}, [('["token"]', "added", None, R)]),
            (Login("a", "one"), Login("a", "two"), [(".password", HIDDEN, R, R)]),
            (["--token", "one"], ["--token", "two"], [("[1]", HIDDEN, R, R)]),
            ([("token", "one")], [("token", "two")], [("[0][1]", HIDDEN, R, R)]),
            ({1: 1, "token": "one"}, {1: 1, "token": "two"}, [('["token"]', HIDDEN, R, R)]),
            (url.format("one"), url.format("two"), [("", HIDDEN, url.format(R), url.format(R))]),
            (
                {one: 1},
                {two: 1},
                [(f'["{R}"]', "removed", 1, None), (f'["{R}"]', "added", None, 1)],
            ),
        ]
    )
