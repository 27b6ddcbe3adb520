"""A light HTTP load generator for loopback, which keeps every answer and its latency."""

import gc
import itertools
import re
import select
import socket
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

_LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)
_PATIENCE_SECONDS = 10


@dataclass
class Load:
    seconds: float
    latencies: list[float] = field(default_factory=list)
    answers: list[tuple[float, int, bytes]] = field(default_factory=list)
    """Each with its wall time and the position of its request's body."""
    failed: int = 0


def send_load(
    port: int,
    path: str,
    bodies: Sequence[bytes],
    connections: int,
    seconds: float,
    rate: float | None = None,
) -> Load:
    """As fast as answers come, or at `rate` requests a second whatever comes."""
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n".encode()
    requests = itertools.cycle(
        enumerate(b"%bContent-Length: %d\r\n\r\n%b" % (head, len(body), body) for body in bodies)
    )
    load, waiting, sent = Load(seconds), {}, 0
    with ExitStack() as stack:
        idle = [
            stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            for _ in range(connections)
        ]
        gc.disable()
        stack.callback(gc.enable)
        began = time.perf_counter()
        while (elapsed := time.perf_counter() - began) < seconds or waiting:
            assert elapsed < seconds + _PATIENCE_SECONDS, "the server stopped answering"
            while idle and elapsed < seconds and (rate is None or sent <= elapsed * rate):
                connection, (position, request) = idle.pop(), next(requests)
                # Timed from when it was due, so that a stall cannot hide the requests behind it.
                due = began + sent / rate if rate else time.perf_counter()
                waiting[connection], sent = (due, position, b""), sent + 1
                connection.sendall(request)
            pause = max(sent / rate - elapsed, 0) if rate and idle else 0.1
            for connection in select.select(waiting, (), (), pause)[0]:
                due, position, reply = waiting[connection]
                reply += connection.recv(65536)
                headers, ended, body = reply.partition(b"\r\n\r\n")
                if not ended or len(body) < int(_LENGTH.search(headers)[1]):
                    waiting[connection] = (due, position, reply)
                    continue
                load.latencies.append(time.perf_counter() - due)
                load.answers.append((time.time(), position, body))
                load.failed += not headers.startswith(b"HTTP/1.1 200")
                del waiting[connection]
                idle.append(connection)
    return load
