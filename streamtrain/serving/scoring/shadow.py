"""Scores requests again with the shadow version, once they are answered and if there is time."""

import queue
import threading
from collections.abc import Callable
from contextlib import suppress

from streamtrain.serving.scoring.pacing import release_gil, run_in_the_background
from streamtrain.serving.scoring.scorer import Query, Result, Scorer

_WAITING_REQUESTS = 64

ReadQuery = Callable[[Scorer], Query]


class ShadowQueue:
    """It rests after each request and drops what does not fit, so under load it gives way first."""

    def __init__(self, on_result: Callable[[Result | None], None], max_bytes: int) -> None:
        """`on_result` gets None for a request that is dropped."""
        self._on_result, self._max_bytes = on_result, max_bytes
        self._waiting = queue.Queue[tuple[Scorer, ReadQuery, int]](_WAITING_REQUESTS)
        self._thread: threading.Thread | None = None
        # Each is written by one thread alone.
        self._bytes_added, self._bytes_taken = 0, 0

    def add(self, scorer: Scorer, read: ReadQuery, size: int) -> None:
        if self._thread is None:
            self._thread = threading.Thread(target=self._run, name="shadow", daemon=True)
            self._thread.start()
        if self._waiting.full() or self._bytes_added - self._bytes_taken + size > self._max_bytes:
            self._on_result(None)
        else:
            self._bytes_added += size
            self._waiting.put_nowait((scorer, read, size))

    def _run(self) -> None:
        run_in_the_background()
        while True:
            scorer, read, size = self._waiting.get()
            self._bytes_taken += size
            result = None
            with suppress(Exception):  # such as a request without the shadow's own features
                query = read(scorer)
                result = scorer.result(query.features, query.payments, explain=False)
            self._on_result(result)
            release_gil()
