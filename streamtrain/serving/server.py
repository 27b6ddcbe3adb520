"""The `serve` process: one replica."""

import gc
import sys
import threading
from contextlib import AbstractContextManager

import structlog

from streamtrain.config.settings import Config
from streamtrain.serving.follower import Follower
from streamtrain.serving.http.limits import HttpLimits
from streamtrain.serving.http.listener import background_server
from streamtrain.serving.metrics import ServerMetrics
from streamtrain.serving.routes import Routes
from streamtrain.serving.scoring.pacing import run_in_the_background
from streamtrain.store.backends import open_store

# How long a request may wait for the GIL behind a slow queue's thread. Python's default is 5 ms.
_SWITCH_SECONDS = 0.0002

log = structlog.get_logger()


class ModelServer:
    def __init__(self, config: Config) -> None:
        metrics = ServerMetrics(config.name)
        self.follower = Follower(open_store(config.store), config, metrics)
        self.routes, self._settings = Routes(config, self.follower, metrics), config.serving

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
    with server.listening() as url:
        log.info("listening", url=f"{url}/predict", store=str(config.store))
        run_in_the_background()
        server.follower.follow(stop)
