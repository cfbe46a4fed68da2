"""The figures of `run.py` as Markdown tables and an SVG chart."""

import re

NAMES = {
    "floor": "one bare commit",
    "snapguard": "snapguard",
    "reconciling": "snapguard with `reconcile`",
    "dbos": "DBOS",
    "langgraph": "LangGraph",
    "call4agents": "call4agents",
}
STORES = {"embedded": "SQLite", "postgres": "Postgres"}


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def lead(seconds, store, peers):
    """How many times faster snapguard is than the fastest of these."""
    return min(seconds[store, peer] for peer in peers) / seconds[store, "snapguard"]


def tables(calls, resumes, kills, trials, scale, versions):
    def name(system):
        return f"{NAMES[system]} {versions.get(system, '')}".strip()

    def times_floor(store, system="snapguard"):
        return calls[store, system] / calls[store, "floor"]

    engines = ("dbos", "langgraph")
    targets = [
        (
            "A call on SQLite, times faster than the fastest peer",
            lead(calls, "embedded", (*engines, "call4agents")),
            "at least",
            1.8,
        ),
        ("A call on Postgres, × the floor", times_floor("postgres"), "at most", 2.8),
        ("… times faster than DBOS and LangGraph", lead(calls, "postgres", engines), "at least", 1),
        ("A call at step 50,000, × one at step 500", scale["late_call"], "at most", 1.15),
        ("64 concurrent async calls, × the serial rate", scale["concurrent"], "at least", 2),
        *(
            (
                f"Resuming on {label}, times faster than DBOS and LangGraph",
                lead(resumes, store, engines),
                "at least",
                10,
            )
            for store, label in STORES.items()
        ),
        ("Bytes a call: 1 KB of random result, memory unchanged", scale["bytes"], "at most", 1600),
        (
            "`import snapguard`, × importing its four core dependencies",
            scale["import"],
            "at most",
            1.4,
        ),
    ]
    return {
        "peers": table(
            ["Store", "System", "A call", "× the floor", "Resuming 5,000 calls"],
            [
                (
                    STORES[store],
                    name(system),
                    f"{seconds * 1000:.2f} ms",
                    f"{times_floor(store, system):.1f}",
                    f"{resumes[store, system]:.2f} s" if (store, system) in resumes else "",
                )
                for (store, system), seconds in calls.items()
            ],
        ),
        "kills": table(
            [f"In {trials} kills", "Effects duplicated", "Effects lost", "Stopped for a decision"],
            [(name(system), *counts) for system, counts in kills.items()],
        ),
        "targets": table(
            ["Measure", "Measured", "Target", "Met"],
            [
                (
                    measure,
                    f"{value:,.{0 if value > 100 else 2}f}",
                    f"{bound} {target:,}",
                    "yes"
                    if (value <= target if bound == "at most" else value >= target)
                    else "**no**",
                )
                for measure, value, bound, target in targets
            ],
        ),
    }


def chart(calls):
    left, width, y, shapes = 130, 420, 34, []
    for store, label in STORES.items():
        y += 26
        shapes.append(f'<text x="12" y="{y}" font-weight="600">{label}</text>')
        for (_, system), seconds in (item for item in calls.items() if item[0][0] == store):
            y += 24
            length = width * seconds / max(calls.values())
            colour = "#0b6bcb" if system == "snapguard" else "#aab2bd"
            shapes += [
                f'<text x="{left - 8}" y="{y}" text-anchor="end">{NAMES[system]}</text>',
                f'<rect x="{left}" y="{y - 13}" width="{length:.0f}" height="17" fill="{colour}"/>',
                f'<text x="{left + length + 6:.0f}" y="{y}">{seconds * 1000:.2f} ms</text>',
            ]
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="630" height="{y + 18}" '
        'font-family="sans-serif" font-size="13" fill="#1c2430">'
        '<rect width="100%" height="100%" fill="#fff"/>'
        '<text x="12" y="26" font-size="15" font-weight="600">Time for one durable call</text>'
    )
    return "\n".join([opening, *shapes, "</svg>\n"])


def write(docs, tables, svg):
    page = docs / "benchmarks.md"
    text = page.read_text()
    for name, content in tables.items():
        block = f"<!-- {name} -->\n{content}\n<!-- /{name} -->"
        text, found = re.subn(f"<!-- {name} -->.*?<!-- /{name} -->", block, text, flags=re.S)
        if not found:
            raise LookupError(f"{page} has no place for the {name} table")
    page.write_text(text)
    (docs / "calls.svg").write_text(svg)
