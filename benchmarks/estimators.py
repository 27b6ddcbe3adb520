"""Our estimator beside the others, and BoostKit's sampling strategies beside one another.

python -m benchmarks.estimators [warm|cold|workers|sampling]...
"""

import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xgboost
from pyspark.sql import DataFrame, SparkSession
from sklearn.metrics import roc_auc_score
from xgboost.spark import SparkXGBClassifier

from benchmarks.results import REPEATS, Figures
from benchmarks.synthetic import matrix_and_labels
from connectors.spark.session import borrowed_session
from streamtrain import XGBoostClassifier

FEATURES, WORKERS, DEPTH, BINS = 30, 2, 6, 256
SHARED = {"max_depth": DEPTH, "max_bin": BINS, "num_workers": WORKERS}
UNSEEN, UNSEEN_LABELS = matrix_and_labels(200_000, FEATURES, seed=99)


def frame_of(
    spark: SparkSession, folder: Path, features: np.ndarray, labels: np.ndarray
) -> DataFrame:
    """Read from a Parquet file for each worker, which is the layout that suits every side best."""
    place = Path(tempfile.mkdtemp(dir=folder))
    for worker in range(WORKERS):
        arrays = pa.FixedSizeListArray.from_arrays(features[worker::WORKERS].ravel(), FEATURES)
        table = pa.table({"features": arrays, "label": labels[worker::WORKERS]})
        pq.write_table(table, place / f"{worker}.parquet", use_dictionary=False)
    return spark.read.parquet(str(place))


def auc(booster: xgboost.Booster) -> float:
    return roc_auc_score(UNSEEN_LABELS, booster.inplace_predict(UNSEEN))


def race(figures: Figures, title: str, sides: dict[str, Callable[[], Callable[[], float]]]) -> None:
    """Each side fits, and gives a way to get its AUC, which is not timed."""
    seconds, aucs = defaultdict(list), defaultdict(list)
    for _ in range(REPEATS):
        for name, fit in sides.items():
            began = time.perf_counter()
            measure = fit()
            seconds[name].append(time.perf_counter() - began)
            aucs[name].append(measure())
    figures.compare(f"{title}: seconds", seconds)
    figures.compare(f"{title}: AUC", aucs)


def ours(data: DataFrame, **parameters: object) -> Callable[[], float]:
    booster = XGBoostClassifier(parameters).fit(data).get_booster()
    return lambda: auc(booster)


def warm(spark: SparkSession, folder: Path, figures: Figures) -> None:
    data = frame_of(spark, folder, *matrix_and_labels(100_000, FEATURES))
    earlier = xgboost.DMatrix(*matrix_and_labels(100_000, FEATURES, seed=1))
    parent = xgboost.train(
        {"objective": "binary:logistic", "max_depth": DEPTH, "eta": 0.1}, earlier, 100
    )

    def theirs() -> Callable[[], float]:
        booster = (
            SparkXGBClassifier(n_estimators=20, xgb_model=parent, **SHARED).fit(data).get_booster()
        )
        return lambda: auc(booster)

    sides = {
        "streamtrain": lambda: ours(data, num_round=20, init_model=parent, **SHARED),
        "SparkXGBClassifier": theirs,
    }
    for fit in [*sides.values()] * 3:  # a stream's JVM and Python workers are warm too
        fit()
    race(figures, "A warm fit of 20 rounds on 100,000 x 30", sides)


def cold(spark: SparkSession, folder: Path, figures: Figures) -> None:
    data = frame_of(spark, folder, *matrix_and_labels(1_000_000, FEATURES))
    unseen = frame_of(spark, folder, UNSEEN, UNSEEN_LABELS)

    def bare() -> Callable[[], float]:
        given = SHARED | {
            "objective": "binary:logistic",
            "num_round": 100,
            "rabit_tracker_host_ip": "127.0.0.1",
        }
        estimator = spark._jvm.ml.dmlc.xgboost4j.scala.spark.XGBoostClassifier
        native = estimator(spark._jvm.PythonUtils.toScalaMap(given)).fit(data._jdf).nativeBooster()
        raw = native.toByteArray("ubj")
        return lambda: auc(xgboost.Booster(model_file=bytearray(raw)))

    ours(unseen, num_round=5, **SHARED)
    sides = {
        "streamtrain": lambda: ours(data, num_round=100, **SHARED),
        "the bare JVM estimator": bare,
    }
    race(figures, "A cold fit of 100 rounds on 1,000,000 x 30", sides)


def workers(spark: SparkSession, folder: Path, figures: Figures) -> None:
    data = frame_of(spark, folder, *matrix_and_labels(200_000, FEATURES))
    sides = {
        name: lambda count=count: ours(data, num_round=50, **SHARED | {"num_workers": count})
        for name, count in {"one worker": 1, "two workers": 2}.items()
    }
    race(figures, "50 rounds on 200,000 x 30", sides)


def sampling(spark: SparkSession, folder: Path, figures: Figures) -> None:
    data = frame_of(spark, folder, *matrix_and_labels(1_000_000, FEATURES))
    fifth, every_tenth = {"subsample": 0.2}, {"subsample": 0.2, "sampling_step": 10}
    options = {
        "all rows": {},
        "eachTree, eachIteration": fifth,
        "allIteration": fifth | {"sampling_strategy": "allIteration"},
        "multiIteration": every_tenth | {"sampling_strategy": "multiIteration"},
        "gossStyle": every_tenth | {"sampling_strategy": "gossStyle"},
        "auto_subsample": {"auto_subsample": True, "sampling_strategy": "allIteration"},
    }
    ours(data, num_round=2, **SHARED, **options["gossStyle"])
    sides = {
        name: lambda given=given: ours(data, num_round=50, **SHARED, **given)
        for name, given in options.items()
    }
    race(figures, "50 rounds on 1,000,000 x 30, sampling a fifth", sides)


if __name__ == "__main__":
    # So large a cost keeps each file in a partition of its own.
    settings = {"spark.sql.files.openCostInBytes": str(2**30), "spark.driver.memory": "6g"}
    with (
        tempfile.TemporaryDirectory() as scratch,
        borrowed_session(WORKERS, settings, Path(scratch, "spark.log")) as session,
    ):
        for study in (warm, cold, workers, sampling):
            if study.__name__ in (sys.argv[1:] or [study.__name__]):
                with Figures(study.__name__) as results:
                    study(session, Path(scratch), results)
