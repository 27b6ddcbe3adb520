"""Keeps the store bounded: retention, compaction, snapshots, and sweeping up after crashes."""

import time
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from streamtrain.config.settings import Config
from streamtrain.ingest.landing import DEAD_LETTERS, FOLDERS, LandingWriter, write_landed
from streamtrain.records import times
from streamtrain.records.tables import conformed, event_times, window_starts
from streamtrain.store.catalog import LabelFile, RowFile
from streamtrain.store.ingest_log import DeadLetterFile, Ingested
from streamtrain.store.logs import StoreLogs
from streamtrain.store.retention import Retention, dead_letter_plan
from streamtrain.store.snapshots import ENTRIES_BETWEEN
from streamtrain.store.tables import read_table

ORPHAN_AGE = timedelta(days=1)
"""A younger file that no entry lists may belong to a commit that is under way."""

_SWEEP_SECONDS = 3600
# Bounds how long a window that matures meanwhile has to wait.
_REWRITES_AT_A_TIME = 8
_STEP_FOLDERS = ("versions", "samples")


class Housekeeper:
    """Runs between steps. A file goes only after the entry that drops it."""

    def __init__(
        self, config: Config, logs: StoreLogs, writer: LandingWriter, trainer: int
    ) -> None:
        self._config, self._logs, self._writer, self._trainer = config, logs, writer, trainer
        self._step_files = set(logs.commits.state.paths())
        self._maintained: tuple[int, int] | None = None
        self._snapshots = [0, 0]
        self._next_sweep = 0.0

    def maintain(self) -> None:
        logs, state = self._logs, self._logs.commits.state
        if state.open_plan:
            return
        if time.monotonic() >= self._next_sweep:
            self._next_sweep, self._maintained = time.monotonic() + _SWEEP_SECONDS, None
            self._sweep()
        elif self._maintained != (position := (state.entries, logs.ingest.entries)):
            self._maintained = position
            needed = set(state.paths())
            logs.store.delete(self._step_files - needed, with_folders=True)
            self._step_files = needed
            self._compact(Retention(state, times.micros(self._config.window.horizon)))
            self._save_snapshots()

    def _compact(self, retention: Retention) -> None:
        ingest, most = self._logs.ingest, _REWRITES_AT_A_TIME
        rows = retention.rows(ingest.catalog.rows, len(self._writer.schema.features))
        labels = retention.labels(ingest.catalog.labels)
        letters = dead_letter_plan(ingest.dead_letters, self._config.retention, times.now())
        removed = [
            listed.file.path
            for plan in (rows, labels, letters)
            for group in (plan.dropped, *plan.rewritten[:most])
            for listed in group
        ]
        if not removed:
            return
        entry = Ingested(
            row_files=[self._merge_rows(group, retention) for group in rows.rewritten[:most]],
            label_files=[self._merge_labels(group, retention) for group in labels.rewritten[:most]],
            dead_letter_files=list(map(self._merge_dead_letters, letters.rewritten[:most])),
            removed=removed,
        )
        if self._logs.append(entry, self._trainer):
            self._logs.store.delete(removed)

    def _merge_rows(self, files: list[RowFile], retention: Retention) -> RowFile:
        tables = []
        for listed in files:
            rows = conformed(read_table(self._logs.store, listed.file), self._writer.schema)
            spent = [start for start in listed.windows if retention.is_spent(start, listed.entry)]
            tables.append(
                rows.filter(~np.isin(window_starts(rows, self._writer.window_size), spent))
            )
        merged = self._writer.write_rows(pa.concat_tables(tables))
        return replace(merged, entry=max(listed.entry for listed in files))

    def _merge_labels(self, files: list[LabelFile], retention: Retention) -> LabelFile:
        entry = max(listed.entry for listed in files)
        labels = pa.concat_tables(read_table(self._logs.store, listed.file) for listed in files)
        needed = labels.filter(event_times(labels) >= retention.labels_needed_from(entry))
        return replace(self._writer.write_labels(needed), entry=entry)

    def _merge_dead_letters(self, files: list[DeadLetterFile]) -> DeadLetterFile:
        store = self._logs.store
        letters = pa.concat_tables(read_table(store, listed.file) for listed in files)
        latest = max(listed.latest for listed in files)
        return DeadLetterFile(write_landed(store, DEAD_LETTERS, letters), len(letters), latest)

    def _save_snapshots(self) -> None:
        commits, ingest = self._logs.commits, self._logs.ingest
        if commits.state.entries >= self._snapshots[0] + ENTRIES_BETWEEN:
            self._snapshots[0] = commits.state.entries
            commits.snapshots.save(commits.state, commits.state.entries)
        if ingest.entries >= self._snapshots[1] + ENTRIES_BETWEEN:
            self._snapshots[1] = ingest.entries
            self._logs.ingest_snapshots.save(ingest, ingest.entries)

    def _sweep(self) -> None:
        logs, before = self._logs, datetime.now(UTC) - ORPHAN_AGE
        # Listed before the logs are read, so that a trainer that was paused deletes nothing new.
        old = {
            folder: {path for path, written in logs.store.list(folder).items() if written < before}
            for folder in (*FOLDERS, *_STEP_FOLDERS, "probes", "staging")
        }
        logs.refresh()
        logs.check_owner(self._trainer)
        needed = {*logs.commits.state.paths(), *logs.ingest.paths()}
        for folder, paths in old.items():
            logs.store.delete(paths - needed, with_folders=folder in _STEP_FOLDERS)
