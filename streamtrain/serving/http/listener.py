"""Serves an app on a thread of its own."""

import asyncio
import itertools
import resource
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import uvloop

from connectors.ports import listen
from streamtrain.serving.http.connection import Connection
from streamtrain.serving.http.limits import Clients, HttpLimits
from streamtrain.serving.http.messages import App

# With the process's own exit, it ends within 10 s.
_DRAIN_SECONDS = 8
# A busy client reuses its connection within this. One that is idle for longer sees it close.
_LAST_REQUEST_SECONDS = 1
_TURN_SECONDS, _TURNS_A_SWEEP = 0.1, 5
_SPARE_FILES = 64
_BACKLOG = 2048


@contextmanager
def background_server(
    app: App, host: str, port: int, setting: str, limits: HttpLimits | None = None
) -> Iterator[str]:
    """Yields the URL. Leaving waits for the requests in hand."""
    stop = threading.Event()
    with listen(host, port, setting) as listener:
        authority = f"[{host}]" if ":" in host else host
        url = f"http://{authority}:{listener.getsockname()[1]}"
        serving = _serve(app, listener, _within_the_file_limit(limits or HttpLimits()), stop)
        thread = threading.Thread(target=uvloop.run, args=(serving,), name="http", daemon=True)
        thread.start()
        try:
            yield url
        finally:
            stop.set()
            thread.join()


def _within_the_file_limit(limits: HttpLimits) -> HttpLimits:
    """With no descriptor left, it could neither take a connection nor read a version."""
    files, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = limits.max_connections + _SPARE_FILES
    if 0 <= files < wanted:
        files = wanted if most == resource.RLIM_INFINITY else min(wanted, most)
        resource.setrlimit(resource.RLIMIT_NOFILE, (files, most))
        return replace(limits, max_connections=max(files - _SPARE_FILES, 1))
    return limits


async def _serve(
    app: App, listener: socket.socket, limits: HttpLimits, stop: threading.Event
) -> None:
    clients = Clients[Connection](limits)
    server = await asyncio.get_running_loop().create_server(
        lambda: Connection(app, clients), sock=listener, backlog=_BACKLOG
    )
    for turn in itertools.count(1):
        await asyncio.sleep(_TURN_SECONDS)
        if stop.is_set():
            break
        now = time.monotonic()
        for connection in () if turn % _TURNS_A_SWEEP else list(clients.connected):
            connection.expire(now)
    server.close()
    for connection in list(clients.connected):
        connection.end_with_a_reply()
    await _until_all_have_left(clients, _LAST_REQUEST_SECONDS)
    for connection in list(clients.connected):
        connection.end()
    await _until_all_have_left(clients, _DRAIN_SECONDS - _LAST_REQUEST_SECONDS)
    for connection in list(clients.connected):
        connection.abort()
    await asyncio.sleep(0)


async def _until_all_have_left(clients: Clients[Connection], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while clients.connected and time.monotonic() < deadline:
        await asyncio.sleep(_TURN_SECONDS / 10)
