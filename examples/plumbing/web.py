"""JSON over HTTP. No retries and no redirects, so one call is one request."""

import json
import urllib.request
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: object) -> None:
        return None


# A proxy that the environment names could not reach the stand-ins.
_opener = urllib.request.build_opener(_NoRedirects, urllib.request.ProxyHandler({}))


def request(method: str, url: str, body: object = None, headers: dict | None = None) -> Any:
    """Raises an `OSError`. Those of urllib are passed on, for `outcome="auto"` to read."""
    data = None if body is None else json.dumps(body).encode()
    headers = {"Content-Type": "application/json", **(headers or {})}
    outgoing = urllib.request.Request(url, data, headers, method=method)
    try:
        with _opener.open(outgoing, timeout=60) as response:
            return json.load(response)
    except HTTPError as error:
        with error:
            error.msg = error.read(200).decode(errors="replace")  # the server's own reason
        raise
    except (HTTPException, ValueError) as error:
        raise OSError(f"{method} {url} got no usable answer: {error!r}") from error
