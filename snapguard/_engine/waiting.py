"""Waiting for a step of this process to end, unless that would be for ever."""

import threading
from typing import TYPE_CHECKING

from snapguard._engine.drivers import Driver
from snapguard._engine.executor import Executor, OpenStream, Underway
from snapguard._engine.streams import is_in_anyio_pool
from snapguard._model.errors import UsageError
from snapguard._model.rules import admitting
from snapguard._tools.call import Call

if TYPE_CHECKING:
    from concurrent.futures import Future

_TURNS_TO_CLOSE = 4  # of the event loop, which closes a dropped async generator in a task
_LOOK_AGAIN, _LONGEST_IDLE = 0.5, 10  # seconds


async def for_step(
    call: Call, executor: Executor, number: int, step: Underway, driver: Driver
) -> None:
    """Raises `UsageError` if the wait would never end."""
    end, waits = step.end_to_wait_for(), executor.waits
    if driver.is_async and _streams_read_here(executor):
        import asyncio

        for _ in range(_TURNS_TO_CLOSE):
            await asyncio.sleep(0)
    held = _streams_read_here(executor)
    waits[call] = (*call.request.ancestors, *held), number
    try:
        stream = executor.streams.get(number)
        is_its_thread = step.thread == threading.get_ident()
        blocks_its_loop = is_its_thread and not (driver.is_async or (stream and is_in_anyio_pool()))
        if not end.done() and (blocks_its_loop or admitting.is_endless(call, waits.copy())):
            advice = "Make the call after that step has ended."
            if number in held:
                advice = "That step is a stream: first read it to its end, or close it."
            raise UsageError(
                f"This call of {call.tool.name} would wait for step {number}, which cannot finish "
                f"until the call returns. {advice}"
            )
        if stream is None:
            await driver.wait(end)
        while stream is not None and not end.done():
            await _for_stream(call, number, stream, driver, end)
    finally:
        del waits[call]


async def _for_stream(
    call: Call, number: int, stream: OpenStream, driver: Driver, end: "Future[None]"
) -> None:
    """A reader that has failed keeps its stream open for as long as the traceback is kept."""
    if why := stream.reason_to_stop():
        await stream.astop(why) if driver.is_async else stream.stop(why)
    elif stream.idle_for() > _LONGEST_IDLE:
        raise UsageError(
            f"This call of {call.tool.name} would wait for step {number}, a stream that nobody has "
            f"read for {_LONGEST_IDLE} s. If its reader is only slow, call again later. If it has "
            "failed, read streams inside `with contextlib.closing(...)`, or `aclosing`."
        )
    await driver.sleep(_LOOK_AGAIN, end)


def _streams_read_here(executor: Executor) -> list[int]:
    return [number for number, stream in executor.streams.copy().items() if stream.is_read_here()]
