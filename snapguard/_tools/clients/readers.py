"""Choosing the reader for a value, and weighing what surrounds an error."""

import functools
import importlib
import itertools
from collections.abc import Iterator
from types import FrameType
from typing import Any

from snapguard._tools.clients.evidence import frames, lineage, package_of, raised_in
from snapguard._tools.clients.reading import Reading

# The reader of each class of result, by its package and name.
_RESULTS = {
    ("httpx", "Response"): "httpx",
    ("httpx2", "Response"): "httpx",
    ("requests", "Response"): "requests",
    ("aiohttp", "ClientResponse"): "aiohttp",
    ("http", "HTTPResponse"): "urllib",
    ("subprocess", "CompletedProcess"): "subprocess",
    ("subprocess", "Popen"): "subprocess",
    ("asyncio", "Process"): "subprocess",
}
# The reader of each package's errors.
_ERRORS = {
    "httpx": "httpx",
    "httpx2": "httpx",
    "requests": "requests",
    "aiohttp": "aiohttp",
    "urllib": "urllib",
    "botocore": "botocore",
    "boto3": "botocore",
    "stripe": "stripe",
    "openai": "models",
    "anthropic": "models",
    "smtplib": "smtplib",
    "subprocess": "subprocess",
}
# These let a built-in OSError through, which only its frames can tie to them.
_UNWRAPPED = ("aiohttp", "smtplib", "subprocess")


def read_result(result: object) -> Reading | None:
    if reader := _result_reader(type(result)):  # type: ignore[arg-type]
        reading: Reading = reader.of_result(result)
        return reading
    # urllib's HTTPError is a response too, and a tool may return any error that it caught.
    return read_error(result) if isinstance(result, BaseException) else None


def read_error(error: BaseException) -> Reading | None:
    if isinstance(error, BaseExceptionGroup):
        return _read_group(error)
    reading = _read_alone(error)
    if reading and reading.shows == "refusal" and _follows_other_work(error):
        return reading._replace(shows="doubtful refusal")
    return reading


def _reader(name: str) -> Any:
    return importlib.import_module(f"{__package__}._{name}")


@functools.lru_cache(maxsize=512)
def _result_reader(cls: type) -> Any:
    return next((_reader(_RESULTS[base]) for base in lineage(cls) if base in _RESULTS), None)


def _read_alone(error: BaseException) -> Reading | None:
    packages = [package for package, _ in lineage(type(error)) if package in _ERRORS]
    if not packages and isinstance(error, OSError):
        packages = [package for package in map(package_of, frames(error)) if package in _UNWRAPPED]
    return _reader(_ERRORS[packages[0]]).of_error(error) if packages else None


def _read_group(group: BaseExceptionGroup[BaseException]) -> Reading | None:
    """A group says nothing of the tasks that finished or were cancelled, so it proves nothing."""
    for reading in map(read_error, group.exceptions):
        if reading and reading.shows != "failure":
            return reading._replace(shows="doubtful refusal")
    return None


def _follows_other_work(error: BaseException) -> bool:
    """Whether the body was handling an error that may have come after an effect."""
    # A body that cannot parse an answer often asks for its status, which sends nothing.
    only_asked = raised_in(error)[1] == "raise_for_status"
    for handled in _handled_in_the_body(error):
        reading = _read_alone(handled)
        if reading.shows != "refusal" if reading else not only_asked:
            return True
    return False


def _handled_in_the_body(error: BaseException) -> Iterator[BaseException]:
    """An error's context, less what the client caught and what the tool's caller is handling."""
    body = set(_before_the_client(error))
    seen = {id(error)}
    while (earlier := error.__context__) is not None and id(earlier) not in seen:
        seen.add(id(earlier))
        error = earlier
        if error.__traceback__ and error.__traceback__.tb_frame in body:
            body.update(_before_the_client(error))
            yield error


def _before_the_client(error: BaseException) -> Iterator[FrameType]:
    return itertools.takewhile(lambda frame: package_of(frame) not in _ERRORS, frames(error))
