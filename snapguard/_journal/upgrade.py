"""Raising a run's format in place.

It takes two atomic writes, and the run reads whole before, between and after them. First the header
gets the new number, so that older releases refuse the run by name. Then an `Upgraded` record says
that the records after it are sealed in that format. No earlier record is rewritten.
"""

from snapguard._journal import formats
from snapguard._journal.jobs import Draft
from snapguard._journal.journal import Journal
from snapguard._journal.keys import Keyring
from snapguard._model import records as r
from snapguard._model.errors import RunBusy, StoreUnavailable
from snapguard._model.state import RunState
from snapguard._os import processes

_TRIES = 4  # a rotation may be changing the header too


def require_format(journal: Journal, needed: int) -> None:
    """Call this before writing anything that an older format cannot hold.

    Only a process that has the run alone may upgrade it, because a live owner of an older release
    would take the next record for damage. Any other gets `RunBusy`.
    """
    assert needed <= formats.NEWEST
    if journal.keyring is None or journal.read(lambda state: state.format) >= needed:
        return None
    keyring = journal.keyring()
    if journal.refuse_writes is not None:
        raise journal.refuse_writes
    if journal.owner is not None:
        return _upgrade(journal, keyring, needed)
    lease, owner = journal.log.lease, processes.new_owner()
    try:
        if not lease.acquire(owner):
            raise RunBusy(
                f"That needs format {needed}, and run {journal.run_id!r} cannot be upgraded while "
                f"{lease.holder() or 'another process'} owns it. Try again when it has left."
            )
        _upgrade(journal, keyring, needed)
    finally:
        lease.release()
        processes.retire(owner)


def _upgrade(journal: Journal, keyring: Keyring, needed: int) -> None:
    def check_owner(state: RunState) -> None:
        if journal.owner not in (None, state.owner):
            raise RunBusy(f"Run {journal.run_id!r} was taken over, so it was not upgraded.")

    def build(draft: Draft) -> None:
        check_owner(draft.state)
        if draft.state.format < needed:
            draft.add(r.Upgraded(needed))

    run_id, log = journal.run_id, journal.log
    for _ in range(_TRIES):
        journal.read(check_owner)
        header = log.header()
        data_key = keyring.unwrap(run_id, header)
        key = next(key for key in keyring.keys if key.id == header.key_id)
        if header.format >= needed or log.swap_header(header, key.wrap(run_id, data_key, needed)):
            return journal.transact(build)
    raise StoreUnavailable(f"The header of run {run_id!r} keeps changing. Try again.")
