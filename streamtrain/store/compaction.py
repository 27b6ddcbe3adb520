"""Drops and merges landed files as retention plans, and sweeps up after crashes."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from streamtrain.config.settings import Config
from streamtrain.records import times
from streamtrain.records.schema import Schema
from streamtrain.records.tables import conformed, event_times, window_starts
from streamtrain.store import paths
from streamtrain.store.catalog import DeadLetterFile, LabelFile, RowFile
from streamtrain.store.ingest_log import Ingested
from streamtrain.store.logs import StoreLogs
from streamtrain.store.retention import Retention, dead_letter_plan

ORPHAN_AGE = timedelta(days=1)
"""A younger file that no entry lists may belong to a commit that is under way."""

# Bounds how long a window that matures meanwhile has to wait.
_REWRITES_AT_A_TIME = 8


def compact(logs: StoreLogs, trainer: int, config: Config, schema: Schema) -> None:
    """A file is deleted only after the entry that drops it."""
    store, ingest, most = logs.store, logs.ingest.state, _REWRITES_AT_A_TIME
    retention = Retention(logs.commits.state, times.micros(config.window.horizon))
    size = times.micros(config.window.size)

    def merge_rows(files: list[RowFile]) -> RowFile:
        tables = []
        for listed in files:
            rows = conformed(store.read_table(listed.file), schema)
            spent = [start for start in listed.windows if retention.is_spent(start, listed.entry)]
            tables.append(rows.filter(~np.isin(window_starts(rows, size), spent)))
        merged = RowFile.write(store, pa.concat_tables(tables), size)
        return replace(merged, entry=max(listed.entry for listed in files))

    def merge_labels(files: list[LabelFile]) -> LabelFile:
        entry = max(listed.entry for listed in files)
        labels = pa.concat_tables(store.read_table(listed.file) for listed in files)
        needed = labels.filter(event_times(labels) >= retention.labels_needed_from(entry))
        return replace(LabelFile.write(store, needed), entry=entry)

    def merge_dead_letters(files: list[DeadLetterFile]) -> DeadLetterFile:
        letters = pa.concat_tables(store.read_table(listed.file) for listed in files)
        return DeadLetterFile.write(store, letters, max(listed.latest for listed in files))

    rows = retention.rows(ingest.catalog.rows, len(schema.features))
    labels = retention.labels(ingest.catalog.labels)
    letters = dead_letter_plan(ingest.dead_letters, config.retention, times.now())
    removed = [
        listed.file.path
        for plan in (rows, labels, letters)
        for group in (plan.dropped, *plan.rewritten[:most])
        for listed in group
    ]
    entry = Ingested(
        row_files=list(map(merge_rows, rows.rewritten[:most])),
        label_files=list(map(merge_labels, labels.rewritten[:most])),
        dead_letter_files=list(map(merge_dead_letters, letters.rewritten[:most])),
        removed=removed,
    )
    if removed and logs.append(entry, trainer):
        store.delete(removed)


def sweep(logs: StoreLogs, trainer: int) -> None:
    """Deletes the old files that no entry lists."""
    before = datetime.now(UTC) - ORPHAN_AGE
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
