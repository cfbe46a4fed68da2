"""Telling whether the garbage collector is at work, as it may be between any two allocations."""

import functools
import gc
from collections import OrderedDict

_phases = OrderedDict.fromkeys(("start", "stop"))


@functools.cache
def watch() -> None:
    # It is called with the phase and a true value. Being no Python code, it runs no signal handler.
    gc.callbacks.append(_phases.move_to_end)  # type: ignore[arg-type]


def is_collecting() -> bool:
    """Always false before `watch`."""
    return list(_phases)[-1] == "start"
