"""Providers on loopback. Each keeps its own record of effects, and has mishaps on request."""

import json
import threading
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

A_DAY = timedelta(hours=24)


class Request(NamedTuple):
    method: str
    path: str
    query: dict[str, str]
    headers: Any
    body: bytes

    def json(self):
        return json.loads(self.body)


class Reply(NamedTuple):
    status: int
    body: Any = None
    headers: tuple = ()


class Service:
    def __init__(self):
        self.requests = []
        self.held = []
        self.victim = None
        self._plans = {}

    def plan(self, method, *mishaps):
        """What befalls the next requests with this method. None is an ordinary answer.

        "lost" is carried out and gets no reply, "dropped" is not carried out, and "late" is held
        until `land`. A `Reply` is given in place of carrying the request out.
        """
        self._plans[method] = list(mishaps)

    def count(self, method):
        return sum(request.method == method for request in self.requests)

    def land(self):
        while self.held:
            self.answer(self.held.pop(0))

    def take(self, request):
        self.requests.append(request)
        plan = self._plans.get(request.method)
        mishap = plan.pop(0) if plan else None
        if not isinstance(mishap, str):
            return mishap or self.answer(request)
        if mishap == "lost":
            self.answer(request)
        elif mishap == "late":
            self.held.append(request)
        if self.victim:
            self.victim.kill()
        return None

    def search(self, records, request):
        """A held request lands at the worst moment: just after a search has missed it."""
        found = [record for record in records if request.query.items() <= record.items()]
        self.land()
        return Reply(200, found)


class Helpdesk(Service):
    """Makes a ticket for every request."""

    def __init__(self):
        super().__init__()
        self.tickets = []

    def answer(self, request):
        if request.method == "GET":
            return self.search(self.tickets, request)
        self.tickets.append({"id": len(self.tickets) + 1, **request.json()})
        return Reply(201, self.tickets[-1])


class Warehouse(Service):
    """Starts a job for every request. A job ends once it has been seen running."""

    def __init__(self):
        super().__init__()
        self.jobs = []
        self.ending = "succeeded"

    def answer(self, request):
        if request.method == "POST":
            self.jobs.append({"id": f"job-{len(self.jobs)}", "state": "running", **request.json()})
            return Reply(202, self.jobs[-1])
        if request.path == "/jobs":
            return self.search(self.jobs, request)
        for job in self.jobs:
            if request.path == f"/jobs/{job['id']}":
                seen, job["state"] = dict(job), self.ending
                return Reply(200, seen)
        return Reply(404)


class Mailer(Service):
    """Sends row by row, and drops a row whose key it has seen in the last day."""

    def __init__(self):
        super().__init__()
        self.sent = []
        self.unknown = set()
        self.breaks_at = None  # once, when it has sent this many
        self._seen = {}

    def answer(self, request):
        rows, now = request.json()["rows"], datetime.now(UTC)
        for row in rows:
            if len(self.sent) == self.breaks_at:
                self.breaks_at = None
                return Reply(500)
            is_repeat = now - self._seen.get(row["key"], now - A_DAY) < A_DAY
            if not is_repeat and row["to"] not in self.unknown:
                self._seen[row["key"]] = now
                self.sent.append(row["to"])
        return Reply(200, {"refused": [row["to"] for row in rows if row["to"] in self.unknown]})


class Cluster(Service):
    def __init__(self):
        super().__init__()
        self.sizes = []

    def answer(self, request):
        self.sizes.append(request.json()["replicas"])
        return Reply(200, {})


class Stripe(Service):
    """Creates payment intents by the rules of docs.stripe.com/api/idempotent_requests.

    The first answer under a key is stored, whether or not it is a success. A repeat with other
    parameters is an error. A key is forgotten after 24 hours.
    """

    def __init__(self):
        super().__init__()
        self.charges = []
        self.declined = set()
        self._stored = {}

    def answer(self, request):
        assert (request.method, request.path) == ("POST", "/v1/payment_intents")
        key, now = request.headers["Idempotency-Key"], datetime.now(UTC)
        fields = dict(parse_qsl(request.body.decode()))
        if key not in self._stored or now - self._stored[key][0] >= A_DAY:
            self._stored[key] = now, fields, self._charge(fields)
        _, first_fields, reply = self._stored[key]
        if fields != first_fields:
            return Reply(400, {"error": {"type": "idempotency_error", "message": "Key reused."}})
        return reply

    def _charge(self, fields):
        if fields["payment_method"] in self.declined:
            error = {"type": "card_error", "code": "card_declined", "message": "Declined."}
            return Reply(402, {"error": error})
        self.charges.append((fields["payment_method"], int(fields["amount"])))
        intent = {"id": f"pi_{len(self.charges)}", "object": "payment_intent"}
        return Reply(200, {**intent, "amount": int(fields["amount"]), "status": "succeeded"})


class Relay(Service):
    """Stands in front of another server on loopback, so that it too can have mishaps."""

    def __init__(self, port):
        super().__init__()
        self.port = port

    def answer(self, request):
        with closing(HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request(request.method, request.path, request.body, dict(request.headers))
            response = connection.getresponse()
            return Reply(response.status, json.load(response))


class _Handler(BaseHTTPRequestHandler):
    def respond(self):
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, url.path, dict(parse_qsl(url.query)), self.headers, body)
        if (reply := self.server.service.take(request)) is None:
            return
        data = json.dumps(reply.body).encode()
        with suppress(ConnectionError):
            self.send_response(reply.status)
            for header in (("Content-Length", len(data)), *reply.headers):
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(data)

    do_GET = do_POST = do_PUT = respond

    def log_message(self, *_):
        pass


@contextmanager
def serving(service):
    with HTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.service, service.url = service, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield service
        finally:
            server.shutdown()
