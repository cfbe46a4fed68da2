import base64
import collections
import copy
import dataclasses
import datetime as dt
import decimal
import json
import os
import shutil
import uuid
from contextlib import suppress
from pathlib import Path

import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import snapguard
from snapguard import guard
from snapguard._journal import fixture_format
from snapguard._journal.fixture import open_fixture
from snapguard._model import records as r
from snapguard._values import tree
from tests.admin.keeping import command, make_run, send
from tests.support import KILLED, effects, python, script

PASSWORD, SESSION, TOKEN = "hunter2-horse", "s3ss10n-0f-t0day", "ghp_" + "a1B2" * 9


@dataclasses.dataclass
class Point:
    x: int


class Agent(snapguard.Memory):
    credentials: dict[str, int] = msgspec.field(default_factory=dict)
    pin_secret: int = 0


def freeze(run_id="r"):
    """The fixture's text, with the store and the key gone."""
    command("export", run_id, "f.json", "--fixture")
    shutil.rmtree("store", ignore_errors=True)
    os.environ["SNAPGUARD_STORE"] = "absent"
    del os.environ["SNAPGUARD_KEY"]
    return Path("f.json").read_text()


@guard(target="host")
def visit(host):
    return send(host)


def crawl():
    seen = []
    with snapguard.run("r", pins={"model": "m1"}) as run:
        run.ledger.add(["a", "nobody", "c", "d"])
        run.ledger.block("d", "too slow")
        run.memory.plan = [f"step {n}" for n in range(700)]
        for entry in run.ledger.pending():
            try:
                seen.append(visit(entry.target))
            except ConnectionError as error:
                seen.append(str(error))
            run.memory.cursors[entry.target] = len(seen)
        seen += [send("bo", "x" * 5000), send("bo", "x" * 5000)]
        steps = [(s.tool, s.status, s.idempotency_key, s.parent) for s in run.steps()]
        return seen, steps, run.memory, run.ledger.counts(), run.pins


def test_it_replays_as_the_original_did_with_no_store_or_key(any_store):
    original, done = crawl(), effects()
    # A replay starts from its first step's snapshot, which names that step's tool.
    original[2].next_tool = "visit"
    assert '"no reply"' in freeze()
    with snapguard.replay("f.json"):
        assert crawl() == original
    with snapguard.replay(Path("f.json"), from_step=5) as run:
        assert run.memory.cursors == {"a": 1, "nobody": 2}
        with pytest.raises(snapguard.ReplayDiverged):
            send("someone new")
    assert effects() == done
    assert not Path("absent").exists()


def test_a_killed_run_replays_in_a_child_process():
    agent = script("""
        @guard
        def charge():
            effect("charged")
            die()

        with snapguard.run("r"):
            charge()
    """)
    assert python(agent).returncode == KILLED
    freeze()
    with snapguard.replay("f.json"):
        assert "DirtyStep" in python(agent).stderr
    assert effects() == ["charged"]


def test_values_come_back_exactly():
    value = [
        *(None, True, 1, 1.0, -0.0, float("inf"), 2**80, "é\0\u2028", "\ud800", bytes(range(256))),
        *((1, [2]), {3}, frozenset(), {1: 2}, collections.deque([1], 3), bytearray(b"a"), 1j),
        *({"$tuple": [1]}, {"$dict": {"$bytes": "a"}}, {}, {"": 1}, Point(1), Path("/a")),
        *(dt.datetime(2024, 1, 2, tzinfo=dt.UTC), decimal.Decimal("1.10"), uuid.UUID(int=5)),
    ]
    give = guard(lambda: value, name="give")
    with snapguard.run("r"):
        give()
    freeze()
    with snapguard.replay("f.json"):
        assert (got := give()) is not value
    assert repr(got) == repr(value)


def test_every_tag_has_its_name():
    names = [fixture_format.to_json([tag]).popitem()[0] for tag in tree.TAGS.values()]
    assert [getattr(tree, name[1:].upper()) for name in names] == list(tree.TAGS)


@guard(compensation="log {user} out")
def login(user, password):
    return {"token": SESSION, "said": f"welcome, {password}!", "auth": {"tries": [1, 2]}}


@guard
def fetch(page, sid):
    return f"page {page} " + "." * 5000 + TOKEN


@guard(target="url")
def ping(url):
    raise ConnectionError(f"cannot reach {url} in session {SESSION}")


def browse(password):
    with snapguard.run("r", memory=Agent, pins={"api_key": "pinned-secret"}) as run:
        run.memory.credentials = {"safe": 424242}
        run.memory.pin_secret = 868686
        reply = login("ana", password)
        run.memory.last_decision = reply["said"]
        run.memory.cursors["sid"] = reply["token"]
        page = fetch(1, reply["token"])
        for entry in run.ledger.pending():
            with suppress(ConnectionError):
                ping(entry.target)
        return reply, page[:6], run.ledger.counts()


@pytest.fixture
def browsed():
    with snapguard.connect().operate("r", create=True) as run:
        run.ledger.add(["ftp://ana:first-pass@a/", "ftp://ana:other-pass@a/"])
    return browse(PASSWORD)


def test_no_credential_host_or_key_is_left(any_store, browsed):
    store = snapguard.connect()
    data_key = store._journals.keyring().unwrap("r", store._journals.backend.open("r").header())
    keys = [os.environ["SNAPGUARD_KEY"], base64.b64encode(data_key).decode(), data_key.hex()]
    text = freeze()
    hidden = [PASSWORD, SESSION, TOKEN, "pinned-secret", "first-pass", "other-pass", *keys]
    hidden += [": 424242", ": 868686", f'"{os.uname().nodename}"', f" {os.getpid()},"]
    assert [secret for secret in hidden if secret in text] == []
    assert "log ana out" in text


def test_a_redacted_run_still_replays_with_any_credential(browsed):
    freeze()
    with snapguard.replay("f.json"):
        reply, page, counts = browse("a stand-in")
        assert login("ana", "another") == reply
    assert reply == {
        "token": "[redacted]",
        "said": "welcome, [redacted]!",
        "auth": {"tries": [0, 0]},
    }
    assert (page, counts) == browsed[1:]
    with snapguard.replay("f.json", from_step=2), snapguard.run("r", memory=Agent) as run:
        assert run.memory.credentials == {"safe": 0}
        assert login("ana", "a stand-in") == reply


def test_no_digest_confirms_a_guessed_credential(browsed):
    journal = snapguard.connect()._journals.journal("r")
    first, second, *pings = journal.read(lambda state: [s.began for s in state.steps()])
    telling = [first.identity[0], second.identity[0], *(began.identity[0] for began in pings)]
    telling += [began.arguments for began in (first, second, *pings)]
    text = freeze()
    assert [d for d in telling if base64.b64encode(d[:6]).decode() in text] == []
    assert base64.b64encode(first.identity[-1]).decode() in text
    assert "outside_key" not in text


def unlocking(**options):
    def unlock(user, card, pin):
        return "open"

    unlock = guard(unlock, redact="pin", **options)
    with snapguard.run("r") as run, run.scope("evening"):
        unlock("ana", {"door": "front", "password": "abc"}, "4711")
    return unlock


@pytest.mark.parametrize(
    "key",
    [
        "pin",
        "card",
        ("user", "card.password"),
        lambda pin: pin,
        lambda user, pin: f"{user}:{pin}",
        lambda card: card,
    ],
)
def test_a_credential_in_the_key_leaves_no_digest_and_is_announced(key, caplog):
    unlocking(key=key)
    journal = snapguard.connect()._journals.journal("r")
    identity = journal.read(lambda state: state.step(1).began.identity)
    text = freeze()
    left = [digest for digest in identity if base64.b64encode(digest).decode() in text]
    assert (left, "identifies step 1" in caplog.text) == ([], True)


@pytest.mark.parametrize("key", ["user", ("user", "card.door"), lambda user, card, pin: user])
def test_a_credential_beside_the_key_does_not_stop_a_replay(key, caplog):
    unlock = unlocking(key=key)
    freeze()
    with snapguard.replay("f.json") as run, run.scope("evening"):
        assert unlock("ana", {"door": "front", "password": "x"}, "0000") == "open"
    assert "identifies step" not in caplog.text


def test_a_scoped_call_with_only_its_key_and_a_credential_replays():
    login = guard(lambda user, password: "in", name="login", key="user")
    with snapguard.run("r") as run, run.scope("evening"):
        login("ana", PASSWORD)
    freeze()
    with snapguard.replay("f.json") as run, run.scope("evening"):
        assert login("ana", "a stand-in") == "in"


def test_a_hooks_ticket_and_the_fence_are_left_out():
    with snapguard.run("r", allow_paths=["/srv/private"]):
        pass
    ticket = '["c", ["s", "a", ["", "web7", 1]]]'
    hooked = r.Began(1, "Bash", (b"id",), b"", b"key", None, ticket=ticket)
    snapguard.connect()._journals.journal("r").transact(
        lambda draft: draft.add(hooked, r.Intent({}))
    )
    text = freeze()
    assert ("web7" in text, "allow_paths" in text) == (False, False)
    with snapguard.replay("f.json", from_step=2) as run:
        assert run.step(1).tool == "Bash"


def test_a_fixture_replaces_only_one_of_the_same_run():
    make_run("r")
    make_run("r2")
    command("export", "r", "f.json", "--fixture")
    of_1_0 = json.loads(Path("f.json").read_text()) | {"snapguard_fixture": 1}
    Path("f.json").write_text(json.dumps(of_1_0, indent=4))
    Path("test_it.py").write_text('assert document["snapguard_fixture"] == 1')
    assert "left alone" in command("export", "r2", "f.json", "--fixture", code=1)
    assert "left alone" in command("export", "r", "test_it.py", "--fixture", code=1)
    command("export", "r", "f.json", "--fixture")


def test_a_result_that_was_not_stored_leaves_no_hash_or_size():
    dump = guard(lambda: "1234", name="dump", store_result=False)
    with snapguard.run("r"):
        dump()
    (ended,) = [r for r in json.loads(freeze())["records"] if r["kind"] == "Ended"]
    assert list(ended["detail"]["result"]) == ["lost"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_it_survives_an_editor(encoding):
    make_run()
    text = json.dumps(json.loads(freeze()), indent=4, sort_keys=True)
    Path("f.json").write_text(text, encoding, newline="\r\n")
    with snapguard.replay("f.json"):
        assert send("ana")["to"] == "ana"


def test_a_bad_fixture_says_what_is_wrong():
    make_run()
    command("export", "r", "sealed")
    text = freeze()
    cases = {
        "encrypted export": Path("sealed").read_bytes(),
        "not JSON": text[:-20].encode(),
        "it is not JSON": b"[" * 100_000,
        "not a fixture": b"[]",
        "Upgrade": text.replace('fixture": 2', 'fixture": 99').encode(),
        "record 4: 'Begun' is no kind": text.replace("Began", "Begun").encode(),
        "record 5: it refers": text.replace('"step": 1', '"step": 9').encode(),
        "identity_key": text.replace("identity_key", "key", 1)
        .replace('"key"', '"run_id"')
        .encode(),
    }
    for cause, content in cases.items():
        Path("bad").write_bytes(content)
        with pytest.raises(snapguard.SnapguardError, match=cause), snapguard.replay("bad"):
            pass
    os.truncate("bad", fixture_format.LARGEST_FIXTURE + 1)
    with pytest.raises(snapguard.LimitExceeded):
        open_fixture("bad")


def test_a_fixture_too_large_to_open_is_not_written(monkeypatch):
    make_run()
    monkeypatch.setattr(fixture_format, "LARGEST_FIXTURE", 13_000)
    assert "too large" in command("export", "r", "f.json", "--fixture", code=1)
    assert list(Path().glob("*f.json*")) == []


def test_an_edited_fixture_opens_or_is_refused_cleanly():
    with snapguard.run("r", pins={"a": (1,)}) as run:
        run.ledger.add(["a"])
        visit("a")
    good = json.loads(freeze())
    odd = [None, -1, 7, 2**70, 1e308, "", "\ud800", [], {}, [[]], {"$object": []}, {"$set": 1}]

    def places(node, path=()):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield (*path, key)
            if isinstance(node[key], (dict, list)):
                yield from places(node[key], (*path, key))

    @settings(
        max_examples=250,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.sampled_from(list(places(good))), st.sampled_from(odd))
    def fuzz(path, value):
        node = document = copy.deepcopy(good)
        for key in path[:-1]:
            node = node[key]
        node[path[-1]] = value
        Path("edited").write_text(json.dumps(document))
        try:
            journal = open_fixture("edited")
        except snapguard.SnapguardError as error:
            assert "edited" in str(error)
        else:
            assert journal.tip.seq == len(document["records"])

    fuzz()
