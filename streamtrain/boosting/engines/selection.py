"""Opens the engine that is named. Only one that needs Spark imports it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from streamtrain.boosting.engines.contract import Engine
from streamtrain.boosting.engines.local import LocalEngine
from streamtrain.config.settings import Config, EngineName

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


def engine_on(spark: "SparkSession", name: str, scratch: Path | None = None) -> Engine:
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
