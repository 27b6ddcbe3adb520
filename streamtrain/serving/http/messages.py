"""Requests and replies, as the server and the trainer's probes see them."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from email.utils import formatdate
from functools import lru_cache
from http import HTTPStatus
from typing import Protocol, Self

import msgspec

from connectors.errors import StreamtrainError

Header = tuple[bytes, bytes]


@dataclass(slots=True)
class Request:
    method: str = ""
    path: str = ""
    query: bytes = b""
    headers: dict[bytes, bytes] = field(default_factory=dict)
    """The headers by name, in lower case."""
    body: bytes | None = None
    """None if it is over the limit, or the app has not asked for it."""
    is_awaited: Callable[[], bool] = lambda: True
    """False once the client has gone. Any thread may ask."""


@dataclass(slots=True)
class Reply:
    status: int
    body: bytes
    content_type: bytes = b"application/json"
    headers: tuple[Header, ...] = ()

    @classmethod
    def json(cls, status: int, document: object) -> Self:
        return cls(status, msgspec.json.encode(document))

    @classmethod
    def error(cls, status: int, reason: str, *headers: Header) -> Self:
        return cls(status, msgspec.json.encode({"error": reason}), headers=headers)

    @classmethod
    def wrong_method(cls, allowed: str) -> Self:
        return cls.error(
            405,
            f"use {allowed}",
            (b"allow", b"GET, HEAD" if allowed == "GET" else allowed.encode()),
        )

    def on_the_wire(self, has_body: bool, is_last: bool) -> bytes:
        if self is CONTINUE:
            return b"HTTP/1.1 100 Continue\r\n\r\n"
        more = b"connection: close\r\n" if is_last else b"connection: keep-alive\r\n"
        for name, value in self.headers:
            more += b"%b: %b\r\n" % (name, value)
        start = _first_lines(self.status, int(time.time()))
        head = (start, self.content_type, len(self.body), more, self.body if has_body else b"")
        return b"%bcontent-type: %b\r\ncontent-length: %d\r\n%b\r\n%b" % head


CONTINUE = Reply(100, b"")


@lru_cache(maxsize=8)
def _first_lines(status: int, second: int) -> bytes:
    date = formatdate(second, usegmt=True)
    return f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\ndate: {date}\r\n".encode()


Respond = Callable[[Reply], None]


class App(Protocol):
    def wants_body(self, request: Request) -> bool:
        """From the headers alone. If not, it is called at once, and the body is dropped."""

    def __call__(self, request: Request, respond: Respond) -> None:
        """Runs on the event loop, and responds once: now or later."""


class HttpError(StreamtrainError):
    def __init__(self, status: int, reason: str, *headers: Header) -> None:
        super().__init__(reason)
        self.reply = Reply.error(status, reason, *headers)


def overloaded() -> HttpError:
    return HttpError(503, "too many requests are waiting: retry", (b"retry-after", b"1"))
