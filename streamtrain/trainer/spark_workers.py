"""Runs a step's row work on Spark's executors, so that the driver never holds a large window."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np
import pyarrow as pa
from pyspark import RDD, SparkContext, StorageLevel

from streamtrain.records.keys import row_keys
from streamtrain.store.catalog import Selection
from streamtrain.store.workers import ReduceShards, Workers

SHARD_VALUES = 10_000_000
"""Feature values that one task holds at once: 40 MB, before the copies that it makes."""
DRIVER_VALUES = 2_000_000
"""Up to this many are no larger than a reservoir, and take less time than starting a Spark job."""

T = TypeVar("T")


@dataclass(frozen=True)
class SparkWorkers(Workers):
    context: SparkContext

    def each(self, selections: Sequence[Selection], work: Callable[[pa.Table], T]) -> list[T]:
        values = self._values(selections)
        # These files are read one at a time, so the driver can afford a shard's worth.
        if values <= SHARD_VALUES:
            return super().each(selections, work)
        return self._tables(selections, math.ceil(values / SHARD_VALUES)).map(work).collect()

    @contextmanager
    def shards(
        self, selections: Sequence[Selection], prepare: Callable[[pa.Table], pa.Table]
    ) -> Iterator[ReduceShards]:
        values = self._values(selections)
        if values <= DRIVER_VALUES:
            with super().shards(selections, prepare) as shards:
                yield shards
            return
        count = math.ceil(values / SHARD_VALUES)
        tables = self._tables(selections, count)
        if count > 1:
            tables = tables.flatMap(partial(_split_by_key, count)).partitionBy(count, int).values()
        prepared = tables.mapPartitions(partial(_prepare, prepare)).persist(StorageLevel.DISK_ONLY)
        try:
            yield lambda summarise, merge: prepared.map(summarise).treeReduce(merge)
        finally:
            prepared.unpersist()

    def _values(self, selections: Sequence[Selection]) -> int:
        return len(self.schema.features) * sum(selection.rows for selection in selections)

    def _tables(self, selections: Sequence[Selection], tasks: int) -> "RDD[pa.Table]":
        on_an_executor = Workers(self.store, self.window_size, self.schema)
        return self.context.parallelize(selections, tasks).map(on_an_executor.rows_of)


def _split_by_key(shards: int, rows: pa.Table) -> Iterator[tuple[int, pa.Table]]:
    shard_of = row_keys(rows) % np.uint64(shards)
    for shard in np.unique(shard_of):
        yield int(shard), rows.filter(shard_of == shard)


def _prepare(prepare: Callable[[pa.Table], pa.Table], tables: Iterable[pa.Table]) -> list[pa.Table]:
    shard = list(tables)
    return [prepare(pa.concat_tables(shard))] if shard else []
