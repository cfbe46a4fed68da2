"""The OpenAI and Anthropic clients."""

import pytest

from tests.tools.clients.service import DIE, DROP, Reply, redirect

ASK = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "hello"}]}


def client(name, url, **options):
    library = pytest.importorskip("openai" if "OpenAI" in name else "anthropic")
    kind = library.DefaultAsyncHttpxClient if "Async" in name else library.DefaultHttpxClient
    made = getattr(library, name)
    return made(base_url=url, api_key="made-up", http_client=kind(verify=False), **options)


def with_openai(url, **options):
    with client("OpenAI", url, **options) as openai:
        return openai.chat.completions.create(**ASK)


async def with_async_openai(url, **options):
    async with client("AsyncOpenAI", url, **options) as openai:
        return await openai.responses.create(model="m", input="hello")


def with_anthropic(url, **options):
    with client("Anthropic", url, **options) as anthropic:
        return anthropic.messages.create(**ASK)


async def with_async_anthropic(url, **options):
    anthropic = client("AsyncAnthropic", url, **options)
    async with anthropic, anthropic.beta.messages.stream(**ASK) as stream:
        return [event.type async for event in stream]


@pytest.fixture(
    params=[
        with_openai,
        *(
            pytest.param(each, marks=pytest.mark.slow)
            for each in (with_async_openai, with_anthropic, with_async_anthropic)
        ),
    ]
)
def ask(request):
    pytest.importorskip(request.param.__name__.rpartition("_")[2])
    return request.param


def test_a_first_attempt_that_is_refused_is_not_applied(fate, ask, service):
    assert {fate(ask, service.will(status)) for status in (400, 404)} == {"not_applied"}
    assert fate(ask, service.will(200)) == "done"


def test_what_it_retries_is_proven_only_with_retries_off(fate, ask, service, closed):
    assert fate(ask, closed, max_retries=0) == "not_applied"
    assert fate(ask, service.will(429), max_retries=0) == "not_applied"
    assert fate(ask, service.will(429)) == "dirty"
    assert {fate(ask, service.will(fault), max_retries=0) for fault in (500, DROP)} == {"dirty"}


def test_a_retry_after_a_request_landed_is_dirty(fate, ask, service):
    assert fate.despite_safe_errors(ask, service.will(500, 429)) == "dirty"
    assert fate.despite_safe_errors(ask, service.will(DIE), max_retries=1) == "dirty"
    assert type(fate.got).__name__ == "APIConnectionError"


def test_a_retry_count_that_the_program_set_is_not_believed(fate, ask, service):
    headers = {"x-stainless-retry-count": "0"}
    assert fate(ask, service.will(500, 404), default_headers=headers) == "dirty"


def test_a_303_and_then_a_refusal_is_dirty(fate, ask, service, closed):
    for script in ([redirect(303, closed)], [redirect(303), 404]):
        assert fate.despite_safe_errors(ask, service.will(*script), max_retries=0) == "dirty"


def test_a_helper_that_makes_several_requests_is_dirty(fate, service):
    files = client("OpenAI", service.will(200, 404)).vector_stores.files
    assert (
        fate.despite_safe_errors(lambda: files.create_and_poll("f", vector_store_id="v")) == "dirty"
    )
    assert service.requests == ["POST", "GET"]


@pytest.mark.slow
def test_a_later_page_is_dirty(fate, service):
    page = {"data": [{"id": "1"}], "has_more": True, "last_id": "1"}
    models = client("Anthropic", service.will(404)).models
    assert fate(lambda: list(models.list())) == "not_applied"
    service.will(Reply(200, body=page), 404)
    assert fate.despite_safe_errors(lambda: list(models.list())) == "dirty"


@pytest.mark.slow
def test_an_error_in_a_stream_that_began_is_dirty(fate, service):
    event = b'event: error\ndata: {"error": {"type": "rate_limit_error"}}\n\n'
    url = service.will(Reply(200, {"Content-Type": "text/event-stream"}, event))
    messages = client("Anthropic", url).messages
    assert fate(lambda: list(messages.create(**ASK, stream=True))) == "dirty"


@pytest.mark.slow
def test_middleware_may_have_sent_a_request_before(fate, service):
    def twice(request, call_next):
        call_next(request)
        return call_next(request)

    pytest.importorskip("anthropic")
    url = service.will(200, 404)
    assert fate.despite_safe_errors(with_anthropic, url, middleware=[twice]) == "dirty"
    assert fate.got.status_code == 404
