"""Silences a warning that Spark logs for every Kafka record that it hands to Python.

It says that the reading thread can be interrupted, which only Kafka clients before 0.10.2 minded.
Left on, it floods the log and takes most of the time of ingest.
"""

from pathlib import Path

from pyspark.sql import SparkSession

from connectors.spark import internals

_LOGGER = "org.apache.spark.sql.kafka010.consumer.KafkaDataConsumer"
_SETTINGS_FILE = Path(__file__).with_name("executor-logs.properties")

QUIET_EXECUTORS = {"spark.executorEnv.LOG4J_CONFIGURATION_FILE": str(_SETTINGS_FILE)}
"""Session settings. An executor that lacks the file logs as Spark does by default."""


def quiet_driver(spark: SparkSession) -> None:
    """Silences the warning in the driver's JVM, which with a local master is the executor too."""
    internals.jvm(spark).org.apache.logging.log4j.core.config.Configurator.setLevel(
        _LOGGER, "ERROR"
    )
