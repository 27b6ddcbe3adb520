"""Training rows in a DataFrame, and how rows reach the workers of a fit."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as sql
from pyspark.sql.pandas.serializers import ArrowStreamSerializer
from pyspark.sql.pandas.types import from_arrow_schema

from streamtrain.boosting.rows import SAMPLE_VALUES, TrainingRows
from streamtrain.errors import FitError
from streamtrain.ml.layout import Layout

ReadRows = Callable[[Iterable[pa.RecordBatch]], Iterator[TrainingRows]]

LEAST_ROWS_A_WORKER = 64
"""With fewer, chance could leave a worker none, which fails a fit."""

# Barrier mode refuses a stage that has one of these in it.
_UNFIT_FOR_A_BARRIER = ("Union", "Coalesce", "PartitionPruning", "Cartesian", "Zipped", "Barrier")
_LOCAL_RELATION_BYTES = "spark.sql.execution.arrow.localRelationThreshold"


@dataclass(frozen=True)
class FrameRows:
    frame: DataFrame
    """Has the layout's columns, label and weight, and perhaps margin and group."""
    layout: Layout
    feature_types: tuple[str, ...]
    count: int
    balanced_over: int = 0
    """The number of its partitions, if each has a fair share of the rows."""

    @property
    def read(self) -> ReadRows:
        return partial(_read_batches, self.layout, self.feature_types)

    def collect(self) -> TrainingRows:
        parts = list(self.read(self.frame._collect_as_arrow()))
        if not parts:
            raise FitError("a training or evaluation set has no rows: give it some")
        return TrainingRows.joined(parts)

    def sample(self) -> TrainingRows:
        share = SAMPLE_VALUES / max(self.count * len(self.feature_types), 1)
        return (self if share >= 1 else self.split(share, seed=-1)[0]).collect()

    def split(self, share: float, seed: int) -> tuple[Self, Self]:
        key = ["group"] if "group" in self.frame.columns else self.frame.columns
        is_first = sql.pmod(sql.xxhash64(*key, sql.lit(seed)), sql.lit(2**32)) < share * 2**32
        return self._where(is_first, share), self._where(~is_first, 1 - share)

    def _where(self, condition: Column, share: float) -> Self:
        count = round(share * self.count)
        return replace(self, frame=self.frame.where(condition), count=count, balanced_over=0)

    def on(self, workers: int) -> DataFrame:
        """One partition for each worker, with the same rows in the same order every time."""
        is_grouped = "group" in self.frame.columns
        if self.balanced_over == workers and not is_grouped:
            stage = self.frame._jdf.queryExecution().toRdd().toDebugString()
            if not any(kind in stage for kind in _UNFIT_FOR_A_BARRIER):
                return self.frame
        numbered = self.frame.withColumn("position", sql.monotonically_increasing_id())
        spread = numbered.repartition(workers, "group" if is_grouped else "position")
        return spread.sortWithinPartitions("position").drop("position")


@contextmanager
def spread(
    spark: SparkSession, rows: FrameRows | TrainingRows, workers: int
) -> Iterator[tuple[DataFrame, ReadRows]]:
    """A frame with a partition for each worker, and how a task gets its rows from its batches."""
    if isinstance(rows, FrameRows):
        yield rows.on(workers), rows.read
        return
    # A broadcast needs no disk that the driver and the executors share.
    shared = spark.sparkContext.broadcast(rows)

    def read(batches: Iterable[pa.RecordBatch]) -> Iterator[TrainingRows]:
        return (shared.value[batch["id"][0].as_py() :: workers] for batch in batches)

    try:
        yield spark.range(0, workers, 1, workers), read
    finally:
        shared.destroy()


def frame_of_parts(spark: SparkSession, parts: Sequence[TrainingRows]) -> DataFrame:
    """A partition for each part. Its rows travel inside its task, so the parts must be small."""
    context: Any = spark.sparkContext
    batches, jvm = [*map(as_batch, parts)], context._jvm
    sent = context._serialize_to_jvm(
        batches,
        ArrowStreamSerializer(),
        jvm.PythonSQLUtils.readArrowStreamFromFile,
        jvm.ArrowIteratorServer,
    )
    schema, usual = from_arrow_schema(batches[0].schema), spark.conf.get(_LOCAL_RELATION_BYTES)
    # Under this size Spark would pool the parts, and deal their rows out anew.
    spark.conf.set(_LOCAL_RELATION_BYTES, "0")
    try:
        made = jvm.PythonSQLUtils.toDataFrame(sent, schema.json(), spark._jsparkSession)
    finally:
        spark.conf.set(_LOCAL_RELATION_BYTES, str(usual))
    return DataFrame(made, spark)


def as_batch(rows: TrainingRows) -> pa.RecordBatch:
    ends = np.arange(len(rows) + 1, dtype=np.int32) * rows.features.shape[1]
    features = {"features": pa.ListArray.from_arrays(ends, rows.features.ravel())}
    others = {
        "label": rows.labels,
        "weight": rows.weights,
        "margin": rows.margins,
        "group": rows.groups,
    }
    return pa.record_batch(
        features | {n: column for n, column in others.items() if column is not None}
    )


def _read_batches(
    layout: Layout, feature_types: tuple[str, ...], batches: Iterable[pa.RecordBatch]
) -> Iterator[TrainingRows]:
    for batch in filter(len, batches):
        label, weight, margin, group = (
            np.asarray(batch[name]) if name in batch.schema.names else None
            for name in ("label", "weight", "margin", "group")
        )
        assert label is not None
        weight = np.ones(len(batch), np.float32) if weight is None else weight
        yield TrainingRows(layout.matrix(batch), label, weight, feature_types, margin, group)
