"""The `train` process: its metrics port, its Spark session and its trainer."""

import threading
from contextlib import suppress

import structlog

from connectors.errors import BrokerError
from connectors.folders import keep_new_files_private
from connectors.jars import ensure_jars
from connectors.kafka.admin import Cluster, ensure_topics
from connectors.spark.consumer_log import QUIET_EXECUTORS
from connectors.spark.session import end_idle_task_threads, shut_down, spark_session
from streamtrain.config.settings import Config
from streamtrain.ingest.offset_poller import describe_topics
from streamtrain.serving.http.listener import background_server
from streamtrain.serving.http.monitoring import Monitoring
from streamtrain.store.backends import open_store
from streamtrain.store.logs import StoreLogs
from streamtrain.trainer.heartbeat import Heartbeat
from streamtrain.trainer.loop import Trainer

# Left to itself, the JVM shrinks its heap to the least and then grows it by a third at a time.
_STEADY_HEAP = {"spark.driver.defaultJavaOptions": "-Xms512m -XX:+AlwaysPreTouch"}

log = structlog.get_logger()


def run_training_job(config: Config, stop: threading.Event, once: bool) -> None:
    keep_new_files_private()
    trainer = Trainer(config, StoreLogs(open_store(config.store)))
    metrics = trainer.metrics
    app = Monitoring(metrics.registry, lambda: metrics.is_running, trainer.heartbeat.is_live)
    with background_server(app, config.metrics.host, config.metrics.port, "metrics.port") as url:
        log.info("serving metrics", url=f"{url}/metrics")
        _await_topics(config, stop, once, trainer.heartbeat)
        if stop.is_set():
            return
        log_file = config.scratch_dir / "spark.log"
        log.info("starting Spark", log_file=str(log_file))
        settings = _STEADY_HEAP | QUIET_EXECUTORS | spark_settings(config)
        spark = spark_session(trainer.workers, settings, log_file)
        try:
            end_idle_task_threads(spark)
            if not stop.is_set():
                trainer.run(spark, stop, once)
        finally:
            shut_down(spark)


def spark_settings(config: Config) -> dict[str, str]:
    """The user's, with the jar that their Kafka's sign-in needs."""
    settings = config.spark.settings()
    if config.kafka and config.kafka.is_on_msk:
        jars = (settings.get("spark.jars"), *(jar.as_uri() for jar in ensure_jars("msk")))
        settings["spark.jars"] = ",".join(filter(None, jars))
    return settings


def _await_topics(config: Config, stop: threading.Event, once: bool, heartbeat: Heartbeat) -> None:
    access = config.require_kafka().access()
    with Cluster(access) as cluster:
        # This topic is our own. Without the right to create it, it is waited for as any other.
        with suppress(BrokerError):
            if config.decision_topic:
                ensure_topics(access, [config.decision_topic])
        topics = describe_topics(cluster, config)
        if absent := [name for name in config.topics if name not in topics]:
            if once:
                raise BrokerError(
                    f"there is no topic {absent[0]}: check the config, or run `streamtrain produce`"
                )
            log.warning("waiting for the topic to be created", topic=absent[0])
        while len(topics) < len(config.topics) and not stop.wait(0.5):
            heartbeat.beat()
            topics = describe_topics(cluster, config)
