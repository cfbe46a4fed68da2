"""Keeping a test out of the user's own store, by whichever way its code leads there."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from unittest import mock

from snapguard._api.ambient import leave_process_wide
from snapguard._journal.journal_store import DEFAULT_FOLDER, JournalStore, _nearest_folder
from snapguard._journal.settings import load_settings
from snapguard._model.errors import SnapguardError, UsageError
from snapguard.testing._faults import ScopedProbe
from snapguard.testing._scratch import MISLEADING_VARIABLES, ScratchStore


class _StoreRedirect(ScopedProbe):
    """Leads code that asks for the user's own store to the temporary one."""

    def __init__(self, scratch: ScratchStore, own_stores: set[str]) -> None:
        self._scratch = scratch
        self._own_stores = own_stores

    def place(
        self, address: str | None, keys: Sequence[str] | None
    ) -> tuple[str | None, Sequence[str] | None]:
        if address is None or _resolved(address) in self._own_stores:
            return str(self._scratch.folder), [self._scratch.key]
        return address, keys

    def refusing(
        self, open_run: Callable[[JournalStore, str], Any]
    ) -> Callable[[JournalStore, str], Any]:
        """A connection made before the test has its store already, and cannot be led away."""

        def checked(journals: JournalStore, run_id: str) -> Any:
            if _resolved(journals.address) in self._own_stores:
                raise UsageError(
                    "This test has a temporary store, but its code connected to the real one at "
                    f"{journals.location} before the test began. Call connect() inside a function, "
                    "or replace the connection in the test."
                )
            return open_run(journals, run_id)

        return checked


@contextmanager
def standing_in(scratch: ScratchStore) -> Iterator[None]:
    """Make `scratch` the default store, and the stand-in for the stores that were."""
    # A run entered through SNAPGUARD_RUN stays open, and would serve the next test too.
    leave_process_wide()
    with ExitStack() as undo:
        for name in (*MISLEADING_VARIABLES, "SNAPGUARD_RUN", *scratch.variables):
            undo.callback(_put_back, name, os.environ.get(name))
        shield = _StoreRedirect(scratch, _take_default_stores())
        for name in (*MISLEADING_VARIABLES, "SNAPGUARD_RUN"):
            os.environ.pop(name, None)
        os.environ.update(scratch.variables)
        undo.enter_context(shield)
        for name in ("create", "find"):
            checked = shield.refusing(getattr(JournalStore, name))
            undo.enter_context(mock.patch.object(JournalStore, name, checked))
        undo.callback(leave_process_wide)
        yield


def _take_default_stores() -> set[str]:
    """The variable hides the setting, so it is taken out of the environment first."""
    found: list[str | None] = [os.environ.pop("SNAPGUARD_STORE", "").strip()]
    with suppress(SnapguardError):
        found.append(_nearest_folder() or DEFAULT_FOLDER)
        found.append(load_settings().store)
    return {_resolved(address) for address in found if address}


def _resolved(address: str) -> str:
    if "://" in address or "\0" in address:
        return address
    return os.path.realpath(os.path.expanduser(address))


def _put_back(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value
