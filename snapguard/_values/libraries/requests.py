"""A `Response` of requests."""

import importlib
from typing import Any

from snapguard._values.parts import Document, Inexact, Parts, Reader, Walk, Writer

requests: Any = importlib.import_module("requests")
_OF_A_COOKIE = ("domain", "path", "secure", "expires", "discard")


def _cookie(cookie: Any) -> dict[str, Any]:
    details = {name: getattr(cookie, name) for name in _OF_A_COOKIE}
    details["domain"] = cookie.domain.rpartition("@")[2]  # it has the URL's password, if any
    return {"name": cookie.name, "cookie": cookie.value, **details}


def _response(value: Any, walk: Walk) -> Parts:
    # `content` would read the stream, which is the caller's to do.
    if (body := value._content) is False:
        raise Inexact("a response whose body has not been read")
    content = {
        "status": value.status_code and int(value.status_code),
        "method": getattr(value.request, "method", None),
        "url": value.url,
        "headers": [[name, text] for name, text in value.headers.items()],
        "body": body and Document(body),
        # requests joins the Set-Cookie headers, so they cannot be parsed again.
        "jar": list(map(_cookie, value.cookies)),
    }
    notes = {"elapsed": value.elapsed, "reason": value.reason}
    return Parts("requests.Response", content, value.encoding, notes)


def _load(content: dict[str, Any], encoding: str | None, notes: dict[str, Any]) -> Any:
    value = requests.Response()
    value._content, value._content_consumed = content["body"], True
    value.status_code, value.url, value.encoding = content["status"], content["url"], encoding
    value.elapsed, value.reason = notes["elapsed"], notes["reason"]
    value.headers.update(content["headers"])
    for one in content["jar"]:
        details = {name: one[name] for name in _OF_A_COOKIE}
        cookie = requests.cookies.create_cookie(one["name"], one["cookie"], **details)
        value.cookies.set_cookie(cookie)
    if content["method"] is not None:
        value.request = requests.PreparedRequest()
        value.request.method, value.request.url = content["method"], content["url"]
        value.request.prepare_headers(None)
    return value


def writer(cls: type) -> Writer | None:
    return _response if cls is requests.Response else None


READERS: dict[str, Reader] = {"requests.Response": _load}
