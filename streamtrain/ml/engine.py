"""The `xgboost4j` engine: fits through our estimators, on Spark's workers."""

import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import pyarrow as pa
import pyarrow.parquet as pq
import xgboost
from pyspark.sql import SparkSession

from streamtrain.boosting.engine import TrainingRows
from streamtrain.boosting.parameters import MULTICLASS_OBJECTIVE, REGRESSION_OBJECTIVES, Parameters
from streamtrain.errors import ConfigError
from streamtrain.ml.engines import DEFAULT_WORKERS
from streamtrain.ml.estimators import XGBoostClassifier, XGBoostRegressor

_JOB_GROUP = "streamtrain-fit"


@dataclass(frozen=True)
class XGBoost4JEngine:
    name: ClassVar[str] = "xgboost4j"
    spark: SparkSession
    scratch: Path
    """A folder of this engine's own, for checkpoints."""

    @staticmethod
    def check(parameters: Parameters) -> None:
        """Refuses what this engine cannot do in a stream."""
        if parameters["objective"] == MULTICLASS_OBJECTIVE:
            raise ConfigError(
                "training.engine: xgboost4j cannot warm-start a multiclass model; choose local"
            )
        if parameters.get("nthread", 1) > 1:
            raise ConfigError(
                "training.engine: xgboost4j gives each worker one thread; "
                "raise num_workers instead of nthread, or choose local"
            )

    def cancel(self) -> None:
        self.spark.sparkContext.cancelJobGroup(_JOB_GROUP)

    def fit(
        self, rows: TrainingRows, parameters: Parameters, start: xgboost.Booster | None
    ) -> xgboost.Booster:
        self.spark.sparkContext.setJobGroup(_JOB_GROUP, "a fit", interruptOnCancel=True)
        folder = self._folder_for(parameters.get("seed", 0))
        is_regression = parameters["objective"] in REGRESSION_OBJECTIVES
        estimator = (
            (XGBoostRegressor if is_regression else XGBoostClassifier)(
                {"num_workers": DEFAULT_WORKERS} | parameters
            )
            .setWeightCol("weight")
            .setFeatureTypes(list(rows.feature_types))
            .setInitModel(start)
            .setCheckpointPath(folder)
        )
        # A file is far quicker than Py4J. It is not under `scratch`, as Spark reads paths as globs.
        with tempfile.TemporaryDirectory(prefix="streamtrain-") as staging:
            path = Path(staging, "rows.parquet")
            _write_rows(rows, path)
            reader = self.spark.read.schema("features array<float>, label float, weight float")
            booster: xgboost.Booster = estimator.fit(reader.parquet(str(path))).get_booster()
        return booster

    def _folder_for(self, seed: int) -> Path:
        """Each window has its own seed, so checkpoints under any other are finished with."""
        folder = self.scratch / f"seed-{seed}"
        for finished in set(self.scratch.glob("seed-*")) - {folder}:
            shutil.rmtree(finished, ignore_errors=True)
        return folder


def _write_rows(rows: TrainingRows, path: Path) -> None:
    features = pa.FixedSizeListArray.from_arrays(rows.features.ravel(), rows.features.shape[1])
    table = pa.table({"features": features, "label": rows.labels, "weight": rows.weights})
    pq.write_table(table, path, use_dictionary=False, compression="none")
