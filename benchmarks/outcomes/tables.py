"""The results as Markdown. `results` maps each cell to its episodes."""

import re
import statistics

from benchmarks.outcomes.agents import AGENTS
from benchmarks.outcomes.contenders import FOR_BATCHES, FOR_ONE_EFFECT
from benchmarks.outcomes.episode import Cell
from benchmarks.outcomes.faults import BATCHES, BEYOND_IT, WITHIN_THE_BOUND
from benchmarks.report import table


def harm(episodes):
    """How many had a duplicate, a lost effect, and a call on a person."""
    return (
        sum(episode.is_duplicated for episode in episodes),
        sum(episode.is_lost for episode in episodes),
        sum(episode.needs_a_person for episode in episodes),
    )


def tables(results):
    def of(faults, agents, contender):
        cells = (Cell(fault, agent, contender) for fault in faults for agent in agents)
        return [episode for cell in cells for episode in results.get(cell, [])]

    def row(faults, agent, contenders):
        return [" / ".join(map(str, harm(of(faults, [agent], name)))) for name in contenders]

    def by_fault(faults, contenders, timed):
        rows = []
        for fault in (fault for fault in faults if of([fault], AGENTS, timed)):
            for n, agent in enumerate(AGENTS):
                took = statistics.median(e.seconds for e in of([fault], [agent], timed))
                cells = row([fault], agent, contenders)
                rows.append(["" if n else fault.label, agent, *cells, f"{took:,.0f} s"])
        return table(["Fault", "Agent", *contenders, f"{timed}'s time"], rows)

    within = {name: of(WITHIN_THE_BOUND, AGENTS, name) for name in FOR_ONE_EFFECT}
    return {
        "outcomes": table(
            ["Contender", "Episodes", "With a duplicate", "With a lost effect", "Left to a person"],
            [(name, len(episodes), *harm(episodes)) for name, episodes in within.items()],
        ),
        "outcomes within": by_fault(WITHIN_THE_BOUND, FOR_ONE_EFFECT, "Recipe"),
        "outcomes beyond": by_fault(BEYOND_IT, FOR_ONE_EFFECT, "Recipe"),
        "outcomes batches": by_fault(BATCHES, FOR_BATCHES, "Batch recipe"),
    }


def write(page, tables):
    text = page.read_text()
    for name, content in tables.items():
        block = f"<!-- {name} -->\n{content}\n<!-- /{name} -->"
        text, found = re.subn(f"<!-- {name} -->.*?<!-- /{name} -->", block, text, flags=re.S)
        if not found:
            raise LookupError(f"{page} has no place for the {name} table")
    page.write_text(text)
