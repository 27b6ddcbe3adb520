"""Runs a step's row work on Spark's executors, so that the driver never holds a window."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from py4j.protocol import Py4JError
from pyspark import SparkContext

from connectors.errors import StreamtrainError
from connectors.spark import root_cause
from connectors.storage import Store
from streamtrain.learning.scan import Scan, Summary
from streamtrain.records.keys import row_keys
from streamtrain.records.tables import event_times
from streamtrain.registry.formats import StoredFile
from streamtrain.registry.tables import read_table
from streamtrain.stream.backlog import Portion

Selection = tuple[StoredFile, list[int]]
"""A file, and the starts of the windows to take from it."""


@dataclass(frozen=True)
class LandedRows:
    context: SparkContext
    store: Store
    window_size: int
    portions: list[Portion]
    shard_rows: int
    """About how many rows a task may hold at once."""

    def reduce(self, scan: Scan) -> Summary:
        windows_of = defaultdict(list)
        for portion in self.portions:
            windows_of[portion.file].append(portion.window_start)
        shards = math.ceil(sum(portion.rows for portion in self.portions) / self.shard_rows)
        selections = self.context.parallelize(list(windows_of.items()), shards)
        tables = selections.map(partial(_read, self.store, self.window_size))
        if shards > 1:
            pieces = tables.flatMap(partial(_split_by_key, shards))
            tables = pieces.partitionBy(shards, int).values()
        try:
            return tables.mapPartitions(partial(_summarise, scan)).treeReduce(scan.merge)
        except Py4JError as error:
            raise StreamtrainError(f"reading a window failed: {root_cause(error)}") from error


def _read(store: Store, window_size: int, selection: Selection) -> pa.Table:
    file, starts = selection
    rows = read_table(store, file).drop_columns(["partition", "offset"])
    times = event_times(rows)
    return rows.filter(np.isin(times - times % window_size, starts))


def _split_by_key(shards: int, rows: pa.Table) -> Iterator[tuple[int, pa.Table]]:
    shard_of = row_keys(rows) % np.uint64(shards)
    for shard in np.unique(shard_of):
        yield int(shard), rows.filter(shard_of == shard)


def _summarise(scan: Scan, tables: Iterable[pa.Table]) -> Iterator[Summary]:
    if shard := list(tables):
        yield scan.summarise(pa.concat_tables(shard))
