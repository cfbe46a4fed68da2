"""The places where a sweep can kill a program, and their names."""

import re
from typing import NamedTuple
from urllib.parse import quote, unquote

from snapguard._model.errors import UsageError
from snapguard._values.show import printable

_POINT = re.compile(r"(before|after)-([a-z]+)(?::([^:\s]+))?:([1-9][0-9]{0,8})")
_THEN = "+"


class Point(NamedTuple):
    """A place to kill at. Counted by kind and tool, its name survives another order of threads."""

    when: str  # before or after
    what: str  # a body, a stream's item, or the kind of record that is written
    tool: str  # empty if it is about no tool
    occurrence: int

    @property
    def label(self) -> str:
        return ":".join(filter(None, (f"{self.when}-{self.what}", quote(self.tool, safe="<>"))))

    def __str__(self) -> str:
        return f"{self.label}:{self.occurrence}"

    def describe(self) -> str:
        if self == END:
            return "after the program has finished"
        if self.tool and self.what in ("item", "checkpoint"):  # one call can have many
            return f"{self.when} {self.what} {self.occurrence} of {printable(self.tool)}"
        if self.tool:
            thing = "the body" if self.what == "body" else f"writing the {self.what}"
            return f"{self.when} {thing} of {printable(self.tool)}, call {self.occurrence}"
        return f"{self.when} writing {self.what} record {self.occurrence}"


# Only a rerun from here repeats what a program does after its last write.
END = Point("after", "end", "", 1)


def name_of(kills: tuple[Point, ...]) -> str:
    return _THEN.join(map(str, kills))


def parse(name: str) -> tuple[Point, ...]:
    """One point, or with `+` those of the recoveries that follow it."""
    kills = []
    for part in name.split(_THEN):
        if not (match := _POINT.fullmatch(part.strip())):
            raise UsageError(
                f"{name[:200]!r} is not a point. Copy one from a sweep's report, such as "
                "after-body:send:2."
            )
        kills.append(Point(match[1], match[2], unquote(match[3] or ""), int(match[4])))
    return tuple(kills)
