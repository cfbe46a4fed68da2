"""Whether a model needs a briefing before its next request, and what that should say.

A model knows the briefings in its history and the calls that it has made since. Whatever else the
journal holds is news. Where there is news, a history with no whole briefing gets one, and any other
gets the news alone.

The history is the only record of what was told: each briefing opens with a mark that says where the
run stood. The run's key signs the mark, the text and, for news, the briefing before it. So a
lookalike counts for nothing, and neither does news whose briefing has been trimmed away.
"""

import base64
import hmac
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from snapguard._journal import snapshots
from snapguard._journal.journal import Journal
from snapguard._journal.stored import StoredStep
from snapguard._model import records as r
from snapguard._model.errors import NotKept
from snapguard._model.state import RunState
from snapguard._values.show import shown_value
from snapguard._views.briefing import briefing, news
from snapguard._views.situation import Changes, changed_files, memory_facts
from snapguard.integrations._shared.model_tools import saved_by

_HEADER = "[snapguard briefing {}]\n"
_SIGNED = re.compile(r"\[snapguard briefing ([\w-]{1,99})\.([\w-]{11})\]\n(.*)", re.S | re.A)


class ModelCall(NamedTuple):
    tool: str
    arguments: Mapping[str, Any]


class History:
    """What a model can still read of its conversation. An integration adds to it, oldest first."""

    def __init__(self) -> None:
        self.items: list[str | ModelCall] = []
        self._unanswered: dict[str | None, ModelCall] = {}

    def add_user_text(self, text: str) -> None:
        self.items.append(text)

    def add_call(self, call_id: str | None, tool: str, arguments: Any) -> None:
        if isinstance(arguments, str):
            with suppress(ValueError, msgspec.DecodeError, RecursionError):
                arguments = msgspec.json.decode(arguments)
        self._unanswered[call_id] = ModelCall(
            tool, arguments if isinstance(arguments, dict) else {}
        )

    def add_result(self, call_id: str | None) -> None:
        if call := self._unanswered.pop(call_id, None):
            self.items.append(call)

    def add_compaction(self) -> None:
        """A provider's summary stands for all before it, though that is still in the list."""
        self.items.clear()


class _Mark(NamedTuple):
    """Where a run stood. The defaults are those of a run in which nothing has happened."""

    seq: int = 0
    memory: bytes | None = None
    first_open_step: int = 1  # a crash can dirty this step and later ones
    crashes: int = 0
    files: bytes = b""  # a digest of the names of the changed files


def next_briefing(journal: Journal, history: History, max_chars: int) -> str | None:
    """The message to add to the end of the history, if the model needs one. Blocks."""
    # Taken first, so that a change made meanwhile is told twice instead of never.
    now, files = _present(journal)
    previous, then, calls = _last_briefing(journal, history, now.seq)
    if previous or not _has_more_steps_than(journal, len(calls)):
        changes = _changes(journal, then, now, calls)
        changes.files = files if now.files != then.files else {}
        if changes == Changes():
            return None
    mark = _base64(msgspec.msgpack.encode(now))
    room = max_chars - len(_HEADER.format(f"{mark}.{_base64(bytes(8))}"))
    text = news(journal, changes, room) if previous else briefing(journal, room)
    signature = _signature(journal, now.seq, previous, mark, text)
    return _HEADER.format(f"{mark}.{signature}") + text


def _present(journal: Journal) -> tuple[_Mark, dict[str, str]]:
    def look(state: RunState) -> _Mark:
        owned = (step.number for step in state.running() if not step.is_outside)
        first_open = min(owned, default=state.last_step + 1)
        return _Mark(journal.tip.seq, state.memory, first_open, state.crashes)

    mark = journal.read(look)
    files = changed_files(snapshots.read(journal, mark.memory))
    digest = journal.sealer.digest(ascii(sorted(files)).encode())[:4] if files else b""
    return mark._replace(files=digest), files


def _base64(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def _signature(journal: Journal, seq: int, previous: str, mark: str, text: str) -> str:
    """With the record's tag, a mark means nothing in a journal that has taken another course."""
    signed = ascii(("briefing", journal.tip_at(seq).tag, previous, mark, text))
    return _base64(journal.sealer.digest(signed.encode())[:8])


def _last_briefing(
    journal: Journal, history: History, end: int
) -> tuple[str, _Mark, list[ModelCall]]:
    """Its signature, which is empty if there is none, its mark, and the calls made since."""
    last, then = "", _Mark()
    calls: list[ModelCall] = []
    for item in history.items:
        if isinstance(item, ModelCall):
            calls.append(item)
        elif found := _SIGNED.fullmatch(item):
            encoded, signature, text = found.groups()
            try:
                mark = msgspec.msgpack.decode(base64.urlsafe_b64decode(encoded + "=="), type=_Mark)
            except (ValueError, msgspec.DecodeError):
                continue
            if 0 < mark.seq <= end and any(
                hmac.compare_digest(signature, _signature(journal, mark.seq, p, encoded, text))
                for p in ("", last)
            ):
                last, then, calls = signature, mark, []
    return last, then, calls


def _has_more_steps_than(journal: Journal, calls: int) -> bool:
    """Spares a long run the reading of every step, when its model has just lost its history."""

    def has_more(state: RunState) -> bool:
        counted = (s for s in state.steps() if not (s.began.parent or s.status == "running"))
        return next(islice(counted, calls, None), None) is not None

    return journal.read(has_more)


def _changes(journal: Journal, then: _Mark, now: _Mark, calls: list[ModelCall]) -> Changes:
    """What happened between two marks that the model's own calls do not account for."""

    def look(state: RunState) -> tuple[list[r.Record], list[StoredStep]]:
        heads = journal.heads(journal.tip_at(then.seq), now.seq)
        recent = [StoredStep(journal, step) for step in state.steps(then.first_open_step)]
        return [head.record for _, _, head in heads], recent

    records, recent = journal.read(look)
    own = _own_steps((s for s in recent if s.state.intent_record > then.seq), calls)
    resolved = [call.arguments.get("step") for call in calls if call.tool == "snapguard_resolve"]
    changes = Changes(crashed=now.crashes > then.crashes)
    changes.memory = _changed_memory(journal, then.memory, now.memory, records, own, calls)
    # A step whose process died has no record of its end.
    changes.steps = {s.number for s in recent if s.status == "dirty" and not s.state.error_record}
    if not then.seq:
        # Work under way is told once. Its checkpoints are no news, or each would add a message.
        under_way = (s for s in recent if s.status == "running" and s.state.progress_record)
        changes.steps |= {step.number for step in under_way} - own
    for record in records:
        match record:
            case r.Began(undoes=undone):
                changes.steps.update(undone)
            case r.Ended(step=number) if number not in own:
                changes.steps.add(number)
            case r.Settled(step=number) if number not in resolved:
                changes.steps.add(number)
            case r.Added(entries=items):
                changes.targets += [entry.target for entry in items]
            case r.Marked(target=target):
                changes.targets.append(target)
            case r.Lapped(blocked=blocked):
                changes.targets += blocked
    return changes


def _own_steps(steps: Iterable[StoredStep], calls: list[ModelCall]) -> set[int]:
    """Each call accounts for one step, and for the steps inside that one."""
    own: set[int] = set()
    unused = list(calls)
    for step in steps:
        if step.parent in own:
            own.add(step.number)
        elif call := next((call for call in unused if _made(call, step)), None):
            unused.remove(call)
            own.add(step.number)
    return own


def _made(call: ModelCall, step: StoredStep) -> bool:
    """A decorated function may have another name in the store than the model knows it by."""
    is_named = call.tool.endswith(step.tool.rpartition(".")[2])
    is_shaped = bool(call.arguments) and call.arguments.keys() == step.args.keys()
    return (is_named or is_shaped) and _agrees(call.arguments, step.args)


def _agrees(given: Any, stored: Any) -> bool:
    """What the framework converted or filled in, and what was not kept, cannot disagree."""
    if isinstance(given, Mapping) and isinstance(stored, Mapping):
        for name in given.keys() & stored.keys():
            with suppress(NotKept):
                if not _agrees(given[name], stored[name]):
                    return False
        return True
    if type(given) is not type(stored):
        return True
    if isinstance(given, list):
        return len(given) == len(stored) and all(map(_agrees, given, stored))
    return bool(given == stored)


def _changed_memory(
    journal: Journal,
    first: bytes | None,
    last: bytes | None,
    records: list[r.Record],
    own: set[int],
    calls: list[ModelCall],
) -> dict[str, Any]:
    """The present value of each fact that changed outside the model's steps and memory tool."""

    def facts(digest: bytes | None) -> dict[str, Any]:
        return memory_facts(snapshots.read(journal, digest).shown())

    def differences(old: bytes | None, new: bytes | None) -> dict[str, Any]:
        before, after = ({}, {}) if old == new else (facts(old), facts(new))
        names = [n for n in before | after if n in before or after[n] not in ("", [], {})]
        return {name: after.get(name) for name in names if before.get(name) != after.get(name)}

    found: list[dict[str, Any]] = []
    inside: set[int] = set()  # the model's steps that have begun and not ended
    current = first
    for record in records:
        if (memory := getattr(record, "memory", None)) is not None:
            if not inside:
                found.append(differences(current, memory))
            current = memory
        if isinstance(record, r.Began) and record.number in own:
            inside.add(record.number)
        elif isinstance(record, r.Ended):
            inside.discard(record.step)
        elif isinstance(record, r.Lost):
            inside.clear()
    found.append(differences(current, last))  # a restore
    saved = [
        fact
        for call in calls
        if call.tool == "snapguard_update_memory"
        for fact in memory_facts(shown_value(saved_by(call.arguments))).items()
    ]
    names = {fact[0] for each in found for fact in each.items() if fact not in saved}
    # A model must hear of its goal and constraints, even if its own tool changed them.
    names |= differences(first, last).keys() & {"goal", "constraints"}
    present = facts(last) if names else {}
    removed = sorted(names - present.keys())
    return {n: v for n, v in present.items() if n in names} | dict.fromkeys(removed)
