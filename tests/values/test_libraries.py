"""The values of the standard library, HTTP clients, dateutil and Stripe come back."""

import collections
import datetime as dt
import ipaddress
import subprocess
import sys
import time
from fractions import Fraction
from types import SimpleNamespace

import httpx
import pytest
import requests
import stripe
from dateutil import tz

import snapguard
from snapguard._values import tree
from snapguard._values.decode import Foreign, Unrestorable, load
from snapguard._values.encode import Unstorable, dump
from snapguard._values.show import shown
from tests.values.provider import COOKIE

STRIPE_KEY = "made-up-key-for-stripe"


def stored(value):
    return dump(value, 100, 1 << 20)


def kept(value):
    return load(stored(value))


@pytest.mark.parametrize(
    "value",
    [
        collections.defaultdict(list, {"a": [collections.defaultdict(int, {(1, 2): 3})]}),
        collections.defaultdict(collections.Counter),
        collections.defaultdict(None, a=1),
        SimpleNamespace(b=SimpleNamespace(), a={Fraction(-(10**30), 7): range(2**70, 0, -3)}),
        {range(0), 1j},
        *map(ipaddress.ip_address, ["10.0.0.1", "fe80::1%eth0"]),
        *map(ipaddress.ip_network, ["10.0.0.0/8", "::/0"]),
        *map(ipaddress.ip_interface, ["10.0.0.1/8", "::1/64"]),
        dt.datetime(2026, 1, 1, tzinfo=tz.tzutc()),
        dt.datetime(2026, 1, 1, tzinfo=tz.tzlocal()),
        dt.datetime(2026, 1, 1, tzinfo=tz.tzoffset("BRT", -10800)),
        dt.datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=tz.gettz("Europe/Paris")),
        dt.time(1, tzinfo=tz.tzoffset(None, 60)),
        dt.time(1, tzinfo=tz.gettz("Europe/Paris")),
    ],
    ids=lambda value: type(value).__name__,
)
def test_it_comes_back_equal(value):
    got = kept(value)
    assert (got, type(got)) == (value, type(value))
    assert repr(got) == repr(value) or type(value) is set


def test_local_time_is_the_same_moment_on_a_machine_in_another_zone(monkeypatch):
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", "AAA-9")
            time.tzset()
            content = stored(noon := dt.datetime(2026, 1, 1, 12, tzinfo=tz.tzlocal()))
            patch.setenv("TZ", "BBB+5")
            time.tzset()
            assert load(content) == noon == dt.datetime(2026, 1, 1, 3, tzinfo=dt.UTC)
    finally:
        time.tzset()


@pytest.mark.parametrize("text", [False, True])
def test_a_completed_process_comes_back(text):
    done = subprocess.run("echo a; echo b >&2; exit 3", shell=True, capture_output=True, text=text)
    got = kept(done)
    assert (type(got), vars(got)) == (type(done), vars(done))
    with pytest.raises(subprocess.CalledProcessError):
        got.check_returncode()


@pytest.fixture(params=["httpx", "httpx2", "requests"])
def client(request):
    return pytest.importorskip(request.param, reason="it needs the `dev` extra")


@pytest.mark.parametrize("path", ["/a?b=%20", "/gzip", "/latin", "/204", "/429"])
def test_a_response_comes_back(client, provider, path):
    sent = client.post(provider.url + path, json={"a": "only-sent"}, headers={"X": "only-sent"})
    got = kept(sent)
    assert type(got) is type(sent) and b"only-sent" not in stored(sent)
    for name in (
        "status_code",
        "headers",
        "content",
        "text",
        "encoding",
        "url",
        "elapsed",
        "links",
    ):
        assert getattr(got, name) == getattr(sent, name)
    assert (got.request.method, got.cookies["session"], repr(got)) == ("POST", COOKIE, repr(sent))
    if client is requests:
        assert (got.ok, b"".join(got.iter_content(3))) == (path != "/429", sent.content)
    else:
        assert (got.is_success, b"".join(got.iter_bytes())) == (path != "/429", sent.content)
        assert got.headers.get_list("link") == ["<a>", "<b>"]
    if path == "/429":
        with pytest.raises(Exception, match=r"429.*Too Many Requests"):
            got.raise_for_status()
    else:
        got.raise_for_status()
    if path not in ("/latin", "/204"):
        assert got.json()["name"] == "Zoë"
    got.close()
    assert stored(got) == stored(sent)


def test_a_response_that_was_made_by_hand_comes_back():
    assert kept(httpx.Response(201, json=[1])).json() == [1]
    (made := requests.Response()).status_code, made._content = 201, b"[1]"
    assert (kept(made).status_code, kept(made).json()) == (201, [1])


@pytest.mark.parametrize(
    ("body", "seen"),
    [
        (b'{"token": "x", "auth": null}', {"token": "[redacted]", "auth": None}),
        (b'["\\ud83d"]', '["\\ud83d"]'),
        (b"[" * 3000, "[" * 2000 + "…"),
        (b"user=ana&password=x", "user=ana&password=[redacted]"),
        (b"\x89PNG\0", "<5 bytes>"),
    ],
    ids=["json", "odd json", "long", "form", "binary"],
)
def test_a_body_is_shown_readably(body, seen):
    assert shown(tree.unpack(stored(httpx.Response(200, content=body))))["body"] == seen


def test_an_unread_response_is_left_unread_and_the_first_call_warns(provider, caplog):
    with snapguard.run("r"), httpx.Client() as client:
        request = client.build_request("GET", provider.url)
        one = snapguard.guard(lambda: client.send(request, stream=True), name="one")()
        two = snapguard.guard(lambda: requests.get(provider.url, stream=True), name="two")()
        assert b"Zo" in b"".join(one.iter_raw()) and b"Zo" in two.raw.read()
    assert caplog.text.count("a response whose body has not been read") == 2


def test_stripe_objects_come_back_without_their_key(provider, monkeypatch):
    monkeypatch.setattr(stripe, "enable_telemetry", False)
    client = stripe.StripeClient(
        STRIPE_KEY, base_addresses={"api": provider.url}, stripe_account="acct_1"
    )
    api = getattr(client, "v1", client)
    made = [api.customers.create(), api.checkout.sessions.create(), api.refunds.create()]
    made.append(api.charges.list({"customer": "cus_1"}, {"api_key": STRIPE_KEY}))
    assert STRIPE_KEY.encode() not in stored(made)
    customer, session, refund, charges = got = kept(made)
    assert got == made and list(map(type, got)) == list(map(type, made))
    assert list(map(str, got)) == list(map(str, made))
    assert (customer.api_key, customer.stripe_account) == (None, "acct_1")
    assert (customer.address.city, type(refund.charge)) == ("Oslo", stripe.Charge)
    assert type(session.automatic_tax) is stripe.checkout.Session.AutomaticTax
    assert [charge.metadata["order"] for charge in charges] == ["7"]

    monkeypatch.setattr(stripe, "api_key", STRIPE_KEY)
    monkeypatch.setattr(stripe, "api_base", provider.url)
    kept(made[-1]).next_page()
    assert provider.seen[-1] == "GET /v1/charges?customer=cus_1&starting_after=ch_1"


@pytest.mark.parametrize(
    "value",
    [
        dt.datetime(2026, 1, 1, tzinfo=tz.tzstr("EST5EDT")),
        SimpleNamespace(a=object()),
        type("Mine", (httpx.Response,), {})(200),
        type("Mine", (stripe.Customer,), {})(),
        httpx.Request("GET", "http://127.0.0.1"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_cannot_be_exact_is_refused(value):
    with pytest.raises(Unstorable):
        stored(value)


@pytest.mark.parametrize(
    "parts",
    [
        ("this.s", None, None, None),
        ("subprocess.Popen", ["true"], None, None),
        ("collections.defaultdict", {}, "this.s", None),
        *(("stripe.StripeObject", {}, name, {}) for name in ("StripeClient", "os.this", "this")),
    ],
)
def test_stored_data_chooses_no_import_and_no_class(parts):
    with pytest.raises(Unrestorable):
        load(tree.pack([tree.TAGS[tree.LIBRARY], *parts]))
    assert "this" not in sys.modules


def test_a_process_without_the_library_stores_the_value_again_unchanged(monkeypatch):
    content = stored({"reply": SimpleNamespace(of=httpx.Response(200, text="a"))})
    monkeypatch.setitem(sys.modules, "httpx", None)
    with pytest.raises(Unrestorable, match="needs httpx"):
        load(content)
    assert stored(load(content, Foreign)) == content
