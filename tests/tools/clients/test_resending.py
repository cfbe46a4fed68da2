"""The ways in which one call of a general HTTP client sends more than one request."""

import urllib.error
import urllib.request

import aiohttp
import httpx
import pytest
import requests
from urllib3 import Retry

from tests.tools.clients.service import CHALLENGE, DIE, DROP, Reply, redirect


def digest_httpx(url):
    auth = httpx.DigestAuth("ana", "made-up")
    return httpx.post(url, auth=auth, follow_redirects=True, verify=False)


def digest_requests(url):
    return requests.post(url, auth=requests.auth.HTTPDigestAuth("ana", "made-up"))


async def digest_aiohttp(url):
    middlewares = [aiohttp.DigestAuthMiddleware("ana", "made-up")]
    async with aiohttp.ClientSession(middlewares=middlewares) as session:
        (await session.post(url)).raise_for_status()


def digest_urllib(url):
    passwords = urllib.request.HTTPPasswordMgrWithDefaultRealm()
    passwords.add_password(None, url, "ana", "made-up")
    urllib.request.build_opener(urllib.request.HTTPDigestAuthHandler(passwords)).open(url, b"")


@pytest.mark.parametrize("post", [digest_httpx, digest_requests, digest_aiohttp, digest_urllib])
def test_a_challenge_is_harmless_unless_a_redirect_came_first(fate, service, post):
    assert fate(post, service.will(CHALLENGE, 404)) == "not_applied"
    assert service.requests[:2] == ["POST", "POST"]
    assert fate.despite_safe_errors(post, service.will(redirect(303), CHALLENGE, 404)) == "dirty"


def hooked_httpx(url):
    def check(response):
        if response.is_error:
            response.raise_for_status()

    with httpx.Client(event_hooks={"response": [check]}, verify=False) as client:
        client.post(url, follow_redirects=True)


def hooked_requests(url):
    requests.post(url, hooks={"response": lambda response, **_: response.raise_for_status()})


@pytest.mark.parametrize("post", [hooked_httpx, hooked_requests])
def test_a_hook_that_raises_does_not_hide_a_redirect(fate, service, post):
    assert fate(post, service.will(404)) == "not_applied"
    assert fate.despite_safe_errors(post, service.will(redirect(303), 404)) == "dirty"


def test_httpx_transport_retries_only_connect_again(fate, closed):
    def post():
        with httpx.Client(transport=httpx.HTTPTransport(retries=1, verify=False)) as client:
            return client.post(closed)

    assert fate(post) == "not_applied"


def test_an_httpx_pool_timeout_sent_nothing(fate, service):
    limits = httpx.Limits(max_connections=1)
    client = httpx.Client(limits=limits, timeout=httpx.Timeout(10, pool=0.01), verify=False)
    with client, client.stream("GET", service.will(404, 200)):
        assert fate(lambda: client.post(service.url)) == "not_applied"
    assert isinstance(fate.got, httpx.PoolTimeout)


def with_an_adapter(url):
    retry = Retry(2, allowed_methods=None, status_forcelist=[429, 503], raise_on_status=False)
    with requests.Session() as session:
        session.mount("http://", requests.adapters.HTTPAdapter(max_retries=retry))
        return session.post(url)


def test_an_adapter_that_was_refused_each_time_is_not_applied(fate, service, closed):
    assert fate(with_an_adapter, closed) == "not_applied"
    assert fate(with_an_adapter, service.will(429)) == "not_applied"
    assert len(service.requests) >= 3


@pytest.mark.parametrize("script", [(DIE,), (DROP, 404), (503, 429), (503, DIE)], ids=str)
def test_an_adapters_retry_after_a_request_landed_is_dirty(fate, service, script):
    assert fate.despite_safe_errors(with_an_adapter, service.will(*script)) == "dirty"


async def delete(url, **options):
    async with aiohttp.ClientSession(**options) as session:
        return await session.delete(url)


@pytest.mark.parametrize("raises", [False, True])
@pytest.mark.parametrize("script", [(DIE,), (DROP, 404)], ids=str)
def test_aiohttps_silent_retry_is_dirty(fate, service, script, raises):
    url = service.will(*script)
    assert fate.despite_safe_errors(delete, url, raise_for_status=raises) == "dirty"
    assert service.applied == 1


def test_aiohttp_shows_a_single_delete_only_when_it_raises(fate, service, closed):
    assert fate(delete, closed) == "not_applied"
    assert fate(delete, service.will(404), raise_for_status=True) == "not_applied"
    assert fate(delete, service.will(404)) == "dirty"


@pytest.mark.parametrize(("status", "expected"), [(404, "not_applied"), (200, "dirty")])
def test_a_page_that_aiohttp_cannot_parse_goes_by_its_status(fate, service, status, expected):
    async def post(url):
        async with aiohttp.ClientSession() as session, session.post(url) as response:
            return await response.json()

    page = Reply(status, {"Content-Type": "text/html"}, b"<p>")
    assert fate(post, service.will(page)) == expected


def test_an_http_error_that_is_returned_is_read_too(fate, service):
    def post(url):
        try:
            return urllib.request.urlopen(url, b"")
        except urllib.error.HTTPError as error:
            return error

    assert fate(post, service.will(404)) == "not_applied"
    assert fate(post, service.will(redirect(303), 404)) == "dirty"
    assert b"private" in fate.got.read()
