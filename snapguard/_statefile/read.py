"""From a file's bytes to entries: its encoding, its kind, and the plain list."""

import re
from itertools import islice

from snapguard._model.entries import MOST_TARGETS_AT_ONCE
from snapguard._os.reading import decode_text
from snapguard._statefile import markdown, rows, table, tasks
from snapguard._statefile.rows import IDENTIFIER, Choices, Reading, SourceRow, Unreadable
from snapguard._values.show import quoted

LARGEST_FILE = 64 << 20
_NOT_TEXT = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"%PDF-", b"\x1f\x8b", b"{\\rtf")
_JSON = re.compile(r'\s*+(?:\{\s*+["\'}/\n]|\{\s*\n|\[\s*+[{"\[]|\[\s*\n|\[[\d\s,]*+\]\s*+\Z)')
_GROUP = re.compile(r"\[[\w-]+(?::\w+)?\]")
_COLOUR = re.compile(r"\x1b\[[\d;]*+[mK]")
_LINES_SAMPLED = 200


def read(content: bytes, choices: Choices, suffix: str = "") -> Reading:
    """Raises `Unreadable` rather than guess. `suffix` is that of the file's name."""
    if len(content) > LARGEST_FILE:
        raise Unreadable(f"it is larger than {LARGEST_FILE >> 20} MiB. Split it.")
    text = _decoded(content)
    if not text.strip():
        raise Unreadable("it holds no targets.")
    kind = choices.format or _kind(text, choices, suffix.lower())
    if kind != "json" and _has_too_many_lines(text):
        raise rows.too_many()
    columns = (choices.column, choices.position_column, choices.status_column)
    if kind in ("markdown", "list") and any(columns):
        raise Unreadable("it has no columns to choose from. Leave that option out.")
    reading = Reading(choices)
    readers = {"markdown": markdown.read, "list": _read_list, "csv": table.read, "json": tasks.read}
    readers[kind](text, reading)
    reading.note_skipped()
    return reading


def _has_too_many_lines(text: str) -> bool:
    return text.count("\n") > MOST_TARGETS_AT_ONCE + 100  # headings, too


def _decoded(content: bytes) -> str:
    if content.startswith(_NOT_TEXT):
        raise Unreadable("it is not plain text. Save it as CSV or text first.")
    try:
        # Bytes of another encoding matter only if they turn up in a target.
        text = decode_text(content, "surrogateescape").lstrip("\ufeff").removesuffix("\x1a")
    except UnicodeDecodeError as error:
        cause = f"it is not valid {error.encoding}: {error.reason}. Save it as UTF-8."
        raise Unreadable(cause) from None
    return _unfenced(_COLOUR.sub("", text))


def _unfenced(text: str) -> str:
    """Models wrap a whole file in a code block."""
    opening = re.match(r"```\w*+(?=\n)", text)
    if opening and text.count("```") == 2 and text.rstrip().endswith("\n```"):
        return text[opening.end() :].rstrip().removesuffix("```")
    return text


def _kind(text: str, choices: Choices, suffix: str) -> str:
    if suffix == ".json" or _JSON.match(text):
        return "json"
    if choices.column or choices.position_column or choices.status_column:
        return "csv"
    if text.startswith(markdown.TITLE) or _has_too_many_lines(text):
        return "markdown"
    lines = [line for line in map(rows.trimmed, text.split("\n")) if line]
    top = list(islice((line for line in lines if line[0] != "#"), _LINES_SAMPLED))
    header = table.find_header(text, choices)
    has_header = header is not None and len(header[2]) > 1
    if suffix in (".csv", ".tsv"):
        is_bare = not header and all(IDENTIFIER.fullmatch(line) for line in top[:1])
        return "list" if is_bare and not _looks_delimited(top) else "csv"
    if header and has_header and not any(map(markdown.is_item, text.split("\n", header[1])[:-1])):
        is_sure = sum(header[0] in line for line in top) * 2 > len(top)
        if is_sure and suffix not in (".md", ".markdown"):
            return "csv"
    if any(markdown.is_item(line) or _names_a_bucket(line) for line in lines):
        return "markdown"
    return "csv" if _looks_delimited(top) else "list"


def _names_a_bucket(line: str) -> bool:
    """`# todo` above a plain list changes nothing, and `# done` would."""
    return markdown.is_marked_heading(line) and markdown.heading_bucket(line) not in (None, "open")


def _looks_delimited(lines: list[str]) -> bool:
    lines = [markdown.without_trailing_comment(line) for line in lines]
    return any(sum(mark in line for line in lines) * 2 > len(lines) for mark in table.DELIMITERS)


def _read_list(text: str, reading: Reading) -> None:
    """With `--format list`, every line that is not blank or a comment is a target."""
    is_stated = reading.choices.format == "list"
    source = text if is_stated else markdown.without_comments(text)
    lines = []
    for line, raw in enumerate(source.split("\n"), 1):
        target = rows.trimmed(raw)
        if not is_stated and _may_head_a_bucket(target):
            raise Unreadable(
                f"{quoted(target)} may say that the targets under it are not open. Use headings "
                'such as "## passed" over "- target" lines, or give --format list.',
                line,
            )
        if re.fullmatch(r"#\d+", target):
            if not is_stated:
                raise _unsure(target, "a comment", line)
        elif not target or target.startswith("#"):
            if re.fullmatch(r"#\w\S*", target) and not reading.notes:
                reading.note(
                    f"Lines that start with #, such as {quoted(target, 80)} on line {line}, are "
                    "comments. Put one in double quotes if it is a target."
                )
            continue
        if is_stated:
            lines.append((line, target))
        elif not markdown.is_rule(target) and not target.startswith("// "):
            lines.append((line, markdown.without_trailing_comment(target)))
    for line, target in lines if is_stated else _below_the_title(lines, reading):
        if not is_stated:
            if other := _other_reading(target):
                raise _unsure(target, other, line)
            target = rows.from_quotes(target) or target
        reading.add(SourceRow(rows.as_written(target, line), is_exact=is_stated), line)
    if not reading.entries:
        raise Unreadable("it holds no targets.")


def _other_reading(line: str) -> str | None:
    """What else a line of a list may be, besides one target."""
    if "\t" in line or line.endswith((",", ";", ":")) or _GROUP.fullmatch(line):
        return "a heading or several cells"
    if " " not in line or line.startswith('"'):
        return None
    if all(word[0].isalnum() and IDENTIFIER.fullmatch(word) for word in line.split()):
        return "several of them"
    return "a target and its status" if rows.ends_in_progress(line) else None


def _may_head_a_bucket(line: str) -> bool:
    if line.startswith("#"):
        # `# web-01 done` is a target that was commented out, and a long remark is no heading.
        words = line.lstrip("#").split()
        if len(words) > 3 or any(map(IDENTIFIER.fullmatch, words)):
            return False
    elif _column_name(line) not in rows.BUCKET_NAMED:
        return False
    return rows.hints_at_progress(line)


def _below_the_title(lines: list[tuple[int, str]], reading: Reading) -> list[tuple[int, str]]:
    """A title is told from a target by having words where all the rest are names or addresses."""
    start = 0
    while start < min(3, len(lines) - 1) and not IDENTIFIER.fullmatch(lines[start][1]):
        start += 1
    above, rest = lines[:start], lines[start:]
    if not all(IDENTIFIER.fullmatch(text) for _, text in rest):
        above = above[:1]
        if not above or not (above[0][1].endswith(":") or _column_name(above[0][1]) in table.NAMES):
            return lines
    if not above:
        return lines
    line, last = above[-1]
    name = _column_name(last)
    is_apart = lines[len(above)][0] > line + 1 and all(" " in text for _, text in above)
    if not (name in table.SURE_NAMES or last.endswith(":") or is_apart):
        if name in table.NAMES or " " in above[0][1]:
            raise _unsure(above[0][1], "a title", above[0][0])
        return lines
    for line, text in above:
        if (line != above[-1][0] and " " not in text) or rows.hints_at_progress(text):
            raise _unsure(text, "a title", line)
        reading.skip(line)
    return lines[len(above) :]


def _column_name(text: str) -> str:
    return rows.plain_words(text[:60])


def _unsure(text: str, other: str, line: int) -> Unreadable:
    return Unreadable(
        f"{quoted(text, 80)} may be a target or {other}. Correct the line, or give --format list "
        "to take each line as it is.",
        line,
    )
