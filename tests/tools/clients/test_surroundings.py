"""What is around an error, and what reading must leave alone."""

import asyncio
import smtplib
import socket
import subprocess
import urllib.error

import httpx
import pytest
import requests

from tests.support import ROOT, python, script
from tests.tools.clients.service import DROP, Reply


def test_a_refusal_while_handling_a_failure_is_dirty(fate, service, closed):
    def post(handled):
        try:
            return requests.post(service.url).json()["name"]
        except handled:
            return requests.post(closed)

    service.will(DROP, 200)
    assert fate.despite_safe_errors(post, requests.ConnectionError) == "dirty"
    assert fate.despite_safe_errors(post, KeyError) == "dirty"


def test_a_refusal_while_cleaning_up_after_a_failure_is_dirty(fate, service):
    def post():
        try:
            requests.post(service.url).raise_for_status()
        finally:
            subprocess.run(["no-such-program"])

    service.will(500)
    assert fate.despite_safe_errors(post) == "dirty"


def test_a_refusal_while_handling_a_refusal_is_not_applied(fate, service, closed):
    def post():
        try:
            requests.post(closed)
        except requests.ConnectionError:
            requests.post(service.url).raise_for_status()

    service.will(404)
    assert fate(post) == "not_applied"


def test_asking_for_the_status_of_an_unparsed_answer_sends_nothing(fate, service):
    def post():
        response = requests.post(service.url)
        try:
            return response.json()["id"]
        except KeyError:
            response.raise_for_status()

    service.will(404)
    assert fate(post) == "not_applied"


def test_what_the_caller_is_handling_does_not_count(fate, closed):
    try:
        raise httpx.ReadTimeout("of some other call")
    except httpx.ReadTimeout:
        assert fate(requests.post, closed) == "not_applied"


def test_a_group_proves_nothing(fate, service, closed):
    async def post():
        async with httpx.AsyncClient(verify=False) as client, asyncio.TaskGroup() as tasks:
            await tasks.create_task(client.post(service.url))
            tasks.create_task(client.post(closed))

    assert fate.despite_safe_errors(post) == "dirty"
    assert isinstance(fate.got, ExceptionGroup)


def test_a_refused_connection_that_is_not_the_clients_is_dirty(fate, service, closed_port):
    def post():
        requests.post(service.url)
        socket.create_connection(("127.0.0.1", closed_port))

    assert fate(post) == "dirty"


def test_an_error_of_the_tools_own_is_unknown_whatever_caused_it(fate, closed):
    def post():
        try:
            requests.post(closed)
        except requests.ConnectionError as error:
            raise RuntimeError("could not post") from error

    assert fate(post) == "dirty"


@pytest.mark.parametrize(
    "error",
    [
        httpx.ConnectError("refused"),
        httpx.HTTPStatusError("404", request=None, response=None),
        requests.ConnectionError(ConnectionRefusedError()),
        urllib.error.URLError(ConnectionRefusedError()),
        urllib.error.HTTPError("/", 404, "Not Found", {}, None),
        smtplib.SMTPSenderRefused(550, b"No", "me"),
        FileNotFoundError(2, "No such file", "git"),
    ],
    ids=lambda error: type(error).__name__,
)
def test_a_class_alone_is_no_evidence(fate, error):
    def post():
        raise error

    assert fate(post) == "dirty"


def test_a_refusal_that_has_lost_its_frames_is_dirty(fate, closed):
    def post(library):
        try:
            library.post(closed, verify=False)
        except Exception as error:
            raise error.with_traceback(None) from None

    assert fate.despite_safe_errors(post, httpx) == "dirty"
    assert fate.despite_safe_errors(post, requests) == "dirty"


def test_a_body_is_left_unread(fate, service):
    assert fate(requests.post, service.will(Reply(404, body=b"gone")), stream=True) == "not_applied"
    assert fate.got.raw.read() == b"gone"


def test_no_client_is_imported(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    program = """
        import subprocess

        with snapguard.run("r") as run:
            guard(outcome="auto")(lambda: subprocess.run(["false"]))()
            print(run.step(1).status)
        clients = {"httpx", "requests", "urllib3", "aiohttp", "botocore", "stripe", "smtplib"}
        print(*clients.intersection(sys.modules))
    """
    finished = python(script(program))
    assert finished.stdout.split() == ["dirty"], finished.stderr


def test_a_failed_result_is_described_without_its_url_or_body(fate, service, caplog):
    assert fate(httpx.post, service.will(503) + "/secret", verify=False) == "dirty"
    [warning] = [each.getMessage() for each in caplog.records if "HTTP 503" in each.getMessage()]
    assert "secret" not in warning
    assert "private" not in warning
