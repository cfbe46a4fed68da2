"""One table of faults, through each general HTTP client with its default settings."""

import sys
import urllib.request

import aiohttp
import httpx
import pytest
import requests

from tests.tools.clients.service import DROP, GARBLE, HANG, REFUSING, redirect

SHORT = 0.1


def with_httpx(url, timeout=10, proxy=None, library=httpx):
    # Loading the certificates would take most of the time.
    options = {"timeout": timeout, "proxy": proxy, "verify": False}
    return library.post(url, json={}, follow_redirects=True, **options)


async def with_async_httpx(url, timeout=10, proxy=None, library=httpx):
    async with library.AsyncClient(timeout=timeout, proxy=proxy, verify=False) as client:
        return (await client.post(url, json={}, follow_redirects=True)).raise_for_status()


def with_httpx2(url, **options):
    return with_httpx(url, library=sys.modules["httpx2"], **options).raise_for_status()


async def with_async_httpx2(url, **options):
    return await with_async_httpx(url, library=sys.modules["httpx2"], **options)


def with_requests(url, timeout=10, proxy=None):
    return requests.post(url, json={}, timeout=timeout, proxies=proxy and {"all": proxy})


def with_raising_requests(url, **options):
    with_requests(url, **options).raise_for_status()


async def with_aiohttp(url, timeout=10, proxy=None):
    limit = aiohttp.ClientTimeout(sock_connect=timeout, sock_read=timeout)
    async with aiohttp.ClientSession(timeout=limit) as session:
        return await session.post(url, json={}, proxy=proxy)


async def with_raising_aiohttp(url, timeout=10, proxy=None):
    limit = aiohttp.ClientTimeout(total=timeout)
    async with aiohttp.ClientSession(timeout=limit, raise_for_status=True) as session:
        await session.post(url, json={}, proxy=proxy)


def with_urllib(url, timeout=10, proxy=None):
    proxies = urllib.request.ProxyHandler({"http": proxy, "https": proxy} if proxy else {})
    with urllib.request.build_opener(proxies).open(url, b"{}", timeout) as response:
        return response


@pytest.fixture(
    params=[
        with_httpx,
        with_async_httpx,
        pytest.param(with_httpx2, marks=pytest.mark.slow),
        pytest.param(with_async_httpx2, marks=pytest.mark.slow),
        with_requests,
        pytest.param(with_raising_requests, marks=pytest.mark.slow),
        with_aiohttp,
        with_raising_aiohttp,
        with_urllib,
    ]
)
def post(request):
    if request.param in (with_httpx2, with_async_httpx2):
        pytest.importorskip("httpx2")
    return request.param


def test_a_2xx_is_done(fate, post, service):
    assert fate(post, service.will(201)) == "done"
    assert fate(post, service.will(redirect(303), 200)) == "done"


def test_a_refusing_status_is_not_applied(fate, post, service):
    assert {fate(post, service.will(status)) for status in (404, 429)} == {"not_applied"}


@pytest.mark.parametrize("status", [*REFUSING, 304, 406, 408, 409, 410, 412, 502, 503])
def test_only_the_listed_statuses_refuse(fate, service, status):
    expected = "not_applied" if status in REFUSING else "dirty"
    assert fate(with_requests, service.will(status)) == expected


def test_a_refused_connection_is_not_applied(fate, post, closed):
    assert fate(post, closed) == "not_applied"


def test_a_failed_look_up_is_not_applied(fate, post, unknown):
    assert fate(post, unknown) == "not_applied"


def test_a_connect_timeout_is_not_applied(fate, post, crowded):
    assert fate(post, crowded, timeout=SHORT / 2) == "not_applied"


def test_a_failed_handshake_is_not_applied(fate, post, service):
    assert fate(post, service.url.replace("http", "https")) == "not_applied"


def test_a_proxy_that_is_down_or_refuses_a_tunnel_is_not_applied(fate, post, service, closed):
    assert fate(post, service.url, proxy=closed) == "not_applied"
    assert fate(post, closed.replace("http", "https"), proxy=service.will(403)) == "not_applied"
    assert set(service.requests) == {"CONNECT"}


def test_a_request_that_landed_and_failed_is_dirty(fate, post, service):
    assert {fate(post, service.will(fault)) for fault in (500, DROP, GARBLE)} == {"dirty"}
    assert service.applied == 3


def test_a_read_timeout_is_dirty(fate, post, service):
    assert fate(post, service.will(HANG), timeout=SHORT * 2) == "dirty"


def test_a_redirect_and_then_a_refused_connection_is_dirty(fate, post, service, closed):
    assert fate.despite_safe_errors(post, service.will(redirect(303, closed))) == "dirty"
    for status in (301, 302, 307, 308):
        assert fate(post, service.will(redirect(status, closed))) == "dirty"
    assert service.requests == ["POST"] * 5


def test_a_303_and_then_a_404_is_dirty(fate, post, service):
    assert fate.despite_safe_errors(post, service.will(redirect(303), 404)) == "dirty"
    assert service.requests == ["POST", "GET"]


def test_a_303_through_a_proxy_that_then_refuses_a_tunnel_is_dirty(fate, post, service, closed):
    proxy = service.will(redirect(303, closed.replace("http", "https")), 403)
    assert fate.despite_safe_errors(post, closed, proxy=proxy) == "dirty"
    assert service.requests == ["POST", "CONNECT"]
