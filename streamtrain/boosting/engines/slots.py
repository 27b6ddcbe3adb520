"""A distributed fit needs all its task slots at once. Without them it would stall, not fail."""

import time
from collections.abc import Callable, Mapping
from typing import TypeVar

import structlog
from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from connectors.spark import internals
from connectors.spark.session import root_cause, task_slots
from streamtrain.boosting.parameters import Parameters
from streamtrain.errors import ConfigError, FitError

T = TypeVar("T")

TRACKER_TIMEOUT_SECONDS = 300
"""Without one, the tracker waits for ever for a worker that never got a slot."""

_SLOTS_TIMEOUT_MS = 120_000
_CLUSTER_RETRIES = 2

log = structlog.get_logger()


def check_allocation(settings: Mapping[str, str]) -> None:
    if settings.get("spark.dynamicAllocation.enabled", "").lower() == "true":
        raise ConfigError("spark.dynamicAllocation.enabled: no fit can run under it; set it false")


def check_stream_slots(
    spark: SparkSession, workers: int, timeout_ms: int = _SLOTS_TIMEOUT_MS
) -> None:
    """Checks for a slot beside the fit's, since ingest must go on during a fit."""
    if _slots_within(spark, workers + 1, timeout_ms) <= workers:
        raise ConfigError(
            f"spark.master: {spark.sparkContext.master} has under {workers + 1} task slots, for "
            f"{workers} workers and ingest; give it more, or lower training.params.num_workers"
        )


def _slots_within(spark: SparkSession, wanted: int, timeout_ms: int) -> int:
    is_local = str(spark.sparkContext.master).startswith("local")
    deadline = time.monotonic() + (0 if is_local else timeout_ms / 1000)
    while (slots := task_slots(spark)) < wanted and time.monotonic() < deadline:
        time.sleep(0.2)
    return slots


def await_slots(spark: SparkSession, parameters: Parameters) -> None:
    context, workers = spark.sparkContext, parameters["num_workers"]
    setting, is_local = internals.live_conf(spark).get, str(context.master).startswith("local")
    if not is_local:
        check_allocation(dict(internals.live_conf(spark).getAll()))
    if parameters.get("nthread", 1) > int(setting("spark.task.cpus", "1")):
        raise ConfigError("nthread: more than spark.task.cpus; raise that, or num_workers instead")
    timeout_ms = parameters.get("timeout_request_workers", _SLOTS_TIMEOUT_MS)
    if (slots := _slots_within(spark, workers, timeout_ms)) < workers:
        more = f"start Spark with spark_session(workers={workers})" if is_local else "add executors"
        # Executors may come back, so on a cluster this is a failed fit and not a wrong config.
        raise (ConfigError if is_local else FitError)(
            f"num_workers: {workers} is more than {context.master} can run at once ({slots}); "
            f"lower it, or {more}"
        )


def on_slots(spark: SparkSession, parameters: Parameters, fit: Callable[[], T]) -> T:
    """Runs a fit once it has its slots. On a cluster, where executors come and go, retries it."""
    retries = 0 if str(spark.sparkContext.master).startswith("local") else _CLUSTER_RETRIES
    while True:
        await_slots(spark, parameters)
        try:
            return fit()
        except (Py4JError, PySparkException) as error:
            if not retries or "cancelled" in str(error):
                raise FitError(f"the fit failed on Spark: {root_cause(error)}") from error
            retries -= 1
            log.warning("a step of the fit failed, and runs again", reason=root_cause(error))
