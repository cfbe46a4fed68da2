"""Compensation hints. Only the user's template is a format string, never what fills it."""

import re
import string
from collections.abc import Collection, Mapping
from typing import Any

from snapguard._values.redact import REDACTED, is_credential, redact_text
from snapguard._values.show import clip, showable, shown_value, storable

LONGEST_HINT = 4000
_formatter = string.Formatter()


def clean(text: str, secrets: Collection[str] = (), most: int = LONGEST_HINT) -> str:
    """Text for the journal: redacted before it is cut, so that no half of a token is left."""
    return clip(storable(redact_text(text, secrets)[: most + 1]), most)


def fill(
    template: str,
    values: Mapping[str, Any],
    secrets: Collection[str] = (),
    hidden: Collection[str] = (),
) -> tuple[str, str | None]:
    """The hint with what is known, and a template for the rest if it mentions the result."""
    try:
        parts = list(_formatter.parse(template))
    except ValueError:
        return clean(template, secrets), None
    hint, rest, waits = [], [], False
    for literal, field, spec, conversion in parts:
        hint.append(literal)
        rest.append(_escaped(clean(literal, secrets)))
        if field is None:
            continue
        names = re.findall(r"[^.\[\]]+", field) or [""]
        text = f"{{{field}{f'!{conversion}' if conversion else ''}{f':{spec}' if spec else ''}}}"
        if names[0] == "result" and "result" not in values:
            waits = True
            rest.append(text)
            text = _unknown(names)
        else:
            if names[0] in hidden or any(map(is_credential, names)):
                text = REDACTED
            else:
                unfilled = _unknown(names) if names[0] == "result" else text
                text = clean(_render(field, spec, conversion, values) or unfilled, secrets)
            rest.append(_escaped(text))
        hint.append(text)
    return clean("".join(hint), secrets), "".join(rest) if waits else None


def _unknown(names: list[str]) -> str:
    """Stands for a part of a result that is not there, so that nobody takes it for a value."""
    return f"<unknown {names[-1] if names[-1].isidentifier() else 'result'}>"


def _render(field: str, spec: str | None, conversion: str | None, values: Any) -> str | None:
    try:
        value = _formatter.get_field(field, (), values)[0]
        if isinstance(value, (dict, list)):
            value = shown_value(value)
        elif not isinstance(value, (str, bytes)):
            showable(value)  # one that shares its parts could fill the memory as text
        return format(_formatter.convert_field(value, conversion), spec or "") or " "
    except Exception:
        return None


def _escaped(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")
