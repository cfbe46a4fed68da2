"""The values of other libraries in memory, arguments, views and fixtures."""

import collections
import datetime as dt
import ipaddress
import json
import subprocess
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import httpx
import numpy as np
import numpy.typing as npt
import pandas as pd
import pytest
import requests
import stripe
from dateutil import tz

import snapguard
from snapguard import guard
from tests.support import cli, python, script
from tests.values.provider import COOKIE, TOKEN

PASSWORD = "pa55word-of-ana"
LIBRARIES = {"numpy", "pandas", "httpx", "httpx2", "requests", "stripe", "dateutil", "boto3"}


class Study(snapguard.Memory):
    table: pd.DataFrame | None = None
    weights: npt.NDArray[np.float64] | None = None
    count: int = 0
    seen: collections.defaultdict[str, list[int]] | None = None
    options: SimpleNamespace | None = None


@guard
def note(value):
    return value


def test_memory_notices_a_change_in_place():
    first = Study(
        table=pd.DataFrame({"a": range(20)}),
        weights=np.zeros((2, 2)),
        seen=collections.defaultdict(list),
        options=SimpleNamespace(n=1),
    )
    with snapguard.run("r", memory=first) as run:
        note(1)
        note(2)
        memory = run.memory
        memory.table.loc[19, "a"], memory.weights[0, 0], memory.options.n = -1, 5, 2
        memory.seen["x"].append(1)
        memory.count = memory.table.a.sum()
        note(3)
        assert "170" in run.briefing()
    with snapguard.run("r", memory=Study()) as run:
        assert (run.memory.table.a[19], run.memory.weights[0, 0], run.memory.count) == (-1, 5, 170)
        assert run.step(1).memory.table.a[19] == 19 and run.memory.seen["new"] == []
    assert json.loads(cli("diff", "r", 1, 2, "--json").stdout)["changes"] == []
    changes = json.loads(cli("diff", "r", 2, 3, "--json").stdout)["changes"]
    assert {change["path"]: change["note"] for change in changes} == {
        "table": "a part that is not shown changed",
        **dict.fromkeys(["weights", "count", 'seen["x"]', 'options["n"]']),
    }


def test_a_numpy_integer_is_a_target_and_a_position():
    ran = []
    send = guard(lambda lead, n: ran.append(lead), name="send", target="lead", position="n")
    with snapguard.run("r") as run:
        run.ledger.add(np.array([7, 8]), length=np.int64(2))
        for lead, n in [(np.int64(7), np.int64(1)), (7, 1), (np.str_("7"), np.float32(1))]:
            send(lead, n)
        assert (ran, run.ledger[np.int64(7)].position) == ([7], 1)
        with pytest.raises(snapguard.UsageError, match="not bool"):
            send(np.bool_(True), 1)


def test_an_argument_comes_back_with_its_type_and_a_large_one_still_identifies():
    small = [np.int64(3), pd.Timestamp(1), range(2), collections.defaultdict(set), np.arange(2)]
    large = pd.DataFrame({"n": np.arange(300_000), "text": "a"})
    size = guard(lambda table: len(table), name="size")
    with snapguard.run("r") as run:
        note(small)
        assert repr(run.step(1).args["value"]) == repr(small)
        size(large)
        size(large.copy())
        large.loc[299_999, "text"] = "b"
        size(large)
        assert len(run.steps()) == 3
        with pytest.raises(snapguard.NotKept, match="past the limit"):
            run.step(2).args["table"]
    assert "300,000 rows" in cli("show", "r").stdout


def with_credentials(url):
    url = url.replace("//", f"//ana:{PASSWORD}@") + f"/a?api_key={TOKEN}"
    users = pd.DataFrame({"password": [PASSWORD, PASSWORD[::-1]], "user": ["ana", "bo"]})
    return [
        httpx.get(url),
        requests.get(url),
        subprocess.CompletedProcess(["db", "--password", PASSWORD], 0, f'{{"token": "{TOKEN}"}}'),
        users,
        users.astype("category"),
        users.set_index("password"),
        users.iloc[0],
        users.password,
        users.to_records(),
        np.array([url]),
        SimpleNamespace(token=TOKEN, at=dt.datetime(2026, 1, 1, tzinfo=tz.tzutc())),
        collections.defaultdict(str, token=np.str_(TOKEN)),
        stripe.PaymentIntent.construct_from({"id": "pi_1", "client_secret": TOKEN}, PASSWORD),
        {"secret": np.arange(3), "auth": [Fraction(1, 2), ipaddress.ip_address("::1"), np.int8(1)]},
        np.frombuffer(b"pwd=12345678", np.uint8),
    ]


def test_credentials_are_hidden_and_a_fixture_replays(provider):
    @guard
    def fetch():
        return with_credentials(provider.url)

    def program(run):
        for value in (values := fetch()):
            run.memory.cursors["last"] = value
            note(value)
        return values

    with snapguard.run("r") as run:
        real = program(run)
        run.memory.cursors.update(zip("abcdefghijklmnopq", real, strict=False))
        assert run.step(1).result[3].equals(real[3])
    briefing = snapguard.inspect("r").briefing(max_chars=100_000)
    snapguard.connect().export_run("r", "fixture.json", fixture=True)
    views = [cli("show", "r", *step, "--json").stdout for step in ((), [1])]
    views.append(cli("diff", "r", 1, 2, "--json").stdout)
    for text in (briefing, Path("fixture.json").read_text(), *views):
        assert "[redacted]" in text
        assert [one for one in (PASSWORD, PASSWORD[::-1], TOKEN, COOKIE) if one in text] == []

    with snapguard.replay(Path("fixture.json")) as run:
        got = program(run)
    assert list(map(type, got)) == list(map(type, real)) and len(provider.seen) == 2
    for reply in got[:2]:
        assert reply.json()["name"] == "Zoë" and reply.json()["auth"] == {"pin": 0}
    assert got[3].to_dict("list") == {"password": ["[redacted]"] * 2, "user": ["ana", "bo"]}
    assert got[-1].tobytes() == b"pwd=12345678"


def test_showing_a_run_imports_none_of_the_libraries(provider):
    with snapguard.run("r") as run:
        run.memory.cursors["all"] = with_credentials(provider.url)
        note(run.memory.cursors["all"])
    source = f"""
        from snapguard._cli import main
        for command in ("show r 1 --json", "show r", "diff r 0 1", "export r f.json --fixture"):
            sys.argv[1:] = command.split()
            try:
                main()
            except SystemExit as end:
                assert not end.code
        sys.exit(" ".join({LIBRARIES} & set(sys.modules)) or 0)
    """
    done = python(script(source))
    assert (done.returncode, "2 rows, 2 columns" in done.stdout) == (0, True), done.stderr
    assert "<unreadable>" not in done.stdout and "2026-01-01T00:00:00+00:00" in done.stdout
