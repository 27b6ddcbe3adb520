"""Drops and merges landed files as retention plans, and sweeps up after crashes."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa
import structlog
from msgspec.structs import replace

from streamtrain.config.settings import Config
from streamtrain.errors import DamageError
from streamtrain.records import times
from streamtrain.records.tables import event_times, window_starts
from streamtrain.store import paths
from streamtrain.store.catalog import DeadLetterFile, IndexFile, LabelFile, RowFile, Selection
from streamtrain.store.events import joined
from streamtrain.store.index import read_index, write_index
from streamtrain.store.ingest_log import Ingested
from streamtrain.store.logs import StoreLogs
from streamtrain.store.retention import CompactionPlan, F, Retention, dead_letter_plan
from streamtrain.store.workers import Workers

ORPHAN_AGE = timedelta(days=1)
"""A younger file that no entry lists may belong to a commit that is under way."""

# Bounds how long a window that matures meanwhile has to wait.
_REWRITES_AT_A_TIME = 8


log = structlog.get_logger()


class Compactor:
    """Remembers what it has looked at, so that a pass costs only what has changed since."""

    def __init__(self, logs: StoreLogs, trainer: int, config: Config, workers: Workers) -> None:
        self._logs, self._trainer, self._config, self._workers = logs, trainer, config, workers
        self._seen_through, self._touched = 0, set[int]()
        self._damaged: set[str] = set()

    def compact(self) -> None:
        """A file is deleted only after the entry that drops it."""
        ingest, commits = self._logs.ingest.state, self._logs.commits.state
        catalog, retention = ingest.catalog, Retention(commits, self._config)
        new = catalog.landed_after(self._seen_through)
        touched = self._touched | {f.main_window for f in new if isinstance(f, RowFile)}
        touched |= {commits.last_closed.window.start} if commits.last_closed else set()
        rows = retention.rows(catalog, touched, len(self._workers.schema.features))
        self._seen_through = ingest.entries
        self._touched = {group[0].main_window for group in rows.rewritten}
        letters = dead_letter_plan(ingest.dead_letters, self._config.retention, times.now())
        removed: list[str] = []
        entry = Ingested(
            row_files=self._carry_out(rows, partial(self._merge_rows, retention), removed),
            label_files=self._carry_out(
                retention.labels(catalog), partial(self._merge_labels, retention), removed
            ),
            index_files=self._carry_out(
                retention.index(catalog), partial(self._merge_index, retention), removed
            ),
            dead_letter_files=self._carry_out(letters, self._merge_dead_letters, removed),
            removed=removed,
            commits_seen=commits.entries,
        )
        self._touched |= {listed.main_window for listed in entry.row_files}
        if removed and self._logs.append(entry, self._trainer):
            self._logs.store.delete(removed)

    def _carry_out(
        self, plan: CompactionPlan[F], merge: Callable[[list[F]], list[F]], removed: list[str]
    ) -> list[F]:
        """Gives the files that were written, and adds those that they replace to `removed`."""
        removed += (listed.file.path for listed in plan.dropped)
        written = []
        groups = (group for group in plan.rewritten if group[0].file.path not in self._damaged)
        for group in islice(groups, _REWRITES_AT_A_TIME):
            try:
                written += merge(group)
                removed += (listed.file.path for listed in group)
            except DamageError as error:
                self._damaged.add(group[0].file.path)
                log.warning("some files are left unmerged", reason=str(error))
        return written

    def _merge_rows(self, retention: Retention, files: list[RowFile]) -> list[RowFile]:
        tables, workers = [], self._workers
        for listed in files:
            needed = tuple(s for s in listed.windows if not retention.is_spent(s, listed.entry))
            tables.append(workers.rows_of(Selection(listed, needed)))
        rows, entry = pa.concat_tables(tables), max(listed.entry for listed in files)
        is_own = window_starts(rows, workers.window_size) == files[0].main_window
        parts = filter(len, (rows.filter(is_own), rows.filter(~is_own)))
        return [
            replace(RowFile.write(workers.store, p, workers.window_size), entry=entry)
            for p in parts
        ]

    def _merge_labels(self, retention: Retention, files: list[LabelFile]) -> list[LabelFile]:
        labels = pa.concat_tables(map(self._workers.read, files))
        entry = max(f.entry for f in files)
        if entry <= self._logs.ingest.state.catalog.indexed_through:
            labels = labels.filter(event_times(labels) >= retention.forgotten_before)
        return [replace(LabelFile.write(self._logs.store, labels), entry=entry)]

    def _merge_index(self, retention: Retention, files: list[IndexFile]) -> list[IndexFile]:
        store, parts = self._logs.store, []
        for listed in files:
            events = read_index(store, listed)
            parts.append(
                events[np.maximum(events["time"], listed.indexed_at) >= retention.forgotten_before]
            )
        return write_index(store, files[0].kind, joined(parts), max(f.indexed_at for f in files))

    def _merge_dead_letters(self, files: list[DeadLetterFile]) -> list[DeadLetterFile]:
        store = self._logs.store
        letters = pa.concat_tables(
            [store.read_table(f.file) for f in files], promote_options="default"
        )
        return [DeadLetterFile.write(store, letters, max(listed.latest for listed in files))]


def sweep(logs: StoreLogs, trainer: int, written_before: int | None = None) -> None:
    """Deletes the old files that no entry lists."""
    before = datetime.now(UTC) - ORPHAN_AGE
    if written_before is not None:
        before = datetime.fromtimestamp(written_before / 1e6, UTC)
    # Listed before the logs are read, so that a trainer that was paused deletes nothing new.
    old = {
        folder: {path for path, written in logs.store.list(folder).items() if written < before}
        for folder in (*paths.LANDED_FOLDERS, *paths.STEP_FOLDERS, *paths.SCRATCH_FOLDERS)
    }
    logs.refresh()
    logs.check_owner(trainer)
    needed = {*logs.commits.state.paths(), *logs.ingest.state.paths()}
    for folder, found in old.items():
        logs.store.delete(found - needed, with_folders=folder in paths.STEP_FOLDERS)
