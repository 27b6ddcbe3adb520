"""One step on xgboost4j-spark's own estimator, through Py4J."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import pyarrow as pa
import xgboost
from py4j.java_gateway import JavaClass
from pyspark.sql import DataFrame, SparkSession

from connectors.spark import internals
from streamtrain.boosting.engines.frames import FEW_VALUES, FrameRows, ReadRows, as_batch, spread
from streamtrain.boosting.engines.slots import TRACKER_TIMEOUT_SECONDS, on_slots
from streamtrain.boosting.fit_step import FitStep
from streamtrain.boosting.parameters import (
    CLASSIFIER_OBJECTIVES,
    RANKING_OBJECTIVES,
    Parameters,
    booster_parameters,
)
from streamtrain.boosting.rows import TrainingRows
from streamtrain.boosting.trees import load_booster
from streamtrain.errors import ConfigError

AnyRows = FrameRows | TrainingRows

_TYPES = {"label": "float", "weight": "float", "margin": "float", "group": "int"}


def fit_on_jvm(
    spark: SparkSession, rows: AnyRows, step: FitStep, watched: AnyRows | None
) -> tuple[xgboost.Booster, Sequence[float]]:
    """The JVM estimator cannot continue a booster, so new trees are fitted on its margins."""
    parameters = step.parameters

    def fit() -> tuple[xgboost.Booster, Sequence[float]]:
        with ExitStack() as stack:
            frame = _prepared(stack, spark, rows, step)
            estimator = _estimator(spark, step, frame.columns, watches=watched is not None)
            if "c" in rows.feature_types:
                estimator.setFeatureTypes(_java_strings(spark, rows.feature_types))
            if watched is not None:
                evaluated = _prepared(stack, spark, watched, FitStep(parameters, step.start))
                estimator.setEvalDataset(internals.java_frame(evaluated))
            model = estimator.fit(internals.java_frame(frame))
        native = model.nativeBooster()
        try:
            fitted = load_booster(native.toByteArray("ubj"))
        finally:
            native.dispose()
        if watched is None or "custom_eval" not in parameters:
            return fitted, ()
        return fitted, list(model.summary().get().validationObjectiveHistory().head()._2())

    fitted, custom = on_slots(spark, parameters, fit)
    return step.finished(fitted, on_margins=True), custom


def _prepared(stack: ExitStack, spark: SparkSession, rows: AnyRows, step: FitStep) -> DataFrame:
    workers = step.parameters["num_workers"]
    if isinstance(rows, TrainingRows) and rows.features.size <= FEW_VALUES:
        parts = [step.prepared(rows[n::workers], on_margins=True) for n in range(workers)]
        return internals.frame_of_batches(spark, [*map(as_batch, parts)])
    frame, read = stack.enter_context(spread(spark, rows, workers))
    is_plain = step.start is None and not step.changes_rows
    if isinstance(rows, FrameRows) and is_plain and not rows.needs_python:
        return frame
    names = {"label", "weight", *frame.columns, *(() if step.start is None else ["margin"])}
    kinds = {name: kind for name, kind in _TYPES.items() if name in names}
    schema = ", ".join(f"`{n}` {kind}" for n, kind in {"features": "array<float>", **kinds}.items())
    return frame.mapInArrow(partial(_prepare, read, step), schema)


def _prepare(
    read: ReadRows, step: FitStep, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    return (as_batch(step.prepared(part, on_margins=True)) for part in read(batches))


def _estimator(spark: SparkSession, step: FitStep, columns: list[str], watches: bool) -> Any:
    context, parameters, jvm = spark.sparkContext, step.parameters, internals.jvm(spark)
    name = "Classifier" if parameters["objective"] in CLASSIFIER_OBJECTIVES else "Regressor"
    name = "Ranker" if parameters["objective"] in RANKING_OBJECTIVES else name
    estimator_class = getattr(jvm, f"ml.dmlc.xgboost4j.scala.spark.XGBoost{name}")
    if not isinstance(estimator_class, JavaClass):
        raise ConfigError("this session lacks xgboost4j-spark: use streamtrain.spark_session()")
    for_booster = booster_parameters(parameters, warm=step.start is not None)
    roles = {"weight_col": "weight", "base_margin_col": "margin", "group_col": "group"}
    for_spark = {
        "num_round": parameters["num_round"],
        "num_workers": parameters["num_workers"],
        "rabit_tracker_timeout": TRACKER_TIMEOUT_SECONDS,
        "rabit_tracker_host_ip": context.getConf().get("spark.driver.host"),
        **{role: column for role, column in roles.items() if column in columns},
        **_evaluation(parameters, watches),
    }
    estimator = estimator_class(jvm.PythonUtils.toScalaMap(for_booster | for_spark))
    # The JVM drops any key that it does not know, without a word.
    accepted = estimator.getXGBoostParams().keys().mkString(",").split(",")
    if dropped := sorted(for_booster.keys() - set(accepted)):
        raise ConfigError(f"this xgboost4j-spark jar ignores {', '.join(dropped)}: remove them")
    return estimator


def _evaluation(parameters: Parameters, watches: bool) -> Parameters:
    chosen = {"custom_obj": parameters["custom_obj"]} if "custom_obj" in parameters else {}
    if not watches:
        return chosen
    if "custom_eval" in parameters:
        return chosen | {"custom_eval": parameters["custom_eval"]}
    metric = {"eval_metric": parameters["eval_metric"][-1]} if "eval_metric" in parameters else {}
    return chosen | metric | {"num_early_stopping_rounds": parameters["num_early_stopping_rounds"]}


def _java_strings(spark: SparkSession, texts: Sequence[str]) -> Any:
    # Py4J would fill an array with one call for each element.
    return internals.jvm(spark).java.util.regex.Pattern.compile(",").split(",".join(texts))
