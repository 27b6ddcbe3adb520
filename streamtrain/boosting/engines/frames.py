"""Training rows in a DataFrame, and how rows reach the workers of a fit."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as sql

from connectors.spark import internals
from streamtrain.boosting.rows import SAMPLE_VALUES, TrainingRows
from streamtrain.errors import FitError

ReadRows = Callable[[Iterable[pa.RecordBatch]], Iterator[TrainingRows]]

FEW_VALUES = 4_000_000
"""One worker fits so many sooner than two can agree on their histograms, and the driver prepares
them sooner than Python workers would start a task."""

_LEAST_ROWS_A_WORKER = 64
# Barrier mode refuses a stage that has one of these in it.
_UNFIT_FOR_A_BARRIER = ("Union", "Coalesce", "PartitionPruning", "Cartesian", "Zipped", "Barrier")


@dataclass(frozen=True)
class FrameRows:
    frame: DataFrame
    """Has features and a label, and perhaps text columns, a weight, a margin and a group."""
    read: ReadRows
    needs_python: bool
    """Whether the JVM cannot take the frame as it is."""
    feature_types: tuple[str, ...]
    count: int
    balanced_over: int = 0
    """The number of the frame's partitions if each has a fair share of the rows, or else 0."""

    def collect(self) -> TrainingRows:
        parts = list(self.read(internals.collect_batches(self.frame)))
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
            stage = rdd_of(self.frame).toDebugString()
            if not any(kind in stage for kind in _UNFIT_FOR_A_BARRIER):
                return self.frame
        numbered = self.frame.withColumn("position", sql.monotonically_increasing_id())
        spread = numbered.repartition(workers, "group" if is_grouped else "position")
        return spread.sortWithinPartitions("position").drop("position")


def most_workers(rows: int) -> int:
    """The most workers for so many rows. With more, one could get no row and fail the fit."""
    return max(1, rows // _LEAST_ROWS_A_WORKER)


def rdd_of(frame: DataFrame) -> Any:
    return internals.java_frame(frame).queryExecution().toRdd()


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
