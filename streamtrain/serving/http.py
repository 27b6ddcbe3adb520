"""The HTTP side that the server and the trainer share: replies, probes and /metrics.

This is bare ASGI, since a framework would cost more on each request than the model does.
"""

import threading
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import msgspec
import uvicorn
from prometheus_client import CollectorRegistry, disable_created_metrics, generate_latest
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from connectors.errors import StreamtrainError
from connectors.ports import listen

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Message, Receive, Send], Awaitable[None]]

_DRAIN_SECONDS = 10
# Longer than a load balancer keeps an idle connection, so that it never reuses a closed one.
_KEEP_ALIVE_SECONDS = 75

disable_created_metrics()  # type: ignore[no-untyped-call]


@dataclass(slots=True)
class Reply:
    status: int
    body: bytes
    content_type: str = "application/json"
    headers: tuple[tuple[bytes, bytes], ...] = ()

    @classmethod
    def json(cls, status: int, document: object) -> Self:
        return cls(status, msgspec.json.encode(document))

    @classmethod
    def error(cls, status: int, reason: str, *headers: tuple[bytes, bytes]) -> Self:
        return cls(status, msgspec.json.encode({"error": reason}), headers=headers)

    @classmethod
    def wrong_method(cls, allowed: str) -> Self:
        return cls.error(405, f"use {allowed}", (b"allow", allowed.encode()))

    async def send(self, send: Send) -> None:
        headers = [
            (b"content-type", self.content_type.encode()),
            (b"content-length", b"%d" % len(self.body)),
            *self.headers,
        ]
        await send({"type": "http.response.start", "status": self.status, "headers": headers})
        await send({"type": "http.response.body", "body": self.body})


class Refused(StreamtrainError):
    """Ends a request with an error reply."""

    def __init__(self, status: int, reason: str, *headers: tuple[bytes, bytes]) -> None:
        super().__init__(reason)
        self.reply = Reply.error(status, reason, *headers)


async def read_body(headers: Mapping[bytes, bytes], receive: Receive, limit: int) -> bytes:
    """Refuses a body as soon as it is known to be over the limit."""
    if headers.get(b"content-encoding", b"identity") != b"identity":
        raise Refused(415, "the body is compressed: send it plain")
    parts, size = [], 0
    while max(size, int(headers.get(b"content-length", 0))) <= limit:
        message = await receive()
        parts.append(message.get("body", b""))
        size += len(parts[-1])
        if size <= limit and not message.get("more_body"):
            return b"".join(parts)
    raise Refused(413, f"the body is over serving.max_body_bytes, {limit:,}: send fewer rows")


@dataclass(frozen=True)
class Monitoring:
    PATHS: ClassVar = ("/metrics", "/v2/health/live", "/v2/health/ready")

    metrics: CollectorRegistry
    is_ready: Callable[[], bool]
    is_live: Callable[[], bool] = lambda: True

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        await self._reply(scope["method"], scope["path"]).send(send)

    def _reply(self, method: str, path: str) -> Reply:
        match path:
            case "/metrics":
                reply = Reply(200, generate_latest(self.metrics), CONTENT_TYPE_PLAIN_0_0_4)
            case "/v2/health/live":
                live = self.is_live()
                reply = Reply.json(200 if live else 503, {"live": live})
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
        proxy_headers=False,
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
