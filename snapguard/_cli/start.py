"""`snapguard init`."""

import os
import time
from contextlib import closing, suppress

from snapguard._admin.listing import list_runs
from snapguard._admin.store import Store
from snapguard._api.entering import run
from snapguard._cli.common import Failure, command, say, tell
from snapguard._journal.journal_store import JournalStore
from snapguard._model.errors import SnapguardError
from snapguard._model.memory import Memory
from snapguard._views.units import counted


@command("init")
def init_command(store: str | None, as_json: bool) -> None:
    """Make the store and its key, and prove a write and a read.

    It is safe to run again: an existing store, its runs and its key are left as they are.
    """
    journals = JournalStore(store)
    keyring = journals.keyring(create=True)
    is_new = not journals.backend.exists()
    journals.backend.prepare()
    _prove_write_and_read(journals)
    latest = list_runs(journals, limit=1)
    for found in latest.runs:
        if found.problem:
            say(f"Warning: the latest run in this store does not open. {found.problem}", err=True)
    key_id = keyring.keys[0].id
    data = {"store": journals.location, "created": is_new, "runs": latest.total}
    standing = "new" if is_new else f"already there, with {counted(latest.total, 'run')}"
    tell(
        as_json,
        data | {"key_id": key_id, "key_source": keyring.source},
        f"Store: {journals.location} ({standing})",
        f"Key:   {key_id}, from {keyring.source}. Back it up: no run opens without it.",
        "An encrypted record was written and read back. The store is ready.",
    )


def _prove_write_and_read(journals: JournalStore) -> None:
    """Go the way that an agent does, in a run that is removed again."""
    marker = os.urandom(12).hex()
    run_id = f"snapguard-init-{marker}"
    try:
        with run(run_id, store=journals, resume="never", memory=Memory(goal=marker)):
            pass
        with Store(journals).operate(run_id) as reader:
            read_back = reader.memory.goal
        if read_back != marker:
            raise Failure(f"The store at {journals.location} did not give back what was written.")
    except BaseException:
        with suppress(SnapguardError):
            _remove(journals, run_id)
        raise
    _remove(journals, run_id)


def _remove(journals: JournalStore, run_id: str) -> None:
    if (log := journals.backend.open(run_id)) is not None:
        with closing(log):
            log.replace_with_tombstone(log.end(), time.time())
        journals.backend.forget(run_id)
