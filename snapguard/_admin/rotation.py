"""Master keys over time: which are in use, moving runs to a new one, and retiring the old."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from msgspec import Struct, field

from snapguard._admin.survey import Problem, Progress, each_run, noting, open_without_key
from snapguard._journal.journal_store import JournalStore
from snapguard._journal.keys import Keyring, MasterKey, new_key
from snapguard._model.errors import KeyUnavailable, StoreUnavailable, UsageError
from snapguard._os import files, locks
from snapguard._os.reading import decode_text

_MOST_PASSES = 4
_LOCK_WAIT = 10


class KeyUse(Struct, frozen=True, kw_only=True):
    id: str
    runs: int
    first: bool  # it wraps new runs
    available: bool


class KeyReport(Struct, frozen=True, kw_only=True):
    source: str | None  # None if there are no keys at all
    keys: list[KeyUse]
    skipped: list[Problem]


class Rotation(Struct, kw_only=True):
    key_id: str
    made_key: bool
    source: str
    rewrapped: int = 0
    skipped: list[Problem] = field(default_factory=list)


class Retirement(Struct, frozen=True, kw_only=True):
    key_ids: list[str]
    source: str
    moved_to: str | None  # None if the keys are for their owner to take out of `source`
    skipped: list[Problem]


def list_keys(journals: JournalStore, progress: Progress | None = None) -> KeyReport:
    counts: Counter[str] = Counter()
    skipped: list[Problem] = []
    for run_id in each_run(journals, progress):
        with noting(skipped, journals, run_id), closing(open_without_key(journals, run_id)) as log:
            counts[log.header().key_id] += 1
    try:
        keyring = journals.keyring()
        source, have = keyring.source, [key.id for key in keyring.keys]
    except KeyUnavailable:
        # Whoever has lost the keys most needs to see which ones the runs want.
        if not counts:
            raise
        source, have = None, []
    ids = dict.fromkeys([*have, *sorted(counts)])
    keys = [KeyUse(id=k, runs=counts[k], first=k in have[:1], available=k in have) for k in ids]
    return KeyReport(source=source, keys=keys, skipped=skipped)


def rotate(journals: JournalStore, progress: Progress | None = None) -> Rotation:
    """A key is made only when no run waits for the current one, so a rerun finishes the job."""
    keyring = journals.keyring()
    path = None if keyring.managed_file is None or _is_under_way(journals) else keyring.managed_file
    if path is not None:
        with _editing(path) as (real, text):
            files.replace_file(real, f"{new_key()}\n{text}".encode())
    first = journals.keyring().keys[0]
    rotation = Rotation(key_id=first.id, made_key=path is not None, source=keyring.source)
    # Each further pass catches the runs that were made under the old key during the last.
    for _ in range(_MOST_PASSES):
        before, rotation.skipped = rotation.rewrapped, []
        for run_id in each_run(journals, progress):
            with noting(rotation.skipped, journals, run_id):
                rotation.rewrapped += _rewrap(journals, run_id)
        if rotation.rewrapped == before:
            return rotation
    raise StoreUnavailable(
        f"{rotation.rewrapped} runs were rewrapped, but new ones keep appearing under another "
        f"key. Put key {rotation.key_id} first for every worker, then rotate again."
    )


def _retired_file(key_file: Path) -> Path:
    return key_file.with_name(f"{key_file.name}.retired")


def _with_retired(journals: JournalStore) -> Keyring:
    """Folder stores share the key file, so one may have been missed when a key was retired."""
    keyring = journals.keyring()
    if keyring.managed_file is not None:
        with suppress(OSError, UnicodeError, KeyUnavailable):
            text = decode_text(_retired_file(keyring.managed_file).read_bytes())
            retired = [MasterKey(word, "") for word in re.sub("#.*", "", text).split()]
            return keyring._replace(keys=[*keyring.keys, *retired])
    return keyring


def _is_under_way(journals: JournalStore) -> bool:
    keyring = _with_retired(journals)
    for run_id in each_run(journals):
        with noting([], journals, run_id), closing(open_without_key(journals, run_id)) as log:
            keyring.unwrap(run_id, header := log.header())
            if header.key_id != keyring.keys[0].id:
                return True
    return False


def _rewrap(journals: JournalStore, run_id: str) -> bool:
    with closing(open_without_key(journals, run_id)) as log:
        for _ in range(_MOST_PASSES):
            # The keys are read after the header, so a rotation beside this one is never undone.
            header, keyring = log.header(), _with_retired(journals)
            data_key, first = keyring.unwrap(run_id, header), keyring.keys[0]
            if header.key_id == first.id:
                return False
            if log.swap_header(header, first.wrap(run_id, data_key, header.format)):
                return True
    raise StoreUnavailable(f"The key of run {run_id!r} keeps changing. Rotate again.")


def retire(
    journals: JournalStore, key_id: str | None, progress: Progress | None = None
) -> Retirement:
    keyring = journals.keyring()
    chosen = _choose(keyring, key_id)
    ids = list(dict.fromkeys(key.id for key in chosen))
    usage = list_keys(journals, progress)
    for use in usage.keys:
        if use.id in ids and use.runs:
            raise UsageError(
                f"Key {use.id} is still in use: it wraps {use.runs} of the runs in "
                f"{journals.location}. Run `snapguard keys rotate` first."
            )
    for problem in usage.skipped:
        if problem.kind == "unavailable":
            raise StoreUnavailable(f"A run that may need the key is unread. {problem.message}")
    moved_to = str(_move_out(keyring.managed_file, chosen)) if keyring.managed_file else None
    return Retirement(key_ids=ids, source=keyring.source, moved_to=moved_to, skipped=usage.skipped)


def _choose(keyring: Keyring, key_id: str | None) -> list[MasterKey]:
    first = keyring.keys[0].id
    if key_id is not None:
        with suppress(KeyUnavailable):
            key_id = MasterKey(key_id, "").id
        key_id = str(key_id).strip().lower()
    chosen = [key for key in keyring.keys if key.id != first and key_id in (None, key.id)]
    if chosen:
        return chosen
    if key_id in (None, first):
        raise UsageError(
            f"Key {first} is in use: it is the first in {keyring.source}, and wraps new runs. "
            "Rotate to a new key before retiring it."
        )
    # What was given is not echoed: it may be most of a key.
    have = ", ".join(key.id for key in keyring.keys)
    raise UsageError(f"{keyring.source} has no key with that id. It has {have}.")


def _move_out(path: Path, keys: list[MasterKey]) -> Path:
    """Another store, a backup or an export may still need a key, so it is never destroyed."""
    retired = _retired_file(path)
    with _editing(path) as (real, text):
        kept = decode_text(retired.read_bytes()).rstrip("\n") + "\n" if retired.exists() else ""
        for key in keys:
            if key.text not in kept:
                kept += f"{key.text}  # id {key.id}\n"
            bare = re.escape(key.text.rstrip("="))
            text = re.sub(rf"(?m)^[ \t]*{bare}=?[ \t]*(#.*)?(\n|\Z)|{bare}=?,?", "", text)
        files.replace_file(retired.resolve(), kept.encode())
        files.replace_file(real, text.encode())
    return retired


@contextmanager
def _editing(path: Path) -> Iterator[tuple[Path, str]]:
    """The file behind any link, and its text, with other editors held back."""
    try:
        with locks.locked(path.parent, _LOCK_WAIT):
            yield path.resolve(), decode_text(path.read_bytes())
    except (OSError, UnicodeError) as error:
        raise KeyUnavailable(f"The key file {path} cannot be changed: {error}.") from error
