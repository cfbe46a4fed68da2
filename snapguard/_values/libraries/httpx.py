"""A `Response` of httpx, or of httpx2, which the OpenAI and Anthropic clients use."""

import functools
import importlib
import sys
from contextlib import suppress
from typing import Any

from snapguard._values.parts import Document, Inexact, Parts, Reader, Walk, Writer


def _response(package: str, value: Any, walk: Walk) -> Parts:
    try:
        body = value.content
    except sys.modules[package].ResponseNotRead:
        raise Inexact("a response whose body has not been read") from None
    method = url = elapsed = None
    with suppress(RuntimeError):  # one that was made by hand has neither
        method, url = value.request.method, str(value.url)
    with suppress(RuntimeError):
        elapsed = value.elapsed
    content = {
        "status": int(value.status_code),
        "method": method,
        "url": url,
        "headers": [[part.decode("latin-1") for part in pair] for pair in value.headers.raw],
        "body": Document(body),
    }
    line = {k: v for k, v in value.extensions.items() if k in ("http_version", "reason_phrase")}
    return Parts(f"{package}.Response", content, value.encoding, {"elapsed": elapsed, "line": line})


def _load(package: str, content: dict[str, Any], encoding: str, notes: dict[str, Any]) -> Any:
    httpx = importlib.import_module(package)
    # The body is already decoded, so it is read before there is a Content-Encoding.
    value = httpx.Response(content["status"], content=content["body"], extensions=notes["line"])
    raw = [tuple(part.encode("latin-1") for part in pair) for pair in content["headers"]]
    value.headers, value.encoding = httpx.Headers(raw), encoding
    if content["url"] is not None:
        value.request = httpx.Request(content["method"], content["url"])
    if notes["elapsed"] is not None:
        value.elapsed = notes["elapsed"]
    return value


def writer(cls: type) -> Writer | None:
    package = cls.__module__.partition(".")[0]
    is_response = cls is importlib.import_module(package).Response
    return functools.partial(_response, package) if is_response else None


READERS: dict[str, Reader] = {
    f"{package}.Response": functools.partial(_load, package) for package in ("httpx", "httpx2")
}
