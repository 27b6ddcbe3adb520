"""The `serve` process: one replica."""

import gc
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import structlog

from streamtrain.config.settings import Config
from streamtrain.serving.follower import Follower
from streamtrain.serving.http.limits import HttpLimits
from streamtrain.serving.http.listener import background_server
from streamtrain.serving.kafka.decision_log import DecisionLog
from streamtrain.serving.kafka.newest_events import NewestEvents
from streamtrain.serving.metrics import ServerMetrics
from streamtrain.serving.routes import Routes
from streamtrain.serving.scoring.pacing import run_in_the_background
from streamtrain.serving.scoring.scorer import Result
from streamtrain.store.backends import open_store

# How long a request may wait for the GIL behind a slow queue's thread. Python's default is 5 ms.
_SWITCH_SECONDS = 0.0002
# How long a new server holds its first answer back for the newest events.
_CATCH_UP_SECONDS = 3

log = structlog.get_logger()


class ModelServer:
    def __init__(self, config: Config) -> None:
        self._metrics = metrics = ServerMetrics(config.name)
        self._settings, kafka = config.serving, config.kafka
        self.follower = Follower(open_store(config.store), config, metrics)
        self._newest: NewestEvents | None = None
        self._decisions: DecisionLog | None = None
        if kafka and config.serving.read_kafka:
            self._newest = NewestEvents(kafka, self.follower.served.activity)
        if kafka and kafka.decision_topic:
            self._decisions = DecisionLog(kafka, metrics.observe_written, metrics.observe_dropped)
            metrics.watch_decisions(self._decisions.__len__)
        self.routes = Routes(config, self.follower, metrics, self._note)

    @contextmanager
    def linked_to_kafka(self) -> Iterator[None]:
        """Leaving it gives the last decisions a moment to be written."""
        stop = threading.Event()
        links = (link for link in (self._newest, self._decisions) if link is not None)
        threads = [threading.Thread(target=link.run, args=(stop,), daemon=True) for link in links]
        for thread in threads:
            thread.start()
        try:
            if self._newest:
                self._metrics.watch_kafka(self._newest.seconds_behind)
                self._newest.has_tried.wait(_CATCH_UP_SECONDS)
            yield
        finally:
            stop.set()
            for thread in threads:
                thread.join()

    def _note(self, result: Result) -> None:
        self._metrics.observe_result(result)
        if self._decisions is not None:
            self._decisions.add(result)

    def listening(self) -> AbstractContextManager[str]:
        given = self._settings
        limits = HttpLimits(
            given.max_body_bytes,
            given.buffered_bytes,
            given.max_connections,
            given.idle_timeout.total_seconds(),
            given.request_timeout.total_seconds(),
        )
        return background_server(self.routes, given.host, given.port, "serving.port", limits)


def run_server(config: Config, stop: threading.Event) -> None:
    server = ModelServer(config)
    server.follower.poll()
    sys.setswitchinterval(_SWITCH_SECONDS)
    # Otherwise a full collection walks every imported module, and requests stand still meanwhile.
    gc.freeze()
    with server.linked_to_kafka(), server.listening() as url:
        log.info("listening", url=f"{url}/predict", store=str(config.store))
        run_in_the_background()
        server.follower.follow(stop)
