"""State that a forked child must not take over from its parent."""

import os
from typing import Any, TypeVar

T = TypeVar("T")


def per_process(shared: T) -> T:
    """Have a module's container empty, or its lock free, in each forked child."""
    given: Any = shared
    os.register_at_fork(after_in_child=getattr(given, "clear", None) or given._at_fork_reinit)
    return shared
