"""The `serve` process: one replica."""

import gc
import sys
import threading

import structlog

from connectors.storage import Store
from streamtrain.config.settings import Config
from streamtrain.serving.follower import Follower
from streamtrain.serving.http import background_server
from streamtrain.serving.metrics import ServerMetrics
from streamtrain.serving.routes import Routes

# How long a request may wait for the GIL behind a slow lane. Python's default is 5 ms.
_SWITCH_SECONDS = 0.0002

log = structlog.get_logger()


class ModelServer:
    def __init__(self, config: Config) -> None:
        metrics = ServerMetrics(config.name)
        self.follower = Follower(Store(config.store), config.decision, metrics)
        self.app = Routes(config, self.follower, metrics)


def run_server(config: Config, stop: threading.Event) -> None:
    server, address = ModelServer(config), config.serving
    server.follower.poll()
    sys.setswitchinterval(_SWITCH_SECONDS)
    # Otherwise a full collection walks every imported module, and requests stand still meanwhile.
    gc.freeze()
    with background_server(server.app, address.host, address.port, "serving.port") as url:
        log.info("listening", url=f"{url}/predict", store=str(config.store))
        server.follower.follow(stop)
