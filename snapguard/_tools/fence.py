"""Pins and the path fence: what a run was started under."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from snapguard._journal.journal import Journal
from snapguard._model.errors import OutsideFence, PinMismatch, UsageError
from snapguard._model.records import Pinned
from snapguard._values import tree
from snapguard._values.canonical import canonical
from snapguard._values.encode import Unstorable, dump
from snapguard._values.show import one_line, quoted, shown, storable

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
_PIN_DEPTH, _PIN_SIZE = 20, 64 * 1024


def wanted(pins: Mapping[str, Any] | None, allow_paths: Paths | None) -> Pinned:
    if pins is not None and not (isinstance(pins, Mapping) and all(type(k) is str for k in pins)):
        raise UsageError('pins must be a dict with text keys, such as {"model": "name"}.')
    stored = {}
    for name, value in (pins or {}).items():
        try:
            stored[storable(name)] = dump(value, _PIN_DEPTH, _PIN_SIZE)
        except Unstorable as error:
            raise UsageError(f"The pin {name!r} holds {error}. Pin plain data.") from None
    if allow_paths is None:
        return Pinned(stored)
    try:
        paths = [allow_paths] if isinstance(allow_paths, (str, os.PathLike)) else allow_paths
        resolved = {os.path.realpath(os.path.expanduser(os.fsencode(path))) for path in paths}
    except (TypeError, ValueError):
        raise UsageError("allow_paths must be a list of paths.") from None
    return Pinned(stored, tuple(sorted(resolved)))


def merged(current: Pinned, new: Pinned, *, proposed: bool = False) -> Pinned:
    paths = current.allow_paths if new.allow_paths is None else new.allow_paths
    return Pinned(current.pins | new.pins, paths, proposed)


def shown_pins(pinned: Pinned) -> dict[str, Any]:
    pins: dict[str, Any] = shown({name: tree.unpack(v) for name, v in pinned.pins.items()})
    return pins


def shown_paths(pinned: Pinned) -> list[str] | None:
    paths = pinned.allow_paths
    return None if paths is None else [storable(os.fsdecode(path)) for path in paths]


def mismatch(journal: Journal, current: Pinned, new: Pinned) -> PinMismatch | None:
    """A run with no pins or no fence yet may gain them; after that they hold."""

    def meaning(stored: bytes | None) -> bytes | None:
        return stored and canonical(tree.unpack(stored))

    before, after = shown_pins(current), shown_pins(new)
    changes = [
        f"{name} was {one_line(before.get(name))} and is now {one_line(after.get(name))}"
        for name, value in new.pins.items()
        if current.pins and meaning(current.pins.get(name)) != meaning(value)
    ]
    fences = {current.allow_paths, new.allow_paths}
    if len(fences) > 1 and None not in fences:
        was, now = one_line(shown_paths(current)), one_line(shown_paths(new))
        changes.append(f"allow_paths was {was} and is now {now}")
    if not changes:
        return None
    return PinMismatch(
        f"Run {journal.run_id!r} is pinned: {'; '.join(changes)}. Resume it with the old values, "
        f"or accept the new ones with `{journal.command('pin')}`."
    )


def check_writes(tool: str, paths: list[Any], pinned: Pinned) -> None:
    if pinned.allow_paths is None:
        return
    for path in paths:
        if not isinstance(path, (str, bytes)):
            raise UsageError(f"{tool} writes to a {type(path).__name__}, which is not a path.")
        if not _is_inside(path, pinned.allow_paths):
            raise OutsideFence(
                f"{tool} was not called: {quoted(storable(os.fsdecode(path)))} is outside the "
                f"run's allow_paths, {one_line(shown_paths(pinned), 500)}. Write inside those."
            )


def _is_inside(path: str | bytes, roots: tuple[bytes, ...]) -> bool:
    try:
        # The tool may or may not expand a leading ~, so both readings must be inside.
        readings = {os.fsencode(path), os.path.expanduser(os.fsencode(path))}
        return all(
            any(os.path.commonpath((root, os.path.realpath(reading))) == root for root in roots)
            for reading in readings
        )
    except ValueError:
        return False
