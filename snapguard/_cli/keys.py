"""`snapguard keys`."""

from collections.abc import Iterable

import click

from snapguard._admin.store import Store
from snapguard._admin.survey import Problem
from snapguard._cli.common import command, connect, open_store, print_json, progress, say, tell
from snapguard._views.units import counted


@click.group("keys")
def keys_command() -> None:
    """Make, list, rotate and retire master keys."""


@command("new", keys_command)
def new_command(store: str | None, as_json: bool) -> None:
    """Print a new key. It needs no store and is not saved."""
    key = Store.new_key()
    tell(as_json, {"key": key}, key)


@command("list", keys_command)
def list_command(store: str | None, as_json: bool) -> None:
    """Show which key wraps how many runs."""
    with progress("Reading") as report:
        found = connect(store).list_keys(progress=report)
    if as_json:
        print_json(found)
        return
    say(f"Keys from {found.source}:" if found.source else "No key was found. The runs need:")
    for key in found.keys:
        note = "first: wraps new runs" if key.first else "" if key.available else "MISSING"
        say(f"  {key.id}  {counted(key.runs, 'run'):>12}  {note}".rstrip())
    _tell_skipped(found.skipped)


@command("rotate", keys_command)
def rotate_command(store: str | None, as_json: bool) -> None:
    """Rewrap every run under the first key.

    If snapguard manages the key file it makes a new first key, unless an earlier rotation is
    unfinished in this store. Exits with 1 if a run could not be rewrapped.
    """
    journals = open_store(store)
    with progress("Rotating") as report:
        done = Store(journals).rotate_keys(progress=report)
    if as_json:
        print_json(done)
    else:
        say(f"Rewrapped {counted(done.rewrapped, 'run')} under key {done.key_id}.")
        if done.made_key:
            say(f"That key is new. Back up {done.source} again.")
        elif journals.keyring().managed_file:
            say("No key was made: this went on with an earlier rotation. Rotate again for one.")
        elif not done.rewrapped:
            say(f"To change keys, put one from `snapguard keys new` first in {done.source}.")
        _tell_skipped(done.skipped)
    if done.skipped:
        raise SystemExit(1)


@command("retire", keys_command)
@click.argument("key_id", metavar="[KEY_ID]", required=False)
def retire_command(key_id: str | None, store: str | None, as_json: bool) -> None:
    """Set aside a key that wraps no run: by default, all but the first."""
    with progress("Reading") as report:
        done = connect(store).retire_key(key_id, progress=report)
    if as_json:
        print_json(done)
        return
    for retired in done.key_ids:
        if done.moved_to:
            say(f"Moved key {retired} from {done.source} to {done.moved_to}.")
        else:
            say(f"Key {retired} wraps no run here. Remove it from {done.source} yourself.")
    if done.moved_to:
        say("Run `snapguard keys rotate` in any other folder store that has not had it yet.")
    say("Other stores, backups and exports may still need a retired key, so keep a copy.")
    _tell_skipped(done.skipped)


def _tell_skipped(problems: Iterable[Problem]) -> None:
    say(*(f"Skipped ({problem.kind}): {problem.message}" for problem in problems))
