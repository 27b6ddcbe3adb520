"""TCP ports to listen on."""

import random
import socket
from contextlib import suppress

from connectors.errors import StreamtrainError

LOOPBACK = "127.0.0.1"

# Below the ports that Linux and macOS give to outgoing connections and to a bind to port 0.
_UNASSIGNED = range(15_000, 30_000)
_TRIES = 100
_offered: set[int] = set()


def listen(host: str, port: int, setting: str) -> socket.socket:
    """A listening socket. `setting` is what the user changes if the port cannot be had."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        reason = str(error.strerror).partition(" (while")[0]
        raise StreamtrainError(
            f"cannot listen on {host}:{port} ({reason}): change {setting}"
        ) from error
    # Connections inherit this. Without it a reply's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def free_port() -> int:
    """One that the system will give to nobody else before a slow server has started on it."""
    for port in random.SystemRandom().sample(_UNASSIGNED, _TRIES):
        if port in _offered:
            continue
        with suppress(OSError), socket.create_server((LOOPBACK, port)):
            _offered.add(port)
            return port
    raise StreamtrainError(f"no port is free from {_UNASSIGNED[0]} to {_UNASSIGNED[-1]}")
