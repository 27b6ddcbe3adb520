"""One fit on xgboost4j-spark's own estimator, through Py4J."""

from collections.abc import Sequence
from typing import Any

import xgboost
from py4j.java_gateway import JavaClass
from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame

from connectors.spark import root_cause
from streamtrain.boosting.parameters import REGRESSION_OBJECTIVES, Parameters, booster_parameters
from streamtrain.boosting.trees import append_trees, forget_best_iteration, load_booster
from streamtrain.errors import ConfigError, FitError
from streamtrain.ml.training_set import TrainingSet

# Without one, the tracker waits for ever for a worker that never got a slot.
_TRACKER_TIMEOUT_SECONDS = 300


def fit_on_jvm(
    rows: TrainingSet,
    parameters: Parameters,
    feature_types: Sequence[str] | None,
    start: xgboost.Booster | None,
) -> xgboost.Booster:
    """The JVM estimator cannot continue a booster, so new trees are fitted on its margins."""
    frame = rows.laid_out(start)
    _check_slots(frame, rows.workers)
    try:
        estimator = _estimator(frame, parameters, rows.workers, warm=start is not None)
        if feature_types:
            estimator.setFeatureTypes(_java_strings(frame, feature_types))
        native = estimator.fit(frame._jdf).nativeBooster()
        try:
            fitted = load_booster(native.toByteArray("ubj"))
        finally:
            native.dispose()
    except (Py4JError, PySparkException) as error:
        raise FitError(f"xgboost4j-spark failed: {root_cause(error)}") from error
    return forget_best_iteration(fitted) if start is None else append_trees(start, fitted)


def _check_slots(frame: DataFrame, workers: int) -> None:
    """A fit needs all its slots at once, and with too few it stalls for minutes."""
    context = frame.sparkSession.sparkContext
    if str(context.master).startswith("local") and workers > context.defaultParallelism:
        raise ConfigError(
            f"num_workers: {workers} is more than {context.master} can run at once; "
            f"lower it, or start Spark with spark_session(workers={workers})"
        )


def _estimator(frame: DataFrame, parameters: Parameters, workers: int, warm: bool) -> Any:
    context = frame.sparkSession.sparkContext
    jvm: Any = context._jvm
    is_regression = parameters["objective"] in REGRESSION_OBJECTIVES
    name = "XGBoostRegressor" if is_regression else "XGBoostClassifier"
    estimator_class = getattr(jvm, f"ml.dmlc.xgboost4j.scala.spark.{name}")
    if not isinstance(estimator_class, JavaClass):
        raise ConfigError("this session lacks xgboost4j-spark: use streamtrain.spark_session()")
    for_booster = booster_parameters(parameters, warm)
    for_spark = {
        "num_round": parameters["num_round"],
        "num_workers": workers,
        "weight_col": "weight",
        "rabit_tracker_timeout": _TRACKER_TIMEOUT_SECONDS,
        "rabit_tracker_host_ip": context.getConf().get("spark.driver.host"),
    } | ({"base_margin_col": "margin"} if warm else {})
    estimator = estimator_class(jvm.PythonUtils.toScalaMap(for_booster | for_spark))
    # The JVM drops any key that it does not know, without a word.
    accepted = estimator.getXGBoostParams().keys().mkString(",").split(",")
    if dropped := sorted(for_booster.keys() - set(accepted)):
        raise ConfigError(f"this xgboost4j-spark jar ignores {', '.join(dropped)}: remove them")
    return estimator


def _java_strings(frame: DataFrame, texts: Sequence[str]) -> Any:
    jvm: Any = frame.sparkSession.sparkContext._jvm
    # Py4J would fill an array with one call for each element.
    return jvm.java.util.regex.Pattern.compile(",").split(",".join(texts))
