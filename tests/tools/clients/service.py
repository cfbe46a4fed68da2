"""A loopback HTTP service that follows a script, and counts what it carried out."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

REFUSING = (400, 401, 402, 403, 404, 405, 413, 415, 422, 429)

# Each of these carries the request out, and gives no proper answer.
DROP = "drop the connection"
DIE = "drop the connection, and stop listening"
HANG = "say nothing"
GARBLE = "answer with something that is not HTTP"


class Reply(NamedTuple):
    status: int
    headers: dict | None = None
    body: object = None


def redirect(status, to="/next"):
    return Reply(status, {"Location": to})


CHALLENGE = Reply(401, {"WWW-Authenticate": 'Digest realm="r", nonce="n", qop="auth"'})


class Service(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script = [200]
        self.requests = []
        self.applied = 0
        self.ended = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.002,), daemon=True).start()

    def will(self, *script):
        """Set the answers, of which the last one repeats, and give the address."""
        self.script = list(script)
        return self.url

    def stop(self):
        self.shutdown()
        self.server_close()

    def handle_error(self, *args):
        if not isinstance(sys.exception(), ConnectionError):  # a client may leave at any time
            super().handle_error(*args)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        if self.rfile.peek(1)[:1] == b"\x16":
            self.rfile.read1()
            self.wfile.write(b"This port does not speak TLS.\r\n")
        else:
            super().handle()

    def answer(self):
        service = self.server
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        service.requests.append(self.command)
        step = service.script.pop(0) if len(service.script) > 1 else service.script[0]
        step = Reply(step) if isinstance(step, int) else step
        service.applied += getattr(step, "status", None) not in REFUSING
        if isinstance(step, Reply):
            self.reply(step)
            return
        self.close_connection = True
        if step == DIE:
            service.stop()
        elif step == HANG:
            service.ended.wait()
        elif step == GARBLE:
            self.wfile.write(b"done\r\n\r\n")

    def reply(self, reply):
        body = reply.body
        if body is None:
            body = {"id": "1"} if reply.status < 300 else {"error": {"message": "private"}}
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(reply.status)
        usual = {
            "Content-Type": "application/json",
            "Content-Length": len(body),
            "Request-Id": f"req_{len(self.server.requests)}",
            "Retry-After-Ms": 1,
        }
        for name, value in (usual | (reply.headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = do_CONNECT = answer

    def log_message(self, *_):
        pass
