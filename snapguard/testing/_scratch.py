"""A throwaway store with a key of its own."""

from pathlib import Path

from snapguard._admin.store import Store
from snapguard._journal import replay_specs
from snapguard._journal.journal_store import JournalStore
from snapguard._journal.keys import new_key
from snapguard._journal.settings import Settings
from snapguard._model.errors import SnapguardError
from snapguard._values.show import printable

# These would lead a program back to the user's own key or runs.
MISLEADING_VARIABLES = ("SNAPGUARD_KEY_FILE", replay_specs.VARIABLE)
_MOST_TIMELINES, _MOST_ENTRIES = 5, 100


class ScratchStore:
    """A store for one test or trial, which can print its timelines when that fails."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.key = new_key()
        self._journals = JournalStore(folder, [self.key], Settings())
        self._journals.backend.prepare()
        self.store = Store(self._journals)
        # What makes this store the default.
        self.variables = {"SNAPGUARD_STORE": str(folder), "SNAPGUARD_KEY": self.key}

    def run_ids(self) -> list[str]:
        """The latest first."""
        listed = self._journals.backend.listing()
        return [run.run_id for run in sorted(listed, key=lambda run: -run.updated_at)]

    def timelines(self) -> str:
        """For explaining a failure, which a second error must not hide."""
        try:
            run_ids = self.run_ids()
            parts = [self._timeline(run_id) for run_id in run_ids[:_MOST_TIMELINES]]
        except Exception as error:  # a test's patches are still in place
            return printable(f"The timeline cannot be read. {type(error).__name__}: {error}")
        if len(run_ids) > _MOST_TIMELINES:
            parts.append(f"Earlier runs left out: {len(run_ids) - _MOST_TIMELINES}.")
        return "\n\n".join(parts)

    def _timeline(self, run_id: str) -> str:
        from snapguard._views.timeline import timeline_text

        try:
            with self.store.operate(run_id) as run:
                return timeline_text(run._journal, last=_MOST_ENTRIES)
        except SnapguardError as error:
            return printable(str(error))
