"""Where requests wait. Slow work has lanes of its own, so that it holds up no payment."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from streamtrain.boosting.model import Scores
from streamtrain.records.encoding import Matrix
from streamtrain.serving.http import Refused
from streamtrain.serving.scorer import Scorer

T = TypeVar("T")

_Waiting = list[tuple[Matrix, asyncio.Future[Scores]]]


def _overloaded() -> Refused:
    return Refused(503, "too many requests are waiting: retry", (b"retry-after", b"1"))


class QuickLane:
    """Scores together whatever has arrived by the next turn of the event loop, with no timer."""

    def __init__(self, max_queue: int) -> None:
        self._max_queue, self._length = max_queue, 0
        self._waiting: dict[Scorer, _Waiting] = {}

    def score(self, scorer: Scorer, features: Matrix) -> asyncio.Future[Scores]:
        if self._length >= self._max_queue:
            raise _overloaded()
        loop = asyncio.get_running_loop()
        if not self._length:
            loop.call_soon(self._flush)
        scores: asyncio.Future[Scores] = loop.create_future()
        self._waiting.setdefault(scorer, []).append((features, scores))
        self._length += 1
        return scores

    def _flush(self) -> None:
        batches, self._waiting, self._length = self._waiting, {}, 0
        for scorer, waiting in batches.items():
            try:
                scores = scorer.score(np.concatenate([features for features, _ in waiting]))
            except Exception as error:  # noqa: BLE001  (raised again in each request)
                for _, future in waiting:
                    future.set_exception(error)
                continue
            end = 0
            for features, future in waiting:
                start, end = end, end + len(features)
                if not future.cancelled():
                    future.set_result(scores[start:end])


class SlowLane:
    """One thread, with a bound on the requests and on the bytes that wait for it."""

    def __init__(self, name: str, max_queue: int, max_bytes: int) -> None:
        self._thread = ThreadPoolExecutor(1, name)
        self._free_places, self._free_bytes = max_queue, max_bytes

    async def run(self, work: Callable[[], T], size: int) -> T:
        if not self._free_places or self._free_bytes <= 0:
            raise _overloaded()
        self._free_places -= 1
        self._free_bytes -= size
        try:
            return await asyncio.wrap_future(self._thread.submit(work))
        finally:
            self._free_places += 1
            self._free_bytes += size
