"""A batch fit on the running Spark session, through the estimators."""

from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa
import xgboost
from pyspark.sql import SparkSession

from streamtrain.batch.staging import StagedRows
from streamtrain.boosting.engines.frames import as_batch
from streamtrain.boosting.engines.limits import workers_for
from streamtrain.boosting.parameters import Parameters
from streamtrain.boosting.rows import TrainingRows
from streamtrain.config.settings import Config
from streamtrain.ml.estimators import XGBoostClassifier, XGBoostRegressor
from streamtrain.records.encoding import Encoding


def fit_on_spark(
    config: Config,
    staged: StagedRows,
    prepared: Callable[[pa.Table], TrainingRows],
    encoding: Encoding,
    parameters: Parameters,
) -> xgboost.Booster:
    """Executors read the rows for themselves, part by part, so that the driver holds none."""

    def load(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        parts = (staged.part(n, "train") for batch in batches for n in batch["id"].to_pylist())
        return (as_batch(prepared(part)) for part in parts)

    is_classifier, workers = config.task != "regression", workers_for(parameters)
    estimator = (XGBoostClassifier if is_classifier else XGBoostRegressor)(parameters)
    estimator.setEngine(config.training.engine_name).setNumWorkers(workers)
    estimator.setFeatureTypes(list(encoding.feature_types))
    if parameters.get("checkpoint_interval", 0) > 0:
        estimator.setCheckpointPath(config.scratch_dir / "fit")
    numbers = SparkSession.active().range(0, len(staged.parts), 1, min(len(staged.parts), workers))
    frame = numbers.mapInArrow(load, "features array<float>, label float, weight float")
    booster: xgboost.Booster = estimator.fit(frame).get_booster()
    return booster
