"""Bounds what all of a server's connections may hold together."""

from collections import OrderedDict
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar


@dataclass(frozen=True)
class HttpLimits:
    max_body_bytes: int = 0
    max_buffered_bytes: int = 8_000_000
    max_connections: int = 256
    idle_seconds: float = 620
    request_seconds: float = 60


class Client(Protocol):
    @property
    def is_being_served(self) -> bool: ...

    def shed(self) -> None: ...

    def abort(self) -> None: ...


C = TypeVar("C", bound=Client)


class Clients(Generic[C]):
    """Past a limit, whoever has been silent longest gives way. So the stalled lock nobody out."""

    def __init__(self, limits: HttpLimits) -> None:
        self.limits = limits
        self.connected: OrderedDict[C, None] = OrderedDict()
        """In the order in which they were last heard from."""
        self._held: dict[C, int] = {}
        self._total = 0

    def add(self, client: C) -> None:
        self.connected[client] = None
        if len(self.connected) > self.limits.max_connections:
            stalest = next(each for each in self.connected if not each.is_being_served)
            self.remove(stalest)
            stalest.abort()

    def remove(self, client: C) -> None:
        self.connected.pop(client, None)
        self._total -= self._held.pop(client, 0)

    def hold(self, client: C, size: int) -> None:
        """Notes the bytes of its unfinished requests and unread replies."""
        self._total += size - self._held.pop(client, 0)
        if size:
            self._held[client] = size
        while self._total > self.limits.max_buffered_bytes and len(self._held) > 1:
            stalest = next(iter(self._held))
            self._total -= self._held.pop(stalest)
            stalest.shed()
