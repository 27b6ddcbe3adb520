"""Silences a warning that Spark logs for every Kafka record that it hands to Python.

It says that the reading thread can be interrupted, which only Kafka clients before 0.10.2 minded.
Left on, it floods the log and takes most of the time of ingest.
"""

from pathlib import Path
from typing import Any

from pyspark.sql import SparkSession

_LOGGER = "org.apache.spark.sql.kafka010.consumer.KafkaDataConsumer"

QUIET_EXECUTORS = {
    "spark.executorEnv.LOG4J_CONFIGURATION_FILE": str(
        Path(__file__).with_name("executor-logs.properties")
    )
}
"""Session settings. An executor that lacks the file logs as Spark does by default."""


def quiet_driver(spark: SparkSession) -> None:
    """With a local master, the driver's JVM is the executor too."""
    jvm: Any = spark.sparkContext._jvm
    jvm.org.apache.logging.log4j.core.config.Configurator.setLevel(_LOGGER, "ERROR")
