"""The `backfill` command's work: files give new aggregates and fields their history."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from connectors.errors import StreamtrainError
from streamtrain.batch.file_activity import history_of
from streamtrain.batch.staging import StagedRows
from streamtrain.config.settings import Config
from streamtrain.errors import DamageError
from streamtrain.features.aggregates.publisher import Publisher
from streamtrain.features.aggregates.summary import AggregateSummary, declared_aggregates
from streamtrain.features.derived import DerivedFields
from streamtrain.labels.files import LabelCounts
from streamtrain.records.files.reader import RecordFile
from streamtrain.records.key_sets import is_among
from streamtrain.records.keys import id_keys
from streamtrain.records.schema import Schema
from streamtrain.records.schema_variants import stream_schema_of
from streamtrain.records.tables import event_times, feature_columns, with_column, with_features
from streamtrain.records.times import EARLIEST, micros
from streamtrain.registry.models import ArtifactCache
from streamtrain.store import paths
from streamtrain.store.backends import open_store
from streamtrain.store.catalog import RowFile
from streamtrain.store.commits.entries import Samples, TrainerStarted
from streamtrain.store.door import Door
from streamtrain.store.formats import StoredFile
from streamtrain.store.ingest_log import Ingested
from streamtrain.store.logs import StoreLogs
from streamtrain.store.workers import Workers


class Backfilled(msgspec.Struct, frozen=True):
    payments: int
    events: dict[str, int]
    """By stream."""
    rejected: int
    erased: int
    """The file's payments that were left out, since the store has erased them."""
    rows_filled: int
    """The sampled and the landed rows that were given a feature which they lacked."""
    aggregates: dict[str, AggregateSummary]
    labels: LabelCounts | None


def backfill(records: RecordFile, config: Config) -> Backfilled:
    """It may run beside a trainer, and run again. Nothing counts twice, and no version changes."""
    logs = StoreLogs(open_store(config.store))
    logs.require_secret()
    logs.check_settings(TrainerStarted.of(config), None)
    schema = ArtifactCache(logs.store).row_schema(Schema.of(config), logs.commits.state)
    records.schema = replace(schema, envelope=records.schema.envelope)
    for at, file in enumerate(records.events):
        assert file.schema.stream is not None
        records.events[at].schema = stream_schema_of(schema, file.schema.stream)
    workers = Workers(logs.store, micros(config.window.size), schema)
    with tempfile.TemporaryDirectory(prefix="streamtrain-") as scratch:
        door = Door.of(logs.commits.state)
        staged = StagedRows.of_history(records, config, open_store(Path(scratch)), door)
        if not staged.window_rows:
            raise StreamtrainError(f"{records.file} has no row to add")
        filled = _fill_landed_rows(staged, logs, workers) + _fill_samples(staged, logs, schema)
        if schema.entities:
            history = partial(history_of, [staged], schema)
            Publisher(config, logs, workers).add_history(history, EARLIEST, replaces=True)
    events: dict[str, int] = {}
    for file in records.events:
        assert file.schema.stream is not None
        name = file.schema.stream.name
        events[name] = events.get(name, 0) + file.rows - file.rejected
    return Backfilled(
        payments=staged.window_rows.total(),
        events=events,
        rejected=records.rejected + sum(file.rejected for file in records.events),
        erased=staged.erased,
        rows_filled=filled,
        aggregates=declared_aggregates(logs.ingest.state.catalog.activity, Schema.of(config)),
        labels=staged.label_counts,
    )


def _fill_samples(staged: StagedRows, logs: StoreLogs, schema: Schema) -> int:
    """A step that is under way then runs again, as it does after any operator's action."""
    while (samples := logs.commits.refresh().samples) is not None:
        state, filled = logs.commits.state, 0
        files: list[StoredFile] = []
        try:
            for file in samples.tables:
                rows = logs.store.read_table(file)
                given = _given(staged, rows)
                given = with_features(given, DerivedFields(schema)(given))
                rows, count = _with_missing_features(rows, given)
                files.append(
                    logs.store.write_table(paths.landed(paths.SAMPLES), rows) if count else file
                )
                filled += count
        except DamageError:
            if logs.commits.refresh().samples == samples:
                raise
            continue
        mended = replace(state, samples=Samples(files[0], files[1], files[2], samples.state))
        reason = f"{filled:,} sampled rows have features from a file"
        if not filled or logs.restate(mended, reason, "backfill", logs.commits.state.trainer):
            return filled
        logs.store.delete(file.path for file in set(files) - set(samples.tables))
    return 0


def _fill_landed_rows(staged: StagedRows, logs: StoreLogs, workers: Workers) -> int:
    """So that later steps and late labels learn them whole."""
    filled, done = 0, set[str]()

    def waiting() -> Iterator[RowFile]:
        files = (f for f in logs.ingest.state.catalog.rows if f.file.path not in done)
        return (f for f in files if not staged.window_rows.keys().isdisjoint(f.windows))

    while listed := next(waiting(), None):
        _, begun_at = logs.door()
        try:
            rows = workers.read(listed)
        except DamageError:
            # The trainer may only have merged it away.
            if listed.file.path in logs.ingest.refresh().catalog:
                raise
            continue
        rows, count = _with_missing_features(rows, _given(staged, rows))
        if not count:
            done.add(listed.file.path)
            continue
        new = RowFile.write(logs.store, rows, workers.window_size, listed.entry)
        if logs.append(Ingested(row_files=[new], removed=[listed.file.path], begun_at=begun_at)):
            # A step may be reading the old file, so the trainer's sweep deletes it.
            filled += count
            done.add(new.file.path)
        else:
            logs.store.delete([new.file.path])
    return filled


def _given(staged: StagedRows, rows: pa.Table) -> pa.Table:
    """The file's rows that have the ids of these."""
    ids, times = id_keys(rows), event_times(rows)
    span = (int(times.min(initial=0)), int(times.max(initial=0))) if rows else (0, 0)
    parts = [own.filter(is_among(id_keys(own), ids)) for own in staged.attempts(*span)]
    return pa.concat_tables(parts or [next(staged.attempts())[:0]])


def _with_missing_features(rows: pa.Table, given: pa.Table) -> tuple[pa.Table, int]:
    """Gives each feature that no config had asked for when the rows landed, and counts the rows.

    A value that a row has is the one that it was served with, and stays.
    """
    places = pc.index_in(rows["id"], given["id"].combine_chunks().drop_null())
    had, columns, is_filled = feature_columns(rows), {}, np.zeros(len(rows), bool)
    for name, column in feature_columns(given).items():
        new = column.take(places)
        old = had.get(name)
        if old is not None and old.type != new.type:
            continue
        is_missing = (
            np.ones(len(rows), bool) if old is None else np.asarray(old.is_null(nan_is_null=True))
        )
        is_new = is_missing & ~np.asarray(new.is_null(nan_is_null=True))
        if is_new.any():
            columns[name] = (new if old is None else pc.if_else(is_new, new, old)).combine_chunks()
            is_filled |= is_new
    if "record" in rows.column_names:
        # It has the inputs of derived fields.
        kept = given["record"].take(places)
        lengths = (np.asarray(pc.binary_length(own).fill_null(0)) for own in (kept, rows["record"]))
        is_new = np.greater(*lengths)
        rows = with_column(rows, "record", pc.if_else(is_new, kept, rows["record"]))
        is_filled |= is_new
    return (with_features(rows, columns) if columns else rows), int(is_filled.sum())
