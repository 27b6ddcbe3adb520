"""What each engine cannot do, which is refused before anything starts."""

import warnings
from collections.abc import Iterable

from streamtrain.boosting.engines.contract import FitJob
from streamtrain.boosting.parameters import MULTICLASS_OBJECTIVE, Parameters
from streamtrain.boosting.settling import ParameterWarning, needs_steps, settle_parameters
from streamtrain.boosting.warm_start import inherited
from streamtrain.errors import ConfigError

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


def check_job(engine: str, job: FitJob) -> None:
    check_fit(engine, job.parameters, warm=job.start is not None, key="engine")
    if job.start is None:
        return
    for name, value in ({"booster": "gbtree"} | inherited(job.start)).items():
        given = job.parameters.get(name, value)
        if given != value and (given, value) != ("multi:softmax", MULTICLASS_OBJECTIVE):
            raise ConfigError(f"{name}: init_model has {value}; use the same")
    if (theirs := job.start.num_features()) != (ours := len(job.rows.feature_types)):
        raise ConfigError(
            f"init_model has {theirs} features and the data {ours}: "
            "give the same features in the same order"
        )


def check_engine(name: str, fits: Iterable[tuple[Parameters, bool]], task_cpus: int) -> None:
    """Checks a config's fits, each given with whether it is warm."""
    for parameters, is_warm in fits:
        check_fit(name, parameters, is_warm, "training.engine")
        settle_parameters(parameters, is_warm)
        if name == "local" and parameters.get("checkpoint_interval", 0) > 0:
            raise ConfigError(
                "training.engine: local keeps no checkpoints; remove checkpoint_interval"
            )
        if name != "local" and parameters.get("nthread", 1) > task_cpus:
            raise ConfigError(
                "training.params.nthread: raise spark.task.cpus, or num_workers instead"
            )


def workers_for(*fits: Parameters) -> int:
    return max(int(parameters.get("num_workers", DEFAULT_WORKERS)) for parameters in fits)
