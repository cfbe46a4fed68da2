"""`snapguard init`."""

import os
import time
from contextlib import closing, suppress

import click

from snapguard._admin.listing import list_runs
from snapguard._admin.store import Store
from snapguard._api.entering import run
from snapguard._cli.common import Failure, json_option, print_json, say, store_option
from snapguard._journal.journal_store import Vault
from snapguard._model.errors import SnapguardError
from snapguard._model.memory import Memory
from snapguard._views.units import counted


@click.command("init")
@store_option
@json_option
def init_command(store: str | None, as_json: bool) -> None:
    """Make the store and its key, and prove a write and a read.

    It is safe to run again: an existing store, its runs and its key are left as they are.
    """
    vault = Vault(store)
    keyring = vault.keyring(create=True)
    is_new = not vault.backend.exists()
    vault.backend.prepare()
    _prove(vault)
    latest = list_runs(vault, limit=1)
    for found in latest.runs:
        if found.problem:
            say(f"Warning: the latest run in this store does not open. {found.problem}", err=True)
    key_id = keyring.keys[0].id
    if as_json:
        print_json(
            {
                "store": vault.location,
                "created": is_new,
                "runs": latest.total,
                "key_id": key_id,
                "key_source": keyring.source,
            }
        )
        return
    standing = "new" if is_new else f"already there, with {counted(latest.total, 'run')}"
    say(
        f"Store: {vault.location} ({standing})",
        f"Key:   {key_id}, from {keyring.source}. Back it up: no run opens without it.",
        "An encrypted record was written and read back. The store is ready.",
    )


def _prove(vault: Vault) -> None:
    """Go the way that an agent does, in a run that is removed again."""
    marker = os.urandom(12).hex()
    run_id = f"snapguard-init-{marker}"
    try:
        with run(run_id, store=vault, resume="never", memory=Memory(goal=marker)):
            pass
        reader = Store(vault).inspect(run_id)
        with closing(reader._journal.log):
            if reader.memory.goal != marker:
                raise Failure(f"The store at {vault.location} did not give back what was written.")
    except BaseException:
        with suppress(SnapguardError):
            _remove(vault, run_id)
        raise
    _remove(vault, run_id)


def _remove(vault: Vault, run_id: str) -> None:
    if (log := vault.backend.open(run_id)) is not None:
        with closing(log):
            log.bury(log.end(), time.time())
        vault.backend.forget(run_id)
