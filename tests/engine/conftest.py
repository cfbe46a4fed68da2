import asyncio
import inspect

import pytest

import snapguard
from snapguard import current_step, guard


@pytest.fixture
def run():
    with snapguard.run("r") as run:
        yield run


@pytest.fixture(params=["sync", "async"])
def tool(request):
    """Makes a tool that acts out a list of results, errors and functions, in either style."""

    def make(*acts, **options):
        script, keys = list(acts), []

        def act(to):
            keys.append(current_step().idempotency_key)
            if isinstance(outcome := script.pop(0), BaseException):
                raise outcome
            return outcome() if inspect.isfunction(outcome) else outcome

        async def awaited(to):
            return act(to)

        guarded = guard(name="send", **options)(act if request.param == "sync" else awaited)

        def call(to="ana"):
            outcome = guarded(to)
            return asyncio.run(outcome) if inspect.iscoroutine(outcome) else outcome

        call.keys = keys
        return call

    return make
