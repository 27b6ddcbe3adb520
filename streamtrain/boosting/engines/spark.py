"""The two Spark engines, which fit through our estimators."""

import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import xgboost
from pyspark.sql import SparkSession

from streamtrain.boosting.engines.frames import LEAST_ROWS_A_WORKER, as_batch
from streamtrain.boosting.engines.selection import DEFAULT_WORKERS
from streamtrain.boosting.parameters import CLASSIFIER_OBJECTIVES, Parameters
from streamtrain.boosting.rows import TrainingRows
from streamtrain.ml.estimators import XGBoostClassifier, XGBoostRegressor

_JOB_GROUP = "streamtrain-fit"


def estimator_for(engine: str, parameters: Parameters) -> XGBoostClassifier | XGBoostRegressor:
    is_classifier = parameters["objective"] in CLASSIFIER_OBJECTIVES
    kind = XGBoostClassifier if is_classifier else XGBoostRegressor
    return kind({"num_workers": DEFAULT_WORKERS} | parameters, engine=engine)


def fit_parts(
    spark: SparkSession,
    engine: str,
    parameters: Parameters,
    parts: int,
    read: Callable[[int], TrainingRows],
) -> xgboost.Booster:
    """Fits rows that executors read for themselves, part by part, so that the driver holds none."""

    def load(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return (as_batch(read(part)) for batch in batches for part in batch["id"].to_pylist())

    estimator = estimator_for(engine, parameters)
    frame = spark.range(0, parts, 1, min(parts, estimator.getNumWorkers())).mapInArrow(
        load, "features array<float>, label float, weight float"
    )
    booster: xgboost.Booster = estimator.fit(frame).get_booster()
    return booster


@dataclass(frozen=True)
class SparkEngine:
    name: str
    spark: SparkSession
    scratch: Path
    """A folder of this engine's own, for checkpoints."""

    def cancel(self) -> None:
        self.spark.sparkContext.cancelJobGroup(_JOB_GROUP)

    def fit(
        self, rows: TrainingRows, parameters: Parameters, start: xgboost.Booster | None
    ) -> xgboost.Booster:
        self.spark.sparkContext.setJobGroup(_JOB_GROUP, "a fit", interruptOnCancel=True)
        estimator = estimator_for(self.name, parameters).setInitModel(start)
        # A thin window is no reason for a warning.
        estimator.setNumWorkers(
            min(estimator.getNumWorkers(), len(rows) // LEAST_ROWS_A_WORKER or 1)
        )
        estimator.setCheckpointPath(self._folder_for(parameters.get("seed", 0)))
        booster: xgboost.Booster = estimator.fit_rows(self.spark, rows)
        return booster

    def _folder_for(self, seed: int) -> Path:
        """Each window has its own seed, so checkpoints under any other are finished with."""
        folder = self.scratch / f"seed-{seed}"
        for finished in set(self.scratch.glob("seed-*")) - {folder}:
            shutil.rmtree(finished, ignore_errors=True)
        return folder
