"""A mail provider on loopback, which has one fault and counts its own effects.

    POST /messages {"subject": ..., "to": [...]}    one effect for each recipient
    GET /messages?subject=...                       those that the search shows by now

It takes one request at a time, and decides what shows by timestamps, so load changes no answer.
"""

import json
import multiprocessing
import socket
from collections import Counter
from http.server import BaseHTTPRequestHandler
from socketserver import TCPServer
from urllib.parse import parse_qs, urlsplit

OUTAGE = (5, 30)


def folded(subject):
    return " ".join(subject.casefold().split())


class Service(TCPServer):
    def __init__(self, fault, clock, chance, recipients):
        super().__init__(("127.0.0.1", 0), Handler)
        self.fault, self.clock = fault, clock
        self.delay, self.lag = chance.uniform(*fault.delay), chance.uniform(*fault.lag)
        self.recovers_at = chance.uniform(*OUTAGE) if fault.outage else 0
        self.fails_at = chance.randrange(1, recipients) if fault.is_batch else recipients
        self.has_struck = multiprocessing.Event()
        self.agent = None  # the process to kill
        self._effects = []  # subject, recipient, and when the search first shows it
        self._keys = set()
        self._unanswered = []
        # Bound and never listening, so that it refuses connections and nobody else can have it.
        self.closed_port = socket.socket()
        self.closed_port.bind(("127.0.0.1", 0))

    def is_down(self):
        return self.clock.now() < self.recovers_at

    def write(self, subject, to, key):
        """Commit what the fault allows, and return the reply."""
        if self.fault.honours_keys and key in self._keys:
            return 201
        self._keys.add(key)
        room = self.fails_at - len(self._effects)
        if self.has_struck.is_set() or len(to) < room:
            self._commit(subject, to, 0)
            return 201
        if self.fault.commits:
            self._commit(subject, to[:room], self.delay)
        self.has_struck.set()
        return self.fault.reply

    def _commit(self, subject, to, delay):
        shows_at = self.clock.now() + delay + self.lag
        self._effects += [(folded(subject), recipient, shows_at) for recipient in to]

    def search(self, subject):
        now, wanted = self.clock.now(), folded(subject)
        return [to for about, to, shows_at in self._effects if about == wanted and shows_at <= now]

    def counts(self):
        """Effects by recipient, once every late commit has landed."""
        return Counter(to for _, to, _ in self._effects)

    def leave_unanswered(self, connection):
        self._unanswered.append(connection.dup())

    def shutdown_request(self, request):
        request.close()  # without `shutdown`, which would end an unanswered connection too

    def handle_error(self, request, client_address):
        raise  # a broken service must not pass for a fault

    def server_close(self):
        for held in (*self._unanswered, self.closed_port):
            held.close()
        super().server_close()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if not self._refuses():
            subject = parse_qs(urlsplit(self.path).query)["subject"][0]
            self._reply(200, self.server.search(subject))

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self._refuses():
            return
        reply = self.server.write(
            message["subject"], message["to"], self.headers["Idempotency-Key"]
        )
        if reply == "kill":
            self.server.agent.kill()
            self.server.agent.join()
        elif reply == "silence":
            self.server.leave_unanswered(self.connection)
        else:
            self._reply(reply, message["to"] if reply == 201 else None)

    def _refuses(self):
        is_down = self.server.fault.outage != "refused" and self.server.is_down()
        if is_down:
            self._reply(self.server.fault.outage, None)
        return is_down

    def _reply(self, status, data):
        body = json.dumps(data).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
