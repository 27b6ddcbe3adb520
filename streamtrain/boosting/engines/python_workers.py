"""One step on the `pyspark` engine: the local engine in every barrier task, joined by a tracker.

`xgboost.spark` works this way too, but its warm start takes the parent's margins from binned
values, and so continues the wrong model.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import pyarrow as pa
import xgboost
from pyspark import TaskContext
from pyspark.sql import SparkSession
from xgboost.collective import CommunicatorContext
from xgboost.tracker import RabitTracker

from streamtrain.boosting.engines.frames import FrameRows, ReadRows, spread
from streamtrain.boosting.engines.local import fit_step
from streamtrain.boosting.engines.slots import TRACKER_TIMEOUT_SECONDS, on_slots
from streamtrain.boosting.fit_step import FitStep
from streamtrain.boosting.rows import TrainingRows
from streamtrain.boosting.trees import booster_bytes, load_booster


def fit_on_python_workers(
    spark: SparkSession, rows: FrameRows | TrainingRows, step: FitStep, _: object
) -> tuple[xgboost.Booster, Sequence[float]]:
    workers = step.parameters["num_workers"]
    host = spark.sparkContext.getConf().get("spark.driver.host")

    def fit() -> xgboost.Booster:
        tracker = RabitTracker(workers, host, sortby="task", timeout=TRACKER_TIMEOUT_SECONDS)
        tracker.start()
        try:
            with spread(spark, rows, workers) as (frame, read):
                work = partial(_work, read, step, tracker.worker_args())
                [result] = frame.mapInArrow(work, "booster binary", barrier=True).collect()
            return load_booster(result.booster)
        finally:
            with suppress(xgboost.core.XGBoostError):
                tracker.free()

    return on_slots(spark, step.parameters, fit), ()


def _work(
    read: ReadRows, step: FitStep, tracker: dict[str, Any], batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    task = TaskContext.get()
    assert task is not None
    rows = TrainingRows.joined(list(read(batches)))
    with CommunicatorContext(**tracker, dmlc_task_id=f"{task.partitionId():06}"):
        booster, _ = fit_step(rows, step, None)
    if task.partitionId() == 0:
        yield pa.record_batch({"booster": [booster_bytes(booster)]})
