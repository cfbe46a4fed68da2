"""`snapguard demo`."""

import itertools
from contextlib import suppress

from snapguard._cli.common import Failure, command, print_json
from snapguard._journal.journal_store import JournalStore
from snapguard._model.errors import RunPruned


@command("demo")
def demo_command(store: str | None, as_json: bool) -> None:
    """Kill an agent mid-call and rerun it, without the guard and with it.

    The agent opens tickets in a small service on loopback, which counts the duplicates. Each demo
    adds one run to the store, and makes the store if there is none.
    """
    from snapguard._cli.demo import story
    from snapguard._cli.demo.trial import kill_and_rerun
    from snapguard._views.timeline import timeline

    journals = JournalStore(store)
    if journals.is_fallback:  # the demo says where its store is, so the library's warning is noise
        journals = JournalStore(journals.address)
    run_id = _new_run(journals)
    if not as_json:
        story.introduce()
    trials = {}
    for name, guarded_run in (("unguarded", None), ("guarded", run_id)):
        trials[name] = kill_and_rerun(journals.address, guarded_run)
        if not as_json:
            story.tell(trials[name], guarded=guarded_run is not None)

    journal = journals.journal(run_id)
    page = timeline(journal)
    commands = story.next_commands(run_id, store and journals.location)
    journal.log.close()
    if as_json:
        counts = {name: trial.counts() for name, trial in trials.items()}
        where = {"run": run_id, "store": journals.location}
        print_json({**counts, **where, "commands": list(commands), "timeline": page})
    else:
        story.conclude(page, commands)
    if trials["guarded"].duplicates:
        raise Failure("The guarded agent repeated a call. Does a [tools] setting let it?")


def _new_run(journals: JournalStore) -> str:
    """`demo`, then `demo-2`: a finished run would have nothing left to do."""
    for number in itertools.count(1):
        run_id = f"demo-{number}" if number > 1 else "demo"
        with suppress(RunPruned):
            if journals.create(run_id):
                break
    return run_id
