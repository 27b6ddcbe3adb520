"""Polls a topic's offsets on a thread of its own, since Spark's figures freeze with a batch."""

import threading
import time
from dataclasses import dataclass
from typing import Self

import structlog

from connectors.errors import BrokerError
from connectors.topics import Cluster, Topic
from streamtrain.config.settings import KafkaSettings

_POLL_SECONDS = 1.0
_TIMEOUT_SECONDS = 5.0

log = structlog.get_logger()


@dataclass(frozen=True)
class Sighting:
    topic: Topic
    at: float
    """On the monotonic clock."""


class TopicWatch:
    def __init__(self, kafka: KafkaSettings, topic: Topic) -> None:
        self.latest = Sighting(topic, time.monotonic())
        self.reachable = True
        self._kafka = kafka
        self._stop = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._run, name="topic-watch", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()

    def _run(self) -> None:
        while not self._stop.wait(_POLL_SECONDS):
            try:
                with Cluster(self._kafka.bootstrap_servers, _TIMEOUT_SECONDS) as cluster:
                    self._poll(cluster)
            except BrokerError as error:
                if self.reachable:
                    log.warning("cannot read the topic's offsets", reason=str(error))
                self.reachable = False

    def _poll(self, cluster: Cluster) -> None:
        while not self._stop.is_set():
            asked_at = time.monotonic()
            topic = cluster.describe(self._kafka.topic)
            if topic is None:
                raise BrokerError(f"the topic {self._kafka.topic} has been deleted")
            self.latest, self.reachable = Sighting(topic, asked_at), True
            self._stop.wait(_POLL_SECONDS)
