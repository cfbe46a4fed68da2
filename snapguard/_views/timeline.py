"""A run's steps and the events between them, in the order that they were recorded."""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from itertools import islice

from msgspec import Struct

from snapguard._journal.journal import Journal
from snapguard._journal.stored import moment, step_state
from snapguard._model import records as r
from snapguard._model.state import Event, RunState
from snapguard._model.step_state import StepState
from snapguard._values.redact import redact_text
from snapguard._values.show import clip, printable, quoted
from snapguard._views import details, units
from snapguard._views.overview import RunOverview, overview_of
from snapguard._views.present import Present
from snapguard._views.steps import StepRow, step_row

Paint = Callable[[str, str], str]  # text and the status or kind that it stands for
MOST_DIRTY = 100
_DEEPEST_INDENT = 8
_WIDEST_TOOL = 32
_FETCHED_TOGETHER = 256


class EventRow(Struct, frozen=True, kw_only=True):
    """`kind` is started, resumed, left, crashed, pinned, pins_refused, restored, settled, reused,
    ledger or held."""

    kind: str
    at: datetime
    text: str
    step: int | None = None  # the step that it is about


class Timeline(Struct, frozen=True, kw_only=True):
    """One page of a run's steps and events."""

    run: RunOverview
    total: int  # entries in the whole timeline
    offset: int  # of the first entry here
    entries: list[StepRow | EventRow]
    dirty: list[StepRow]  # the first MOST_DIRTY of the run, on this page or not


def timeline(
    journal: Journal, *, offset: int = 0, limit: int | None = None, step: int | None = None
) -> Timeline:
    """One page, for which alone stored values are read.

    A negative `offset` counts from the end. `step` chooses the page of `limit` entries that has it.
    """

    def look(state: RunState) -> Timeline:
        found = state.timeline()
        start = max(len(found) + offset, 0) if offset < 0 else offset
        if step is not None:
            index = state.place_in_timeline(step_state(state, step, journal.run_id))
            start = index - index % limit if limit else 0
        present, page = Present(journal), found[start : None if limit is None else start + limit]
        return Timeline(
            run=overview_of(journal, state),
            total=len(found),
            offset=start,
            entries=list(_rows(journal, state, page, present)),
            dirty=[step_row(journal, state, one, present) for one in state.dirty(MOST_DIRTY)],
        )

    return journal.read(look)


def _rows(
    journal: Journal, state: RunState, page: Iterable[StepState | Event], present: Present
) -> Iterator[StepRow | EventRow]:
    rest = iter(page)
    while batch := list(islice(rest, _FETCHED_TOGETHER)):
        fetched = details.fetch(journal, (one for one in batch if not isinstance(one, Event)))
        for one in batch:
            if isinstance(one, Event):
                yield _event_row(one, one.seq == state.first_entry)
            else:
                yield step_row(journal, state, one, present, fetched)


def _event_row(event: Event, is_first_entry: bool) -> EventRow:
    def row(kind: str, text: str, step: int | None = None) -> EventRow:
        return EventRow(kind=kind, at=moment(event.at), text=text, step=step)

    match record := event.record:
        case r.Entered():
            kind = "started" if is_first_entry else "resumed"
            return row(kind, f"{kind} by {record.owner}")
        case r.Left(ending="completed" | "paused"):
            return row("left", "left the run cleanly")
        case r.Left():
            error = f": {redact_text(record.error)}" if record.error else ""
            return row("left", f"left the run, {record.ending}{error}")
        case r.Lost(maybe_alive=True):
            text = "crashed or cut off: its lease ran out, and it may still be alive"
            return row("crashed", text)
        case r.Lost():
            return row("crashed", "crashed: the process stopped without leaving the run")
        case r.Pinned():
            names = [*record.pins, *(() if record.allow_paths is None else ["allow_paths"])]
            listed = clip(redact_text(", ".join(names)), 200)
            if record.proposed:
                return row("pins_refused", f"refused an entry with other pins ({listed})")
            return row("pinned", f"pinned {listed}")
        case r.Restored(step=0):
            return row("restored", "restored empty memory")
        case r.Restored():
            return row("restored", f"restored the memory of step {record.step}", record.step)
        case r.Settled():
            verdict = "applied" if record.applied else "not applied"
            return row("settled", f"{record.by} settled step {record.step}: {verdict}", record.step)
        case r.Reused():
            number = record.steps[0]
            return row("reused", f"reused the result of step {number}: {record.note}", number)
        case r.Marked():
            verb = {"block": "blocked", "unblock": "unblocked", "close": "closed"}[record.action]
            reason = f": {quoted(record.reason)}" if record.reason else ""
            return row("ledger", f"{verb} target {quoted(record.target)}{reason}")
        case r.Lapped():
            blocked = units.counted(len(record.blocked), "stale target")
            ending = f", blocking {blocked}" if record.blocked else ""
            return row("ledger", f"ended a lap{ending}")
    assert isinstance(record, r.Held)
    return row("held", "put under hold" if record.held else "released from hold")


def timeline_text(journal: Journal, *, last: int | None = None) -> str:
    """The timeline, or its `last` entries, as plain text that is safe for a terminal."""
    return "\n".join(timeline_lines(timeline(journal, offset=-last if last else 0)))


def timeline_lines(page: Timeline, paint: Paint = lambda text, meaning: text) -> Iterator[str]:
    """Hints and commands are never cut or wrapped, so that they can be pasted."""
    run = page.run
    owned = f", owned by {run.owner}" if run.owner else ""
    standing = printable(run.progress + owned + (", under hold" if run.held else ""))
    yield f"Run {paint(printable(run.id), 'title')}: {paint(run.status, run.status)}, {standing}"
    yield printable(f"Stored in {run.where} ({units.size(run.size)})")
    yield ""
    yield from _table(page, paint)
    for step in page.dirty:
        yield ""
        yield from dirty_lines(step, paint)
    if run.dirty > len(page.dirty):
        yield ""
        yield f"And {units.counted(run.dirty - len(page.dirty), 'more dirty step')} after these."


def dirty_lines(step: StepRow, paint: Paint) -> Iterator[str]:
    """What a person is to do about a dirty step."""
    title = f"Step {step.number} ({printable(step.tool)}) is dirty"
    yield f"{paint(title, 'dirty')}: it may or may not have happened."
    if step.progress_line:
        yield f"  Last checkpoint: {step.progress_line}"
    if step.returned:
        yield f"  It returned: {step.returned}"
    if step.compensation:
        yield f"  To clean up: {printable(step.compensation)}"
    if step.may_still_apply:
        yield "  It may still be running. Stop it first, or it can take effect after you look."
    if step.window:
        yield f"  {step.window.warning} Until then, finding nothing proves nothing."
    yield "  Check whether it took effect, then settle it with one of:"
    for command in step.commands:
        yield f"    {printable(command)}"


def _table(page: Timeline, paint: Paint) -> Iterator[str]:
    steps = [entry for entry in page.entries if isinstance(entry, StepRow)]
    digits = max([4, *(len(str(step.number)) for step in steps)])
    tools = min(max([4, *(len(_indented(step)) for step in steps)]), _WIDEST_TOOL)
    statuses = max([6, *(len(step.status) for step in steps)])
    if page.offset and page.total:
        yield f"({min(page.offset, page.total):,} earlier entries are not shown)"
    heading = f"{'STEP':>{digits}}  {'TIME (UTC)':19}  {'TOOL':{tools}}  {'STATUS':{statuses}}"
    yield paint(f"{heading}  DURATION", "title")
    margin = " " * (digits + 23)
    for entry in page.entries:
        if isinstance(entry, EventRow):
            text = paint(f"-- {printable(entry.text)}", entry.kind)
            yield f"{'':{digits}}  {units.clock(entry.at)}  {text}"
            continue
        status = paint(f"{entry.status:{statuses}}", entry.status)
        notes = f"  {paint('; '.join(entry.notes), 'note')}" if entry.notes else ""
        took = f"{units.duration(entry.duration):>8}"
        if entry.elapsed is not None:
            took = f"{units.duration(entry.elapsed):>8} so far"
        yield (
            f"{entry.number:>{digits}}  {units.clock(entry.started_at)}  "
            f"{_indented(entry):{tools}}  {status}  {took}{notes}"
        )
        arguments = "" if entry.preview == "{}" else entry.preview
        below = {
            "args": arguments,
            "progress": entry.progress_line,
            "returned": entry.returned,
            "error": entry.error,
            "hint": entry.compensation,
        }
        for label, said in below.items():
            if said:
                yield f"{margin}{_indent(entry)}  {paint(label + ':', 'label')} {printable(said)}"
    if (later := page.total - page.offset - len(page.entries)) > 0:
        yield f"({later:,} later entries are not shown)"


def _indent(step: StepRow) -> str:
    return "  " * min(step.depth, _DEEPEST_INDENT)


def _indented(step: StepRow) -> str:
    return _indent(step) + printable(step.tool)
