"""The `train` process: its metrics port, its Spark session and its trainer."""

import threading

import structlog

from connectors.errors import BrokerError
from connectors.spark import shut_down, spark_session
from connectors.storage import Store
from connectors.topics import Cluster, Topic
from streamtrain.config.settings import Config, KafkaSettings
from streamtrain.ml.engine import DEFAULT_WORKERS
from streamtrain.serving.http import Monitoring, background_server
from streamtrain.stream.ledger import Ledger
from streamtrain.stream.trainer import Trainer

log = structlog.get_logger()


def run_training_job(config: Config, stop: threading.Event, once: bool) -> None:
    trainer = Trainer(config, Ledger(Store(config.store)))
    metrics, policy = trainer.metrics, trainer.policy
    workers = max(
        r.parameters.get("num_workers", DEFAULT_WORKERS) for r in (policy.cold, policy.warm)
    )
    app = Monitoring(metrics.registry, is_ready=lambda: metrics.is_running)
    with background_server(app, config.metrics.host, config.metrics.port, "metrics.port") as url:
        log.info("serving metrics", url=f"{url}/metrics")
        topic = _await_topic(config.require_kafka(), stop, once)
        if topic is None:
            return
        log_file = config.scratch_dir / "spark.log"
        log.info("starting Spark", log_file=str(log_file))
        spark = spark_session(workers, log_file=log_file)
        try:
            if not stop.is_set():
                trainer.run(spark, topic, stop, once)
        finally:
            shut_down(spark)


def _await_topic(kafka: KafkaSettings, stop: threading.Event, once: bool) -> Topic | None:
    """None if told to stop first."""
    with Cluster(kafka.bootstrap_servers) as cluster:
        topic = cluster.describe(kafka.topic)
        if topic is None and once:
            raise BrokerError(
                f"there is no topic {kafka.topic}: change kafka.topic, or run `streamtrain produce`"
            )
        if topic is None:
            log.warning("waiting for the topic to be created", topic=kafka.topic)
        while topic is None and not stop.wait(0.5):
            topic = cluster.describe(kafka.topic)
    return topic
