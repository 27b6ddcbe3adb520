"""Clients that stall, never read or send the largest bodies, all at once and on loopback."""

import json
import multiprocessing
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from connectors.ports import LOOPBACK

STALLED_UPLOADS, BODY_BYTES = 200, 8_000_000
_MOST_SECONDS = 120


def _head(length: int) -> bytes:
    return b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % length


def _large_bodies(features: list[str]) -> list[bytes]:
    """10,000 rows with long numbers, with many other keys, and as many empty lists as fit."""
    rows = (
        dict.fromkeys(features, 0.123456789012345),
        {features[0]: 1} | {f"k{n}": n for n in range(65)},
    )
    bodies = [json.dumps([row] * 10_000).encode() for row in rows]
    return [body.ljust(BODY_BYTES) for body in (*bodies, b"[" + b"[]," * 2_600_000 + b"[]]")]


def _run(port: int, features: list[str], ready, answered) -> None:
    def never_read() -> None:
        with socket.create_connection((LOOPBACK, port)) as peer, suppress(OSError):
            peer.sendall(b"GET /v2/models/bench HTTP/1.1\r\nHost: localhost\r\n\r\n" * 1_000_000)

    def stall() -> None:
        with suppress(OSError):
            for _ in range(STALLED_UPLOADS):
                peers.append(socket.create_connection((LOOPBACK, port)))
                peers[-1].sendall(_head(BODY_BYTES) + b" " * (BODY_BYTES - 1000))

    peers, bodies, until = [], _large_bodies(features), time.monotonic() + _MOST_SECONDS
    for client in (never_read, stall):
        threading.Thread(target=client, daemon=True).start()
    ready.set()
    while time.monotonic() < until:
        for body in bodies:
            with suppress(OSError), socket.create_connection((LOOPBACK, port)) as peer:
                peer.sendall(_head(len(body)) + body)
                answered.value += b" 200 " in peer.recv(15)


@contextmanager
def rough_clients(port: int, features: list[str]) -> Iterator[object]:
    """Yields the count of large bodies that have been scored."""
    context = multiprocessing.get_context("spawn")
    ready, answered = context.Event(), context.Value("i", 0)
    process = context.Process(target=_run, args=(port, features, ready, answered), daemon=True)
    process.start()
    try:
        assert ready.wait(60)
        yield answered
    finally:
        process.kill()
        process.join()
