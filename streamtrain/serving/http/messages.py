"""Requests and replies, as the server and the trainer's probes see them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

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
    """None if the body is over the limit."""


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
        return cls.error(405, f"use {allowed}", (b"allow", allowed.encode()))


Respond = Callable[[Reply], None]
App = Callable[[Request, Respond], None]
"""Runs on the event loop, and responds once: now or later."""


class HttpError(StreamtrainError):
    def __init__(self, status: int, reason: str, *headers: Header) -> None:
        super().__init__(reason)
        self.reply = Reply.error(status, reason, *headers)
