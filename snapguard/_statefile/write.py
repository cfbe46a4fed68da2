"""Writing the ledger so that reading it back gives the same one."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Callable
from typing import Any

from msgspec.structs import asdict

from snapguard._model.entries import Bucket, Entry
from snapguard._statefile import markdown
from snapguard._statefile.rows import in_quotes
from snapguard._values.redact import REDACTED

Shown = Callable[[str], str]  # a target as it may be shown
_SECTIONS: tuple[Bucket, ...] = ("tried", "passed", "open", "blocked")
_FORMULA_STARTS = tuple("=+-@＝＋－＠'")
# Some spreadsheets split on semicolons whatever the file uses.
_INNER_FORMULA = re.compile(r""";[\s"]*+[=+@-]""")


def _spelled(target: str, shown: Shown, plain: Callable[[str], str | None]) -> str:
    """Only a target that was redacted has that word in it, and readers refuse those."""
    text = shown(target)
    if text == target and REDACTED in text:
        return in_quotes(text).replace(REDACTED, "\\u005b" + REDACTED[1:])
    return plain(text) or in_quotes(text)


def as_markdown(run_id: str, entries: list[Entry], shown: Shown, *, collapse: bool) -> str:
    usual = Counter(entry.length for entry in entries).most_common(1)[0][0] if entries else 1
    lines = [markdown.TITLE + in_quotes(run_id)]
    if any(entry.length > 1 for entry in entries):
        lines.append(markdown.LENGTH_COMMENT.format(usual))
    for bucket in _SECTIONS:
        lines += ["", f"## {bucket}"]
        inside = [entry for entry in entries if entry.bucket == bucket]
        if collapse and bucket == "passed" and inside:
            lines.append(f"({len(inside)} {markdown.COLLAPSED})")
        else:
            lines += [f"- {_spelled(e.target, shown, _item)}{_details(e, usual)}" for e in inside]
    return "\n".join(lines) + "\n"


def _item(target: str) -> str | None:
    return target if markdown.reads_as_itself(target) else None


def _details(entry: Entry, usual_length: int) -> str:
    details = []
    is_implied = entry.position == (entry.bucket == "passed") * entry.length
    if not is_implied or entry.length != usual_length or (entry.position and entry.length > 1):
        details.append(f"position {entry.position} of {entry.length}")
    if entry.attempts:
        details.append(f"attempts {entry.attempts}")
    if entry.last_error:
        details.append(f"last error {in_quotes(entry.last_error)}")
    if entry.reason:
        details.append(f"reason {in_quotes(entry.reason)}")
    return f" ({', '.join(details)})" if details else ""


def _cell(text: str) -> str | None:
    """None if only escapes can keep the text as it is."""
    if not text.isprintable() or text != text.strip() or text.startswith('"'):
        return None
    if _INNER_FORMULA.search(text):
        return None
    return f"'{text}" if text.startswith(_FORMULA_STARTS) else text


def _fields(entry: Entry) -> dict[str, Any]:
    times = {"created_at": entry.created_at.isoformat(), "updated_at": entry.updated_at.isoformat()}
    return asdict(entry) | times


def as_csv(entries: list[Entry], shown: Shown) -> str:
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(Entry.__struct_fields__)
    for entry in entries:
        fields = _fields(entry) | {"target": _spelled(entry.target, shown, _cell)}
        for name in ("last_error", "reason"):
            fields[name] = fields[name] and (_cell(fields[name]) or in_quotes(fields[name]))
        writer.writerow(fields.values())
    return out.getvalue()


def as_data(entry: Entry, shown: Shown) -> dict[str, Any]:
    text = shown(entry.target)
    return _fields(entry) | ({} if text == entry.target else {"target": text, "redacted": True})


def as_json(entries: list[Entry], shown: Shown) -> str:
    lines = ",\n".join(f"  {json.dumps(as_data(entry, shown))}" for entry in entries)
    return f"[\n{lines}\n]\n" if entries else "[]\n"
