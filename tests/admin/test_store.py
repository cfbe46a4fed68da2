import snapguard
from tests.admin.keeping import make_run
from tests.support import python


def test_the_views_are_methods_too(any_store):
    make_run("a")
    with snapguard.run("b") as run:
        run.memory.goal = "another"
    store = snapguard.connect()
    assert [run.id for run in store.runs()] == ["b", "a"]
    assert (store.stats().calls, store.stats("b").calls) == (2, 0)
    assert store.diff("a", 1, 2).changes == []
    assert "goal" in [change.path for change in store.diff("a", 1, None, other_run="b").changes]


def test_import_loads_none_of_the_operations():
    code = "import sys; from snapguard import *; print(*sys.modules)"
    loaded = python("-c", code).stdout.split()
    assert [name for name in loaded if "snapguard._admin." in name] == ["snapguard._admin.store"]
