"""Keeps the store bounded: each part drops and merges, and what no part lists is deleted."""

from datetime import UTC, datetime, timedelta

from streamtrain.config.settings import Config
from streamtrain.maintenance.parts import FOLDERS, listed_paths, parts_of
from streamtrain.store import paths
from streamtrain.store.logs import StoreLogs
from streamtrain.store.parts import Draft
from streamtrain.store.workers import Workers

ORPHAN_AGE = timedelta(days=1)
"""A younger file that no entry lists may belong to a commit that is under way."""


class Retainer:
    """Remembers what it has looked at, so that a pass costs only what has changed since."""

    def __init__(self, config: Config, logs: StoreLogs, workers: Workers, trainer: int) -> None:
        self._config, self._logs, self._workers, self._trainer = config, logs, workers, trainer
        self._parts = parts_of()
        self._damaged: set[str] = set()
        self._step_files, self._step_files_at = listed_paths(logs, paths.COMMIT_LOG), 0

    def retain(self) -> None:
        """Only while no step is open. A file is deleted only after the entry that drops it."""
        logs, commits = self._logs, self._logs.commits.state
        if self._step_files_at != commits.entries:
            needed = listed_paths(logs, paths.COMMIT_LOG)
            logs.store.delete(self._step_files - needed, with_folders=True)
            self._step_files, self._step_files_at = needed, commits.entries
        draft = Draft(self._config, self._workers, commits, logs.ingest.state, self._damaged)
        for part in self._parts:
            part.retain(draft)
        if draft.changes_ingest and logs.append(draft.ingest_entry(), self._trainer):
            logs.store.delete(draft.replaced)


def sweep(logs: StoreLogs, trainer: int) -> None:
    """Deletes the old files that no entry lists."""
    before = datetime.now(UTC) - ORPHAN_AGE
    # Listed before the logs are read, so that a trainer that was paused deletes nothing new.
    found = (logs.store.list(folder) for folder in (*FOLDERS, paths.PROBES, paths.STAGING))
    old = {path for each in found for path, written in each.items() if written < before}
    delete_unlisted(logs, trainer, old)


def delete_unlisted(logs: StoreLogs, trainer: int, found: set[str]) -> None:
    logs.refresh()
    logs.check_owner(trainer)
    logs.store.delete(found - listed_paths(logs), with_folders=True)
