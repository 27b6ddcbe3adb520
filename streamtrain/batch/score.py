"""Scores a file or a table with one version, a part at a time."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from streamtrain.boosting.model import Model, Scores
from streamtrain.config.settings import Config
from streamtrain.decisions.scoring import Scored, Scoring
from streamtrain.features.columns import Columns
from streamtrain.records.files.reader import RecordFile
from streamtrain.records.schema import Schema
from streamtrain.records.schema_variants import scoring_schema_of
from streamtrain.registry.models import read_version
from streamtrain.store.backends import Store, open_store
from streamtrain.store.logs import StoreLogs

# Old rows need all their keys' events, so many share one reading of them.
_CHUNKS_WITH_ACTIVITY = 32


@dataclass(frozen=True)
class StoredModel:
    """A version, with the store's activity. Each row is scored as of its own time."""

    version: int
    model: Model
    store: Store
    config: Config

    @classmethod
    def of(cls, config: Config, version: int | None) -> Self:
        store = open_store(config.store)
        return cls(*read_version(store, version), store, config)

    @cached_property
    def schema(self) -> Schema:
        return scoring_schema_of(self.model.encoding.schema, Schema.of(self.config))

    def __call__(self, rows: pa.Table) -> Scored:
        scoring = partial(Scoring.by, self.version, self.model, self.config)
        if not (schema := self.model.encoding.schema).remembered:
            return scoring(Columns(schema))(rows)

        def scored(logs: StoreLogs) -> Scored:
            return scoring(Columns.for_version(logs, self.config, schema))(rows)

        return self._logs.reading(scored)

    @cached_property
    def _logs(self) -> StoreLogs:
        return StoreLogs(self.store)


def scores_by_part(records: RecordFile, score: Callable[[pa.Table], Scored]) -> Iterator[Scores]:
    """A score for every row, in order. It is NaN for a row that is rejected or deleted."""
    classes, chunks = len(records.schema.classes), records.chunks()
    while some := list(islice(chunks, _CHUNKS_WITH_ACTIVITY if records.schema.entities else 1)):
        table, start = pa.concat_tables(chunk.table for chunk in some), some[0].rows.start
        count = some[-1].rows.stop - start
        scores = np.full((count, classes) if classes else count, np.nan, np.float32)
        if table:
            scores[np.asarray(table["row"]) - start] = score(table).scores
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
