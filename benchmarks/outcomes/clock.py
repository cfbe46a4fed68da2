"""One clock for the service, the agent and snapguard, on which waiting takes no real time."""

import time
from multiprocessing.sharedctypes import RawValue

from snapguard._engine.drivers import BLOCKING

_clock_gettime = time.clock_gettime


class Clock:
    """Real time plus every wait so far. Forked processes share it."""

    def __init__(self):
        self._skipped = RawValue("d", 0)
        self._began = _clock_gettime(time.CLOCK_MONOTONIC)

    def now(self):
        """Seconds since the episode began."""
        return self._read(time.CLOCK_MONOTONIC) - self._began

    def sleep(self, seconds):
        self._skipped.value += seconds

    def _read(self, which):
        return _clock_gettime(which) + self._skipped.value

    def install(self):
        """Put this process on the clock, for good."""
        time.sleep, time.clock_gettime = self.sleep, self._read
        time.time = lambda: self._read(time.CLOCK_REALTIME)
        time.monotonic = lambda: self._read(time.CLOCK_MONOTONIC)

        async def sleep(seconds, unless):
            self.sleep(seconds)

        # snapguard sleeps on a lock, out of `time`'s reach. It still decides how long to sleep.
        BLOCKING.sleep = sleep
