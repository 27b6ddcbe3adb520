"""One HTTP/1.1 connection: its replies leave in order, and it is read no faster than they do.

There is no ASGI server here, because its task for each request costs more than the score does.
"""

import asyncio
import time
from collections import deque
from functools import partial
from typing import cast

from streamtrain.serving.http.limits import Clients
from streamtrain.serving.http.messages import App, Reply, overloaded
from streamtrain.serving.http.parser import Exchange, RequestParser

_MAX_PIPELINED = 32
# A connection is parsed so much at a time, and gives the others a turn after so long.
_SLICE_BYTES, _TURN_SECONDS = 4096, 0.001
# A client that has stopped sending has either gone or only shut its half. Nothing tells which.
_HALF_CLOSED_SECONDS = 1
# Closing on unread bytes resets the connection, and the client may lose the last reply.
_LINGER_SECONDS = 5


class Connection(asyncio.Protocol):
    def __init__(self, app: App, clients: "Clients[Connection]") -> None:
        self._app, self._clients = app, clients
        self._parser = RequestParser(app.wants_body, clients.limits.max_body_bytes)
        self._unread = memoryview(b"")
        self._in_hand: deque[Exchange] = deque()
        self._active_at = time.monotonic()
        self._silent_from = self._closing_from = float("inf")
        self._is_paused = self._is_clogged = self._is_holding = False
        self._is_ending = self._is_lost = self._will_advance = False

    @property
    def is_being_served(self) -> bool:
        return bool(self._in_hand)

    def end_with_a_reply(self) -> None:
        """The next reply says that it is the last, so that no request meets a closed connection."""
        self._is_ending = True

    def end(self) -> None:
        """Closes once the requests in hand have been answered."""
        self._is_ending = True
        if self._is_idle:
            self._transport.close()

    def abort(self) -> None:
        self._transport.abort()

    def shed(self) -> None:
        """Gives up the bytes that it holds."""
        if self._is_clogged or self._parser.parsed:
            self.abort()
        else:
            self._fail(overloaded().reply)

    def expire(self, now: float) -> None:
        limits, began = self._clients.limits, self._parser.began
        if self._in_hand:  # the wait is ours
            self._parser.began = began and now
        elif began and self._parser.is_receiving and not self._is_clogged:
            if now > began + limits.request_seconds:
                self._fail(
                    Reply.error(408, "the request took over serving.request_timeout to come")
                )
        elif now > min(self._active_at + limits.idle_seconds, self._closing_from + _LINGER_SECONDS):
            self.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._clients.add(self)

    def connection_lost(self, _: Exception | None) -> None:
        self._is_lost, self._unread = True, memoryview(b"")
        self._clients.remove(self)
        self._parser.close()

    def eof_received(self) -> bool:
        self._silent_from = time.monotonic()
        self._parser.finish()
        self.end()
        return True

    def pause_writing(self) -> None:
        self._is_clogged = True

    def resume_writing(self) -> None:
        self._is_clogged, self._active_at = False, time.monotonic()
        self._advance_soon()

    def data_received(self, data: bytes) -> None:
        self._active_at = time.monotonic()
        if self in self._clients.connected:
            self._clients.connected.move_to_end(self)
        if len(data) <= _SLICE_BYTES and not self._unread:
            self._parser.feed(data)
        else:
            self._unread = memoryview(bytes(self._unread) + data)
        self._advance()

    @property
    def _is_idle(self) -> bool:
        return not (
            self._in_hand or self._unread or self._parser.parsed or self._parser.is_receiving
        )

    def _is_awaited(self) -> bool:
        return not self._is_lost and time.monotonic() < self._silent_from + _HALF_CLOSED_SECONDS

    def _advance(self) -> None:
        """Parses and hands on what it may, for one turn."""
        parser, until = self._parser, time.perf_counter() + _TURN_SECONDS
        while (parser.parsed or self._unread) and self._may_go_on():
            if parser.parsed:
                self._start(parser.parsed.popleft())
            else:
                size = max(parser.body_left, _SLICE_BYTES)
                piece, self._unread = self._unread[:size], self._unread[size:] or memoryview(b"")
                parser.feed(bytes(piece))
            if (parser.parsed or self._unread) and time.perf_counter() > until:
                self._advance_soon()
                break
        if self._transport.is_closing():
            return
        is_behind = bool(parser.parsed or self._unread or self._is_clogged)
        if is_behind != self._is_paused:
            self._is_paused = is_behind
            (self._transport.pause_reading if is_behind else self._transport.resume_reading)()
        if is_behind or parser.is_receiving or self._is_holding:
            self._count_held_bytes()

    def _advance_soon(self) -> None:
        def advance() -> None:
            self._will_advance = False
            self._advance()

        if not self._will_advance:
            self._will_advance = True
            asyncio.get_running_loop().call_soon(advance)

    def _may_go_on(self) -> bool:
        if self._is_clogged or self._transport.is_closing():
            return False
        if not (self._in_hand and self._parser.parsed):
            return True
        # A small GET can have a large reply, so none is made before it can be sent.
        is_post = self._parser.parsed[0].request.method == "POST"
        return is_post and len(self._in_hand) < _MAX_PIPELINED

    def _count_held_bytes(self) -> None:
        size = self._parser.held_bytes + len(self._unread) + self._transport.get_write_buffer_size()
        size += sum(len(each.request.body or b"") + 500 for each in self._parser.parsed)
        self._is_holding = size > 0
        self._clients.hold(self, size)

    def _start(self, exchange: Exchange) -> None:
        self._in_hand.append(exchange)
        if exchange.reply:
            self._respond(exchange, exchange.reply)
        else:
            exchange.request.is_awaited = self._is_awaited
            self._app(exchange.request, partial(self._respond, exchange))

    def _fail(self, reply: Reply) -> None:
        self._unread = memoryview(b"")
        self._parser.fail(reply)
        self._advance_soon()

    def _respond(self, exchange: Exchange, ready: Reply) -> None:
        exchange.reply, exchange.request.body, transport = ready, None, self._transport
        while self._in_hand and (reply := self._in_hand[0].reply):
            exchange = self._in_hand.popleft()
            if transport.is_closing():
                continue
            is_last = not exchange.keeps_alive or (self._is_ending and self._is_idle)
            transport.write(reply.on_the_wire(exchange.request.method != "HEAD", is_last))
            if is_last and self._is_ending:
                transport.close()
            elif is_last:
                self._closing_from = time.monotonic()
                transport.write_eof()
        if self._is_paused or self._is_clogged:
            self._advance_soon()
