"""Serves an app on a thread of its own."""

import asyncio
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import uvloop

from connectors.ports import listen
from streamtrain.serving.http.connection import Connection
from streamtrain.serving.http.messages import App

_DRAIN_SECONDS = 10
# Longer than a load balancer keeps an idle connection, so that it never reuses a closed one.
_IDLE_SECONDS = 75
_TURN_SECONDS = 0.1
_BACKLOG = 2048


@contextmanager
def background_server(
    app: App, host: str, port: int, setting: str, max_body_bytes: int = 0
) -> Iterator[str]:
    """Yields the URL. Leaving waits for the requests in hand."""
    stop = threading.Event()
    with listen(host, port, setting) as listener:
        authority = f"[{host}]" if ":" in host else host
        url = f"http://{authority}:{listener.getsockname()[1]}"
        serving = _serve(app, listener, max_body_bytes, stop)
        thread = threading.Thread(target=uvloop.run, args=(serving,), name="http", daemon=True)
        thread.start()
        try:
            yield url
        finally:
            stop.set()
            thread.join()


async def _serve(
    app: App, listener: socket.socket, max_body_bytes: int, stop: threading.Event
) -> None:
    everyone: set[Connection] = set()
    server = await asyncio.get_running_loop().create_server(
        lambda: Connection(app, max_body_bytes, everyone), sock=listener, backlog=_BACKLOG
    )
    swept_at = time.monotonic()
    while not stop.is_set():
        await asyncio.sleep(_TURN_SECONDS)
        if (now := time.monotonic()) > swept_at + _DRAIN_SECONDS:
            swept_at = now
            for idle in [each for each in everyone if now > each.active_at + _IDLE_SECONDS]:
                idle.abort()
    server.close()
    for connection in list(everyone):
        connection.end()
    deadline = time.monotonic() + _DRAIN_SECONDS
    while everyone and time.monotonic() < deadline:
        await asyncio.sleep(_TURN_SECONDS / 10)
    for connection in list(everyone):
        connection.abort()
    await asyncio.sleep(0)
