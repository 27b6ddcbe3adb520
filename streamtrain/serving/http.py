"""The HTTP side that the server and the trainer share: replies, probes and /metrics.

This is bare ASGI, since a framework would cost more on each request than the model does.
"""

import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import msgspec
import uvicorn
from prometheus_client import CollectorRegistry, disable_created_metrics, generate_latest
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from connectors.ports import listen

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Message, Receive, Send], Awaitable[None]]

_DRAIN_SECONDS = 10
# Longer than a load balancer keeps an idle connection, so that it never reuses a closed one.
_KEEP_ALIVE_SECONDS = 75

disable_created_metrics()  # type: ignore[no-untyped-call]


@dataclass(frozen=True)
class Reply:
    status: int
    body: bytes
    content_type: str = "application/json"
    allow: str | None = None

    @classmethod
    def json(cls, status: int, document: object) -> Self:
        return cls(status, msgspec.json.encode(document))

    @classmethod
    def error(cls, status: int, reason: str) -> Self:
        return cls.json(status, {"error": reason})

    @classmethod
    def wrong_method(cls, allowed: str) -> Self:
        return cls(405, msgspec.json.encode({"error": f"use {allowed}"}), allow=allowed)

    async def send(self, send: Send) -> None:
        headers = [
            (b"content-type", self.content_type.encode()),
            (b"content-length", b"%d" % len(self.body)),
            *([(b"allow", self.allow.encode())] if self.allow else []),
        ]
        await send({"type": "http.response.start", "status": self.status, "headers": headers})
        await send({"type": "http.response.body", "body": self.body})


@dataclass(frozen=True)
class Monitoring:
    metrics: CollectorRegistry
    is_ready: Callable[[], bool]

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        await self._reply(scope["method"], scope["path"]).send(send)

    def _reply(self, method: str, path: str) -> Reply:
        match path:
            case "/metrics":
                reply = Reply(200, generate_latest(self.metrics), CONTENT_TYPE_PLAIN_0_0_4)
            case "/v2/health/live":
                reply = Reply.json(200, {"live": True})
            case "/v2/health/ready":
                ready = self.is_ready()
                reply = Reply.json(200 if ready else 503, {"ready": ready})
            case _:
                return Reply.error(404, "no such route")
        return reply if method in ("GET", "HEAD") else Reply.wrong_method("GET")


@contextmanager
def background_server(app: App, host: str, port: int, setting: str) -> Iterator[str]:
    """Serves on a thread and yields the URL. Leaving waits for the requests in hand."""
    config = uvicorn.Config(
        app,
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_DRAIN_SECONDS,
    )
    server = uvicorn.Server(config)
    with listen(host, port, setting) as listener:
        authority = f"[{host}]" if ":" in host else host
        url = f"http://{authority}:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],), name="http", daemon=True)
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()
