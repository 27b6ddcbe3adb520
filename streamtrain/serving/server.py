"""The `serve` process and its /predict route."""

import threading
import time

import structlog

from connectors.storage import Store
from streamtrain.config.settings import Config
from streamtrain.errors import RecordRejected
from streamtrain.records.parser import MAX_RECORD_BYTES, decode_json
from streamtrain.serving.follower import Follower
from streamtrain.serving.http import Message, Monitoring, Receive, Reply, Send, background_server
from streamtrain.serving.metrics import ServerMetrics

MAX_BODY_BYTES = 8 * MAX_RECORD_BYTES
MAX_RECORDS = 10_000

log = structlog.get_logger()


class ModelServer:
    def __init__(self, config: Config) -> None:
        self._metrics = ServerMetrics(config.name)
        self.follower = Follower(Store(config.store), self._metrics)
        self._monitoring = Monitoring(self._metrics.registry, lambda: bool(self.follower.scorer))

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["path"] != "/predict":
            await self._monitoring(scope, receive, send)
            return
        began = time.perf_counter()
        reply = self._predict(scope["method"], await _read_body(receive))
        self._metrics.observe_request(reply.status, time.perf_counter() - began)
        await reply.send(send)

    def _predict(self, method: str, body: bytes | None) -> Reply:
        if method != "POST":
            return Reply.wrong_method("POST")
        if body is None:
            return Reply.error(413, f"the body is over {MAX_BODY_BYTES} bytes: send fewer records")
        scorer = self.follower.scorer
        if scorer is None:
            return Reply.error(503, "no version is live yet: wait for the trainer's first fit")
        try:
            request = decode_json(body)
            if isinstance(request, list) and len(request) > MAX_RECORDS:
                return Reply.error(413, f"the list is over {MAX_RECORDS} records: send fewer")
            return Reply.json(200, scorer.answer(request))
        except RecordRejected as rejection:
            return Reply.error(400, str(rejection))


async def _read_body(receive: Receive) -> bytes | None:
    """None as soon as it is over the limit."""
    body = bytearray()
    while len(body) <= MAX_BODY_BYTES:
        message = await receive()
        body += message.get("body", b"")
        if not message.get("more_body") and len(body) <= MAX_BODY_BYTES:
            return bytes(body)
    return None


def run_server(config: Config, stop: threading.Event) -> None:
    server, address = ModelServer(config), config.serving
    server.follower.poll()
    with background_server(server, address.host, address.port, "serving.port") as url:
        log.info("listening", url=f"{url}/predict", store=str(config.store))
        server.follower.follow(stop)
