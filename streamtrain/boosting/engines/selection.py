"""Checks and opens the engine that a config names. Only one that needs Spark imports it."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from streamtrain.boosting.compatibility import ParameterWarning, needs_steps, resolve_parameters
from streamtrain.boosting.engines.contract import Engine
from streamtrain.boosting.engines.local import LocalEngine
from streamtrain.boosting.parameters import Parameters
from streamtrain.config.settings import Config, EngineName
from streamtrain.errors import ConfigError
from streamtrain.learning.specs import FitSpec

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

DEFAULT_WORKERS = 2

_UNKNOWN_TO_THE_JVM = (
    "lambdarank_normalization",
    "lambdarank_score_normalization",
    "max_cat_threshold",
    "max_cat_to_onehot",
    "multi_strategy",
    "quantile_alpha",
)


def jvm_can_continue(parameters: Parameters) -> bool:
    """It takes one base margin a row, and DART changes the trees that it has already."""
    return not parameters["objective"].startswith("multi:") and parameters.get("booster") != "dart"


def check_fit(engine: str, parameters: Parameters, warm: bool, key: str) -> None:
    """Refuses, before anything starts, a fit that the engine cannot do. `key` is what chose it."""
    functions = [callable(parameters[n]) for n in ("custom_obj", "custom_eval") if n in parameters]
    is_spread = engine != "local" and parameters.get("num_workers", DEFAULT_WORKERS) > 1
    if is_spread and parameters.get("tree_method") == "exact":
        raise ConfigError(f"{key}: tree_method exact cannot be distributed; choose local")
    if engine == "local" and parameters.get("num_workers", 1) > 1:
        message = "num_workers has no effect: the local engine is one process; set nthread"
        warnings.warn(message, ParameterWarning, stacklevel=2)
    if engine != "xgboost4j":
        if not all(functions):
            raise ConfigError(f"{key}: {engine} cannot call an object in the JVM; choose xgboost4j")
        return
    fault = "call a Python function" if any(functions) else None
    if (warm or needs_steps(parameters)) and not jvm_can_continue(parameters):
        fault = "continue a multiclass or DART model, as a warm fit or one in steps must"
    if unknown := [name for name in _UNKNOWN_TO_THE_JVM if name in parameters]:
        fault = f"take {unknown[0]}"
    if fault:
        raise ConfigError(f"{key}: xgboost4j cannot {fault}; choose local or pyspark")


def check_engine(name: EngineName, spec: Iterable[FitSpec], config: Config) -> None:
    for fit_spec in spec:
        parameters, is_warm = fit_spec.parameters, fit_spec.mode == "warm"
        check_fit(name, parameters, is_warm, "training.engine")
        resolve_parameters(parameters, is_warm)
        if name == "local" and parameters.get("checkpoint_interval", 0) > 0:
            raise ConfigError(
                "training.engine: local keeps no checkpoints; remove checkpoint_interval"
            )
        if name != "local" and parameters.get("nthread", 1) > config.spark.task_cpus:
            raise ConfigError(
                "training.params.nthread: raise spark.task.cpus, or num_workers instead"
            )


def workers_for(spec: Iterable[FitSpec]) -> int:
    return max(int(fit_spec.parameters.get("num_workers", DEFAULT_WORKERS)) for fit_spec in spec)


def engine_on(spark: "SparkSession", name: EngineName, scratch: Path) -> Engine:
    from streamtrain.boosting.engines.spark import SparkEngine

    return LocalEngine() if name == "local" else SparkEngine(name, spark, scratch)


@contextmanager
def open_engine(name: EngineName, workers: int, config: Config, scratch: Path) -> Iterator[Engine]:
    """Starts Spark if the engine needs it and none is running, and then also stops it."""
    if name == "local":
        yield LocalEngine()
        return
    from connectors.spark.session import borrowed_session

    with borrowed_session(workers, config.spark.settings(), scratch / "spark.log") as spark:
        yield engine_on(spark, name, scratch / "fits")
