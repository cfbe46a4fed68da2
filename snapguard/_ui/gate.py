"""Who gets an answer, and what a browser may do with it.

There is no cookie, because a browser sends one to every port of a host: any other local server
that the user visits would learn it. Each link and form carries the token instead.
"""

import hmac

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LOOPBACK = "127.0.0.1"
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    # With no-referrer, a browser would send "Origin: null" with the page's own forms.
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Gate:
    """Refuses a request with the wrong host, origin or token, and sets the security headers."""

    def __init__(self, app: ASGIApp, port: int, token: str) -> None:
        self._app = app
        self._token = token.encode()
        suffix = "" if port == 80 else f":{port}"
        self._hosts = (LOOPBACK + suffix, "localhost" + suffix)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = self._refusal(Request(scope))
        app = self._app if refusal is None else PlainTextResponse(f"{refusal}\n", 403)
        await app(scope, receive, send_with_headers)

    def _refusal(self, request: Request) -> str | None:
        host, origin = request.headers.get("host", "").lower(), request.headers.get("origin")
        if host not in self._hosts:
            return f"This server answers only as {' or '.join(self._hosts)}."
        own = f"http://{host}"
        if origin is None and request.method not in ("GET", "HEAD"):
            # Browsers name their origin in a POST. A script need not: the token vouches for it.
            origin = "/".join(request.headers.get("referer", own).split("/")[:3])
        if origin not in (None, own):
            return "This request did not come from the page itself."
        if not hmac.compare_digest(request.query_params.get("token", "").encode(), self._token):
            return "Open the whole address that `snapguard ui` printed. Each start has a new token."
        return None
