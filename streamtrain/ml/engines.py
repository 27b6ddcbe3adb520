"""Checks and opens the engine that a config names. Only one that needs Spark imports it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from streamtrain.boosting.engine import Engine
from streamtrain.boosting.local import LocalEngine
from streamtrain.boosting.parameters import Parameters
from streamtrain.config.settings import EngineName

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

DEFAULT_WORKERS = 2


def check_engine(name: EngineName, fits: Iterable[Parameters]) -> None:
    """Refuses, before anything starts, a fit that the engine cannot do."""
    for parameters in fits:
        if name == "local":
            LocalEngine.check(parameters)
        else:
            from streamtrain.ml.engine import XGBoost4JEngine

            XGBoost4JEngine.check(parameters)


def workers_for(fits: Iterable[Parameters]) -> int:
    return max(int(parameters.get("num_workers", DEFAULT_WORKERS)) for parameters in fits)


def engine_on(spark: "SparkSession", name: EngineName, scratch: Path) -> Engine:
    from streamtrain.ml.engine import XGBoost4JEngine

    return LocalEngine() if name == "local" else XGBoost4JEngine(spark, scratch)


@contextmanager
def open_engine(name: EngineName, workers: int, scratch: Path) -> Iterator[Engine]:
    """Starts Spark if the engine needs it and none is running, and then also stops it."""
    if name == "local":
        yield LocalEngine()
        return
    from connectors.spark import borrowed_session

    with borrowed_session(workers, log_file=scratch / "spark.log") as spark:
        yield engine_on(spark, name, scratch / "fits")
