import threading
from http.server import ThreadingHTTPServer

import pytest

from snapguard._values import registry
from tests.values.provider import Provider


@pytest.fixture(autouse=True)
def nothing_stays_registered():
    before = registry._by_class.copy(), registry._by_name.copy()
    yield
    for table, held in zip((registry._by_class, registry._by_name), before, strict=True):
        table.clear()
        table.update(held)


@pytest.fixture
def provider():
    """A server on loopback. Its `seen` lists the requests that it got."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Provider) as server:
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield server
        server.shutdown()
        thread.join()
