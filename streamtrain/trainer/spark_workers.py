"""Runs a step's row work on Spark's executors, so that the driver never holds a large window."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import structlog
from py4j.protocol import Py4JError
from pyspark import SparkContext, StorageLevel

from connectors.spark.session import root_cause
from connectors.valkey import ValkeyError
from streamtrain.errors import DamageError
from streamtrain.records.keys import mix, row_keys
from streamtrain.records.schema_variants import sample_schema_of
from streamtrain.store.catalog import Selection
from streamtrain.store.workers import ReduceShards, Sent, Stage, Workers

SHARD_VALUES = 10_000_000
"""Feature values that one task holds at once: 40 MB, before the copies that it makes."""
DRIVER_VALUES = 2_000_000
"""Up to this many are no larger than a reservoir, and take less time than starting a Spark job."""

DRIVER_EVENTS = 150_000
"""Likewise for activity. A micro-batch of a few seconds is published without waiting for a slot."""

T = TypeVar("T")
U = TypeVar("U")

log = structlog.get_logger()


@dataclass(frozen=True, kw_only=True)
class SparkWorkers(Workers):
    context: SparkContext
    events_at_a_time = 8_000_000
    events_a_task = 250_000

    @property
    def local(self) -> Workers:
        return Workers(self.store, self.window_size, self.schema, self.on_progress)

    def map(self, work: Callable[[U], T], items: Sequence[U], rows: int) -> list[T]:
        # Items are worked on one at a time, so the driver can afford a shard's worth.
        if (values := rows * len(self.schema.features)) <= SHARD_VALUES or not items:
            return super().map(work, items, rows)
        tasks = min(math.ceil(values / SHARD_VALUES), len(items))
        with _naming_faults():
            return self.context.parallelize(items, tasks).map(work).collect()

    def shuffle(
        self, items: Sequence[object], stages: Sequence[Stage], tasks: int, events: int
    ) -> list[Any]:
        if events <= DRIVER_EVENTS:
            return super().shuffle(items, stages, tasks, events)
        first, *later = stages
        numbered = self.context.parallelize(list(enumerate(items)), max(len(items), 1))
        sent = numbered.flatMap(lambda item: first(item[0], [item[1]]))
        for stage in later:
            sent = sent.partitionBy(tasks, int).mapPartitionsWithIndex(partial(_run, stage))
        with _naming_faults():
            results = sent.values().collect()
        log.info("executors have processed activity", events=events, tasks=tasks)
        return results

    @contextmanager
    def shards(
        self, selections: Sequence[Selection], prepare: Callable[[pa.Table], pa.Table]
    ) -> Iterator[ReduceShards]:
        width = len(sample_schema_of(self.schema).features)
        values = width * sum(selection.rows for selection in selections)
        if values <= DRIVER_VALUES:
            with super().shards(selections, prepare) as shards:
                yield shards
            return
        count = math.ceil(values / SHARD_VALUES)
        tables = self.context.parallelize(selections, count).map(self.local.rows_of)
        if count > 1:
            tables = tables.flatMap(partial(_split_by_key, count)).partitionBy(count, int).values()
        prepared = tables.mapPartitions(partial(_prepare, prepare)).persist(StorageLevel.DISK_ONLY)
        try:
            with _naming_faults():
                yield lambda summarise, merge: prepared.map(summarise).treeReduce(merge)
        finally:
            prepared.unpersist()


@contextmanager
def _naming_faults() -> Iterator[None]:
    """An executor's error reaches the driver as text."""
    try:
        yield
    except Py4JError as error:
        if DamageError.__name__ in str(error):
            raise DamageError(root_cause(error)) from error
        if ValkeyError.__name__ in str(error):
            raise ValkeyError(root_cause(error)) from error
        raise


def _run(stage: Stage, number: int, messages: Iterable[tuple[int, Any]]) -> Sent:
    return stage(number, [message for _, message in messages])


def _split_by_key(shards: int, rows: pa.Table) -> Iterator[tuple[int, pa.Table]]:
    # By ranges of the key, as the index is, so that a task needs only some of its shards.
    shard_of = (mix(row_keys(rows), 0) >> np.uint64(32)) * np.uint64(shards) >> np.uint64(32)
    for shard in np.unique(shard_of):
        yield int(shard), rows.filter(shard_of == shard)


def _prepare(prepare: Callable[[pa.Table], pa.Table], tables: Iterable[pa.Table]) -> list[pa.Table]:
    shard = list(tables)
    return [prepare(pa.concat_tables(shard))] if shard else []
