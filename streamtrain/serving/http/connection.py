"""One HTTP/1.1 connection, parsed by llhttp.

There is no ASGI server here, because its task for each request costs more than the score does.
"""

import asyncio
import time
from collections import deque
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from typing import cast
from urllib.parse import unquote

import httptools

from streamtrain.serving.http.messages import App, Reply, Request

_MAX_HEAD_BYTES = 65_536
_MAX_PIPELINED = 32
_STATUS_LINES = {s.value: f"HTTP/1.1 {s.value} {s.phrase}\r\n".encode() for s in HTTPStatus}


@dataclass(slots=True)
class _PendingReply:
    """Replies leave in the order of their requests."""

    has_body: bool
    keeps_alive: bool
    reply: Reply | None = None


class Connection(asyncio.Protocol):
    def __init__(self, app: App, max_body_bytes: int, everyone: set["Connection"]) -> None:
        self.active_at = time.monotonic()
        self._app, self._max_body_bytes, self._everyone = app, max_body_bytes, everyone
        self._parser = httptools.HttpRequestParser(self)
        self._turns: deque[_PendingReply] = deque()
        self._request: Request | None = None
        self._url, self._size, self._head_size = b"", 0, 0
        self._parts: list[bytes] = []
        self._in_head = True
        self._is_paused = False
        self._is_clogged = False
        self._is_ending = False

    def end(self) -> None:
        """Closes once the requests in hand have been answered."""
        self._is_ending = True
        if not self._turns and self._request is None:
            self._transport.close()

    def abort(self) -> None:
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._everyone.add(self)

    def connection_lost(self, _: Exception | None) -> None:
        self._everyone.discard(self)
        del self._parser  # it refers back to this connection

    def eof_received(self) -> bool:
        self._request = None
        self.end()
        return True

    def pause_writing(self) -> None:
        self._is_clogged = True

    def resume_writing(self) -> None:
        self._is_clogged = False
        self._pace()

    def data_received(self, data: bytes) -> None:
        self._head_size += len(data)
        try:
            self._parse(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._fail(400, "not an HTTP/1.1 request")
        if not self._in_head:
            self._head_size = 0
        elif self._head_size > _MAX_HEAD_BYTES:
            self._fail(431, f"the headers are over {_MAX_HEAD_BYTES:,} bytes: send fewer")
        if self._is_clogged or len(self._turns) > _MAX_PIPELINED:
            self._pace()

    def on_message_begin(self) -> None:
        self._request, self._url, self._size = Request(), b"", 0
        self._headers = self._request.headers

    def on_url(self, part: bytes) -> None:
        self._url += part

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._in_head:
            self._headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        self._in_head = False
        if self._parser.should_upgrade():
            self._request = None
        elif int(self._headers.get(b"content-length", 0)) > self._max_body_bytes:
            self._dispatch(None)
        elif b"expect" in self._headers and not self._turns:
            self._transport.write(_STATUS_LINES[100] + b"\r\n")

    def on_body(self, part: bytes) -> None:
        # The rest of a refused body is read and dropped. Closing would lose the client our reply.
        if self._request is not None:
            self._parts.append(part)
            self._size += len(part)
            if self._size > self._max_body_bytes:
                self._dispatch(None)

    def on_message_complete(self) -> None:
        self._in_head, self._head_size = True, 0
        self._dispatch(b"".join(self._parts))

    def _parse(self, data: bytes) -> None:
        while data:
            try:
                self._parser.feed_data(data)
                return
            except httptools.HttpParserUpgrade as upgrade:
                if b"upgrade" not in self._headers:
                    raise
                # Java's client offers HTTP/2 by default, and llhttp then skips the body. So the
                # request is read again without the offer.
                del self._headers[b"upgrade"]
                lines = [b"%b %b HTTP/1.1" % (self._parser.get_method(), self._url)]
                lines += (b"%b: %b" % pair for pair in self._headers.items())
                data = b"\r\n".join([*lines, b"", data[upgrade.args[0] :]])
                self._parser = httptools.HttpRequestParser(self)

    def _dispatch(self, body: bytes | None) -> None:
        request, self._request, self._parts = self._request, None, []
        if request is None:
            return
        path, _, request.query = self._url.partition(b"?")
        request.path, request.body = unquote(path.decode("latin-1")), body
        request.method = self._parser.get_method().decode()
        turn = _PendingReply(request.method != "HEAD", self._parser.should_keep_alive())
        self._turns.append(turn)
        self.active_at = time.monotonic()
        self._app(request, partial(self._respond, turn))

    def _fail(self, status: int, reason: str) -> None:
        self._request = None
        self._turns.append(turn := _PendingReply(has_body=True, keeps_alive=False))
        self._respond(turn, Reply.error(status, reason))

    def _respond(self, turn: _PendingReply, ready: Reply) -> None:
        turn.reply, transport = ready, self._transport
        while self._turns and (reply := self._turns[0].reply) and not transport.is_closing():
            turn = self._turns.popleft()
            is_last = not turn.keeps_alive or (self._is_ending and not self._turns)
            more = b"connection: close\r\n" if is_last else b"connection: keep-alive\r\n"
            for name, value in reply.headers:
                more += b"%b: %b\r\n" % (name, value)
            head = (_STATUS_LINES[reply.status], reply.content_type, len(reply.body), more)
            body = reply.body if turn.has_body else b""
            transport.write(b"%bcontent-type: %b\r\ncontent-length: %d\r\n%b\r\n" % head + body)
            if is_last:
                transport.close()
        if self._is_paused:
            self._pace()

    def _pace(self) -> None:
        """Stops reading from a client that sends faster than it reads."""
        is_ahead = self._is_clogged or len(self._turns) > _MAX_PIPELINED
        if is_ahead != self._is_paused and not self._transport.is_closing():
            self._is_paused = is_ahead
            (self._transport.pause_reading if is_ahead else self._transport.resume_reading)()
