"""The probes and /metrics, which the server and the trainer share."""

from collections.abc import Callable
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, disable_created_metrics, generate_latest
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from streamtrain.serving.http.messages import Reply, Request, Respond

METRICS, LIVE = "/metrics", "/v2/health/live"
PATHS = (METRICS, LIVE, "/v2/health/ready")

disable_created_metrics()  # type: ignore[no-untyped-call]


@dataclass(frozen=True)
class Monitoring:
    metrics: CollectorRegistry
    is_ready: Callable[[], bool]
    is_live: Callable[[], bool] = lambda: True

    def wants_body(self, request: Request) -> bool:
        return False

    def __call__(self, request: Request, respond: Respond) -> None:
        if request.path not in PATHS:
            respond(Reply.error(404, "no such route"))
        elif request.method not in ("GET", "HEAD"):
            respond(Reply.wrong_method("GET"))
        elif request.path == METRICS:
            respond(Reply(200, generate_latest(self.metrics), CONTENT_TYPE_PLAIN_0_0_4.encode()))
        else:
            name, is_so = (
                ("live", self.is_live()) if request.path == LIVE else ("ready", self.is_ready())
            )
            respond(Reply.json(200 if is_so else 503, {name: is_so}))
