import contextlib
import os
import select
import socket

import pytest

from tests.tools.clients.judging import Judge
from tests.tools.clients.service import Service


@pytest.fixture(autouse=True)
def nothing_of_the_machines(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith(("AWS_", "OPENAI_", "ANTHROPIC_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("NETRC", os.devnull)


@pytest.fixture
def service():
    service = Service()
    yield service
    service.ended.set()
    service.stop()


@pytest.fixture
def fate(service):
    return Judge(lambda: service.applied)


@pytest.fixture
def closed_port():
    """It is bound, so that nothing else can come to listen there."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@pytest.fixture
def closed(closed_port):
    return f"http://127.0.0.1:{closed_port}"


@pytest.fixture
def crowded():
    """A listener whose backlog is full, so that connecting to it times out."""
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=0))
        stack.enter_context(socket.create_connection(listener.getsockname()))
        select.select([listener], [], [], 10)
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


@pytest.fixture
def unknown(monkeypatch):
    """An address whose look-up fails, with no resolver asked."""

    def fail(*_, **__):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", fail)
    return "http://service.invalid"
