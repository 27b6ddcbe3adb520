"""TCP ports to listen on."""

import socket

from connectors.errors import StreamtrainError

LOOPBACK = "127.0.0.1"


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
    with socket.create_server((LOOPBACK, 0)) as probe:
        return int(probe.getsockname()[1])
