"""Scores a file or a table with one version, a part at a time."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Self

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from connectors.errors import StreamtrainError
from streamtrain.boosting.model import Model, Scores
from streamtrain.config.settings import Config
from streamtrain.decisions.scoring import Scored, Scoring
from streamtrain.entities.lookup import current_columns
from streamtrain.errors import DamageError
from streamtrain.records.files.reader import RecordFile
from streamtrain.records.schema import Schema
from streamtrain.records.tables import event_times
from streamtrain.records.times import iso
from streamtrain.registry.models import read_version
from streamtrain.store.backends import Store, open_store
from streamtrain.store.commits.log import CommitLog, CommitState


@dataclass(frozen=True)
class StoredModel:
    """A version, with the memory that a server would score with now."""

    version: int
    model: Model
    store: Store
    config: Config

    @classmethod
    def of(cls, config: Config, version: int | None) -> Self:
        store = open_store(config.store)
        return cls(*read_version(store, version), store, config)

    @cached_property
    def reader(self) -> Schema:
        return Schema.of(self.config)

    @cached_property
    def schema(self) -> Schema:
        return self.model.encoding.schema.for_scoring(self.reader)

    def __call__(self, rows: pa.Table) -> Scored:
        """The trainer merges the memory's files, so one that has gone is looked for anew."""
        while True:
            state = self._state()
            columns = current_columns(self.store, state, self.schema)
            try:
                return Scoring.by(self.version, self.model, self.config, columns)(rows)
            except DamageError:
                if self._state().memory == state.memory:
                    raise

    def timed_schema(self) -> Schema:
        """`schema`, for those of its records that also say when they happened."""
        names = ("time", "time_unit", "time_format", "time_origin")
        return msgspec.structs.replace(self.schema, **{n: getattr(self.reader, n) for n in names})

    def hindsight_warning(self, timed: Iterable[pa.Table]) -> str | None:
        """`timed` has records read by `timed_schema`. It is not read without entities."""
        state = self._state()
        known_until = max((cutoff.window for cutoff in state.progress.taken), default=None)
        if known_until is None or state.started is None:
            return None
        known_until += state.started.window_size
        with suppress(StreamtrainError):  # rows need no time
            if any((event_times(rows) < known_until).any() for rows in timed):
                return (
                    f"some rows are older than the entity memory, which has their labels up to "
                    f"{iso(known_until)}, so their scores are too good: use a backtest for the past"
                )
        return None

    def timed_tables(self, records: RecordFile) -> Iterator[pa.Table]:
        schema = msgspec.structs.replace(self.timed_schema(), envelope=records.schema.envelope)
        tables = replace(records, schema=schema, max_rejected_share=1).tables()
        return takewhile(len, tables)

    def _state(self) -> CommitState:
        """Only the entity memory needs it."""
        return self._log.refresh() if self.schema.entities else CommitState()

    @cached_property
    def _log(self) -> CommitLog:
        return CommitLog(self.store)


def scores_by_part(records: RecordFile, score: Callable[[pa.Table], Scored]) -> Iterator[Scores]:
    """A score for every row, in order. It is NaN for a row that is rejected or deleted."""
    classes = len(records.schema.classes)
    for table, rows, _ in records.chunks():
        scores = np.full((len(rows), classes) if classes else len(rows), np.nan, np.float32)
        if table:
            scores[np.asarray(table["row"]) - rows.start] = score(table).scores
        yield scores


def nullable(scores: Scores) -> pa.Array:
    """Scores as a column, with null for NaN."""
    exact = scores.astype(np.float64)
    if exact.ndim == 1:
        return pa.array(exact, from_pandas=True)
    is_null = np.isnan(exact[:, 0])
    ends = np.cumsum(np.r_[0, ~is_null * exact.shape[1]])
    return pa.ListArray.from_arrays(ends, exact[~is_null].ravel(), mask=pa.array(is_null))


def write_scores(records: RecordFile, model: StoredModel, out: Path) -> None:
    """`out` appears only once it is whole."""
    kind = pa.list_(pa.float64()) if model.schema.classes else pa.float64()
    layout = pa.schema({"score": kind, "version": pa.int64()})
    with tempfile.TemporaryDirectory(dir=out.parent) as folder:
        with pq.ParquetWriter(partial_file := Path(folder, out.name), layout) as writer:
            for column in map(nullable, scores_by_part(records, model)):
                versions = pc.if_else(column.is_valid(), model.version, None)
                writer.write_table(pa.table([column, versions], schema=layout))
        partial_file.replace(out)
