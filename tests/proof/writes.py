"""A probe on the journal's writes, for the state machines."""

import snapguard
from snapguard._journal import probes
from snapguard._model import records

_KINDS = {records.Began: "intent", records.Ended: "outcome", records.Checkpointed: "checkpoint"}


class Writes(probes.Probe):
    """Notes idempotency keys, and fails the next write of one kind."""

    def __init__(self):
        self.keys = []
        self.failing = None

    def before_write(self, run_id, written):
        self.keys += [r.idempotency_key.hex() for r in written if isinstance(r, records.Began)]
        self._fail(written, "refused")

    def after_write(self, run_id, written):
        self._fail(written, "reply lost")

    def _fail(self, written, how):
        last = next((r for r in reversed(written) if not isinstance(r, records.Timed)), None)
        if self.failing == (_KINDS.get(type(last)), how):
            self.failing = None
            raise snapguard.StoreUnavailable("injected")
