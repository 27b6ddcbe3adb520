"""Keeps the store bounded: retention, compaction, snapshots, and sweeping up after crashes."""

import time
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from streamtrain.config.settings import Config
from streamtrain.ingest.landing import DEAD_LETTERS, FOLDERS, Lander, write_landed
from streamtrain.records import times
from streamtrain.records.tables import conformed, event_times, window_starts
from streamtrain.store.catalog import LabelFile, RowFile
from streamtrain.store.ingest_log import DeadLetterFile, Ingested
from streamtrain.store.logs import Ledger
from streamtrain.store.retention import Retention, dead_letter_chores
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

    def __init__(self, config: Config, ledger: Ledger, lander: Lander, trainer: int) -> None:
        self._config, self._ledger, self._lander, self._trainer = config, ledger, lander, trainer
        self._step_files = set(ledger.registry.state.paths())
        self._tidied: tuple[int, int] | None = None
        self._snapshots = [0, 0]
        self._next_sweep = 0.0

    def tidy(self) -> None:
        ledger, state = self._ledger, self._ledger.registry.state
        if state.open_plan:
            return
        if time.monotonic() >= self._next_sweep:
            self._next_sweep, self._tidied = time.monotonic() + _SWEEP_SECONDS, None
            self._sweep()
        elif self._tidied != (position := (state.entries, ledger.ingest.entries)):
            self._tidied = position
            needed = set(state.paths())
            ledger.store.delete(self._step_files - needed, with_folders=True)
            self._step_files = needed
            self._compact(Retention(state, times.micros(self._config.window.horizon)))
            self._save_snapshots()

    def _compact(self, retention: Retention) -> None:
        ingest, most = self._ledger.ingest, _REWRITES_AT_A_TIME
        rows = retention.rows(ingest.inventory.rows, len(self._lander.schema.features))
        labels = retention.labels(ingest.inventory.labels)
        letters = dead_letter_chores(ingest.dead_letters, self._config.retention, times.now())
        removed = [
            listed.file.path
            for chores in (rows, labels, letters)
            for group in (chores.dropped, *chores.rewritten[:most])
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
        if self._ledger.append(entry, self._trainer):
            self._ledger.store.delete(removed)

    def _merge_rows(self, files: list[RowFile], retention: Retention) -> RowFile:
        tables = []
        for listed in files:
            rows = conformed(read_table(self._ledger.store, listed.file), self._lander.schema)
            spent = [start for start in listed.windows if retention.is_spent(start, listed.entry)]
            tables.append(
                rows.filter(~np.isin(window_starts(rows, self._lander.window_size), spent))
            )
        merged = self._lander.write_rows(pa.concat_tables(tables))
        return replace(merged, entry=max(listed.entry for listed in files))

    def _merge_labels(self, files: list[LabelFile], retention: Retention) -> LabelFile:
        entry = max(listed.entry for listed in files)
        labels = pa.concat_tables(read_table(self._ledger.store, listed.file) for listed in files)
        needed = labels.filter(event_times(labels) >= retention.labels_needed_from(entry))
        return replace(self._lander.write_labels(needed), entry=entry)

    def _merge_dead_letters(self, files: list[DeadLetterFile]) -> DeadLetterFile:
        store = self._ledger.store
        letters = pa.concat_tables(read_table(store, listed.file) for listed in files)
        latest = max(listed.latest for listed in files)
        return DeadLetterFile(write_landed(store, DEAD_LETTERS, letters), len(letters), latest)

    def _save_snapshots(self) -> None:
        registry, ingest = self._ledger.registry, self._ledger.ingest
        if registry.state.entries >= self._snapshots[0] + ENTRIES_BETWEEN:
            self._snapshots[0] = registry.state.entries
            registry.snapshots.save(registry.state, registry.state.entries)
        if ingest.entries >= self._snapshots[1] + ENTRIES_BETWEEN:
            self._snapshots[1] = ingest.entries
            self._ledger.ingest_snapshots.save(ingest, ingest.entries)

    def _sweep(self) -> None:
        ledger, before = self._ledger, datetime.now(UTC) - ORPHAN_AGE
        # Listed before the logs are read, so that a trainer that was paused deletes nothing new.
        old = {
            folder: {
                path for path, written in ledger.store.list(folder).items() if written < before
            }
            for folder in (*FOLDERS, *_STEP_FOLDERS, "probes", "staging")
        }
        ledger.refresh()
        ledger.check_owner(self._trainer)
        needed = {*ledger.registry.state.paths(), *ledger.ingest.paths()}
        for folder, paths in old.items():
            ledger.store.delete(paths - needed, with_folders=folder in _STEP_FOLDERS)
