"""Turns a connection's bytes into requests, with llhttp."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

import httptools

from streamtrain.serving.http.messages import CONTINUE, Reply, Request

MAX_HEAD_BYTES = 65_536
_HEADER_OVERHEAD = 100  # what Python keeps for each, beside its text


@dataclass(slots=True)
class Exchange:
    request: Request
    keeps_alive: bool
    reply: Reply | None = None


class RequestParser:
    """Adds each request to `parsed` once it is whole, or once its body has been refused."""

    def __init__(self, wants_body: Callable[[Request], bool], max_body_bytes: int) -> None:
        self.parsed: deque[Exchange] = deque()
        self.began: float | None = None
        """When the unfinished message began, if there is one."""
        self.body_left = 0
        """As far as Content-Length says."""
        self._wants_body, self._max_body_bytes = wants_body, max_body_bytes
        self._parser = httptools.HttpRequestParser(self)
        self._request: Request | None = None
        self._headers: dict[bytes, bytes] = {}
        self._url, self._body, self._head_bytes = b"", bytearray(), 0
        self._in_head, self._is_finished = True, False

    @property
    def is_receiving(self) -> bool:
        return self._request is not None

    @property
    def held_bytes(self) -> int:
        if self._request is None:
            return 0
        return self._head_bytes + _HEADER_OVERHEAD * len(self._headers) + len(self._body)

    def feed(self, data: bytes) -> None:
        self._head_bytes += len(data) * self._in_head
        while data and not self._is_finished:
            try:
                self._parser.feed_data(data)
                break
            except httptools.HttpParserUpgrade as upgrade:
                data = self._without_upgrade(data[upgrade.args[0] :])
            except httptools.HttpParserError:
                self.fail(Reply.error(400, "not an HTTP/1.1 request"))
        if self._in_head and self._head_bytes > MAX_HEAD_BYTES:
            self.fail(
                Reply.error(431, f"the headers are over {MAX_HEAD_BYTES:,} bytes: send fewer")
            )

    def fail(self, reply: Reply) -> None:
        """The reply is the connection's last, and nothing more is read."""
        if not self._is_finished:
            self.parsed.append(Exchange(Request(), False, reply))
            self.finish()

    def finish(self) -> None:
        self._is_finished, self._request, self._headers, self._body = True, None, {}, bytearray()
        self.began = None

    def close(self) -> None:
        self.finish()
        self.parsed.clear()
        del self._parser  # it refers back to this

    def on_message_begin(self) -> None:
        if not self._is_finished:
            self._request, self._url, self.began = Request(), b"", time.monotonic()
            self._headers = self._request.headers

    def on_url(self, part: bytes) -> None:
        self._url += part

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._in_head:
            self._headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        self._in_head, request, parser = False, self._request, self._parser
        if request is None or parser.should_upgrade():
            self._request = None
            return
        path, _, request.query = self._url.partition(b"?")
        target = path.decode("latin-1")
        request.path = unquote(target if target.startswith("/") else urlsplit(target).path)
        request.method = parser.get_method().decode()
        self.body_left = int(self._headers.get(b"content-length", 0))
        is_waiting = b"expect" in self._headers and parser.get_http_version() == "1.1"
        if self.body_left > self._max_body_bytes or not self._wants_body(request):
            # Nobody can tell whether what follows is a body that was held back, or a new request.
            self._hand_over(None, is_last=is_waiting)
        elif is_waiting:
            self.parsed.append(Exchange(Request(), True, CONTINUE))

    def on_body(self, part: bytes) -> None:
        self.body_left -= len(part)
        # The rest of a refused body is read and dropped. Closing would lose the client our reply.
        if self._request is not None:
            self._body += part
            if len(self._body) > self._max_body_bytes:
                self._hand_over(None)

    def on_message_complete(self) -> None:
        self._in_head, self._head_bytes, self.began = True, 0, None
        self._hand_over(bytes(self._body))

    def _hand_over(self, body: bytes | None, is_last: bool = False) -> None:
        request, self._request = self._request, None
        if request is None:
            return
        request.body, self._body = body, bytearray()
        keeps_alive = self._parser.should_keep_alive() and not is_last
        self.parsed.append(Exchange(request, keeps_alive))
        if not keeps_alive:
            self.finish()

    def _without_upgrade(self, rest: bytes) -> bytes:
        """Java's client offers HTTP/2 by default, and llhttp then skips the body.

        So the request is read again without the offer.
        """
        if self._headers.pop(b"upgrade", None) is None:
            self.fail(Reply.error(400, "not an HTTP/1.1 request"))
        lines = [b"%b %b HTTP/1.1" % (self._parser.get_method(), self._url)]
        lines += (b"%b: %b" % pair for pair in self._headers.items())
        self._parser = httptools.HttpRequestParser(self)
        return b"\r\n".join([*lines, b"", rest])
