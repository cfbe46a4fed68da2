"""The demo's ticket service. Like most, it makes a ticket for every request."""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from socketserver import TCPServer
from typing import Any


class TicketService(TCPServer):
    """Keeps the title of every ticket, so that the agent's duplicates can be counted."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.titles: list[str] = []
        self.before_reply: Callable[[], None] = lambda: None


class _Handler(BaseHTTPRequestHandler):
    server: TicketService
    timeout = 10

    def do_POST(self) -> None:
        ticket = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.titles.append(ticket["title"])
        self.server.before_reply()
        self._reply(201, {"number": len(self.server.titles)})

    def do_GET(self) -> None:
        self._reply(200, [{"number": n, "title": t} for n, t in enumerate(self.server.titles, 1)])

    def _reply(self, status: int, answer: object) -> None:
        with suppress(ConnectionError):  # the agent may be dead by now
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    def log_message(self, format: str, *args: Any) -> None:
        pass


@contextmanager
def ticket_service() -> Iterator[TicketService]:
    with TicketService() as service:
        threading.Thread(target=service.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield service
        finally:
            service.shutdown()
