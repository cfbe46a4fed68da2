"""A stand-in for a web API, for Stripe and for the model providers."""

import gzip
import json
from http.server import BaseHTTPRequestHandler

COOKIE, TOKEN = "c00kie-of-the-session", "t0ken-in-the-body"
USAGE = {"input_tokens": 1, "output_tokens": 1}
REPLIES = {
    "/v1/customers": {
        "object": "customer",
        "name": "",
        "address": {"city": "Oslo"},
        "metadata": {},
    },
    "/v1/payment_intents": {"object": "payment_intent", "amount": 500, "client_secret": TOKEN},
    "/v1/checkout/sessions": {"object": "checkout.session", "automatic_tax": {"enabled": False}},
    "/v1/refunds": {"object": "refund", "charge": {"object": "charge", "id": "ch_1"}},
    "/v1/charges": {
        "object": "list",
        "url": "/v1/charges",
        "has_more": True,
        "data": [{"object": "charge", "id": "ch_1", "metadata": {"order": "7"}}],
    },
    "/v1/chat/completions": {
        "object": "chat.completion",
        "created": 1,
        "model": "m",
        "new_field": {"a": 1},
        "choices": [
            {
                "index": 0,
                "finish_reason": "stop",
                "message": {"role": "assistant", "content": '{"city": "Oslo"}'},
            }
        ],
    },
    "/v1/responses": {
        "object": "response",
        "created_at": 1,
        "model": "m",
        "usage": USAGE,
        "output": [
            {
                "type": "message",
                "id": "m",
                "role": "assistant",
                "status": "completed",
                "content": [{"type": "output_text", "text": '{"city": "Oslo"}', "annotations": []}],
            }
        ],
    },
    "/v1/messages": {
        "type": "message",
        "role": "assistant",
        "model": "m",
        "usage": USAGE,
        "content": [
            {"type": "text", "text": '{"city": "Oslo"}'},
            {"type": "tool_use", "id": "t", "name": "look", "input": {"a": [1]}},
        ],
    },
}


class Provider(BaseHTTPRequestHandler):
    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append(f"{self.command} {self.path}")
        path = self.path.partition("?")[0]
        data = REPLIES.get(path, {"name": "Zoë", "access_token": TOKEN, "auth": {"pin": 7}})
        body = json.dumps({"id": f"n{len(self.server.seen)}", **data}, ensure_ascii=False).encode()
        headers = [("Content-Type", "application/json"), ("Link", "<a>"), ("Link", "<b>")]
        headers += [("Set-Cookie", f"session={COOKIE}; Path=/"), ("Set-Cookie", "theme=dark")]
        if path == "/gzip":
            body = gzip.compress(body)
            headers.append(("Content-Encoding", "gzip"))
        elif path == "/latin":
            body, headers[0] = b"Zo\xeb", ("Content-Type", "text/plain; charset=latin-1")
        elif path == "/204":
            body = b""
        self.send_response(int(path[1:]) if path[1:].isdigit() else 200)
        for header in (*headers, ("Content-Length", len(body))):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_DELETE = answer

    def log_message(self, *_):
        pass
