"""Where requests wait. Slow work has queues of its own, so that it holds up no payment."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import structlog

from streamtrain.errors import RecordRejected
from streamtrain.serving.http.messages import HttpError, Reply, Request, Respond, overloaded
from streamtrain.serving.scoring.scorer import Query, Result, Scorer

T = TypeVar("T")


log = structlog.get_logger()


def reply_for(error: BaseException) -> Reply:
    if isinstance(error, HttpError):
        return error.reply
    if isinstance(error, RecordRejected):
        return Reply.error(400, str(error))
    log.error("a request failed", exc_info=error)
    return Reply.error(500, "the server failed: its log says why")


def check_awaited(request: Request) -> None:
    if not request.is_awaited():
        raise HttpError(408, "the client closed its side: keep it open until the reply has come")


class BatchQueue:
    """Scores together whatever has arrived by the next turn of the event loop, with no timer.

    While requests come one to a turn, the first of each turn does not wait for the next.
    """

    def __init__(self, max_queue: int, on_result: Callable[[Result], None]) -> None:
        self._max_queue, self._on_result = max_queue, on_result
        self._waiting: dict[Scorer, list[tuple[Query, Respond]]] = {}
        self._arrived, self._is_quiet = 0, False

    def add(self, scorer: Scorer, query: Query, respond: Respond) -> None:
        if self._arrived >= self._max_queue:
            raise overloaded()
        self._arrived += 1
        if self._arrived == 1 and self._is_quiet:
            self._answer(scorer, [(query, respond)])
        else:
            self._waiting.setdefault(scorer, []).append((query, respond))
        if self._arrived == 1:
            asyncio.get_running_loop().call_soon(self._flush)

    def _flush(self) -> None:
        batches, self._waiting = self._waiting, {}
        self._arrived, self._is_quiet = 0, self._arrived == 1
        for scorer, waiting in batches.items():
            self._answer(scorer, waiting)

    def _answer(self, scorer: Scorer, waiting: list[tuple[Query, Respond]]) -> None:
        result = None
        try:
            result, replies = _scored_together(scorer, [query for query, _ in waiting])
        except Exception as error:  # noqa: BLE001  (each request must get an answer)
            replies = [reply_for(error)] * len(waiting)
        for (_, respond), reply in zip(waiting, replies, strict=True):
            respond(reply)
        if result:
            self._on_result(result)


def _scored_together(scorer: Scorer, queries: list[Query]) -> tuple[Result, list[Reply]]:
    if len(queries) == 1:
        result = scorer.result(queries[0].features, queries[0].payments, explain=False)
        return result, [queries[0].render(result)]
    payments = [payment for query in queries for payment in query.payments]
    features = np.concatenate([query.features for query in queries])
    result = scorer.result(features, payments, explain=False)
    replies, end = [], 0
    for query in queries:
        start, end = end, end + len(query.features)
        replies.append(query.render(result.part(start, end)))
    return result, replies


class ThreadQueue:
    """Work for other threads, with a bound on the requests and on the bytes that wait."""

    def __init__(self, threads: ThreadPoolExecutor, max_queue: int, max_bytes: int) -> None:
        self._threads = threads
        self._free_places, self._free_bytes = max_queue, max_bytes

    def add(
        self,
        request: Request,
        work: Callable[[], T],
        size: int,
        then: Callable[[T], None],
        respond: Respond,
    ) -> None:
        """Calls `then` on the event loop. If either fails, it responds with the error."""
        if not self._free_places or self._free_bytes <= 0:
            raise overloaded()
        self._free_places -= 1
        self._free_bytes -= size

        def run() -> T:
            check_awaited(request)
            return work()

        def finish(done: "asyncio.Future[T]") -> None:
            self._free_places += 1
            self._free_bytes += size
            try:
                then(done.result())
            except Exception as error:  # noqa: BLE001
                respond(reply_for(error))
                # The traceback and the future refer to each other, and would keep the body alive.
                error.__traceback__ = error.__context__ = None

        asyncio.wrap_future(self._threads.submit(run)).add_done_callback(finish)
