import pytest
import stripe
from stripe._request_metrics import RequestMetrics

from tests.tools.clients.service import DIE, DROP, Reply, redirect


@pytest.fixture(autouse=True)
def no_account(monkeypatch):
    monkeypatch.setattr(stripe, "enable_telemetry", False)
    monkeypatch.setattr(stripe, "api_key", "sk_test_made_up")
    monkeypatch.setattr(stripe, "api_base", None)
    monkeypatch.setattr(stripe, "default_http_client", None)
    monkeypatch.setattr(stripe.HTTPClient, "INITIAL_DELAY", 0.001)
    monkeypatch.setattr(stripe, "verify_ssl_certs", False)  # it would load them for each client


def customers(url, retries=None, **options):
    options = options or {"verify_ssl_certs": False}
    options |= {"base_addresses": {"api": url}, "max_network_retries": retries}
    return stripe.StripeClient(stripe.api_key, **options).v1.customers


def with_the_module(url, retries):
    stripe.api_base = url
    return stripe.Customer.create(max_network_retries=retries)


def with_a_client(url, retries):
    return customers(url, retries).create()


async def with_an_async_client(url, retries):
    return await customers(url, retries).create_async()


@pytest.fixture(params=[with_the_module, with_a_client, with_an_async_client])
def create(request):
    return request.param


def test_with_retries_off_a_refusal_is_not_applied(fate, create, service, closed):
    assert fate(create, closed, 0) == "not_applied"
    assert {fate(create, service.will(status), 0) for status in (402, 429)} == {"not_applied"}
    assert fate(create, service.will(200), 0) == "done"
    assert {fate(create, service.will(fault), 0) for fault in (500, DROP)} == {"dirty"}


def test_a_retry_after_a_request_landed_is_dirty(fate, create, service):
    for first in (500, DROP):
        assert fate.despite_safe_errors(create, service.will(first, 429), 2) == "dirty"
        assert isinstance(fate.got, stripe.RateLimitError)
    assert fate.despite_safe_errors(create, service.will(DIE), 2) == "dirty"


def test_a_303_and_then_a_refused_connection_is_dirty(fate, create, service, closed):
    assert fate(create, service.will(redirect(303, closed)), 0) == "dirty"


def test_a_303_to_a_page_that_is_missing_is_dirty(fate, service):
    url = service.will(redirect(303), Reply(404, body=b"<p>Not found"))
    assert fate.despite_safe_errors(with_a_client, url, 0) == "dirty"


def test_the_limit_is_taken_from_where_the_client_takes_it(fate, service, monkeypatch):
    assert fate(with_a_client, service.will(402), None) == "not_applied"
    assert fate(with_the_module, service.will(402), None) == "dirty"
    monkeypatch.setattr(stripe, "max_network_retries", 0)
    assert fate(with_the_module, service.will(402), None) == "not_applied"
    assert fate(with_the_module, service.will(500, 402), 1) == "dirty"
    create = customers(service.will(500, 402), 0).create
    assert fate(lambda: create(options={"max_network_retries": 1})) == "dirty"


def test_a_key_that_was_used_before_is_dirty(fate, service):
    reply = Reply(400, body={"error": {"type": "idempotency_error"}})
    assert fate.despite_safe_errors(with_a_client, service.will(reply), 0) == "dirty"


def test_a_later_page_is_dirty(fate, service):
    page = {"object": "list", "url": "/v1/customers", "has_more": True, "data": [{"id": "1"}]}
    listing = customers(service.will(Reply(200, body=page), 429)).list
    assert fate.despite_safe_errors(lambda: list(listing().auto_paging_iter())) == "dirty"
    assert isinstance(fate.got, stripe.RateLimitError)


def test_the_clients_note_of_this_request_proves_one_attempt(fate, service, monkeypatch):
    """Telemetry stays off, so the note that it would keep is made here."""
    http = stripe.RequestsClient()

    def note(_start, retries, _usage, *, response, connection_error):
        _, status, headers = response
        noted = RequestMetrics(headers["Request-Id"], 0, http_status=status, retry_count=retries)
        http._telemetry._local.last = noted

    def create(url):
        return customers(url, 2, http_client=http).create()

    monkeypatch.setattr(http._telemetry, "record", note)
    assert fate(create, service.will(402)) == "not_applied"
    with monkeypatch.context() as patch:
        patch.setattr(http._telemetry, "record", lambda *_, **__: None)  # so the note is stale
        assert fate(create, service.will(500, 402)) == "dirty"
    assert fate(create, service.will(500, 402)) == "dirty"
