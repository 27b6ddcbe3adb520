"""When a server asks the store for news. A bucket charges for each request."""

import time

from streamtrain.store.backends import Store

_IDLE_AFTER_SECONDS = 30
# With no request to answer, it is in no hurry for payments.
_IDLE_POLLS_AN_INGEST_POLL = 10


class Polling:
    """A server is idle while it has had no request, and the logs no entry, for half a minute."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._busy_at = self._polled_at = time.monotonic()
        self._idle_polls = 0

    def note_work(self) -> None:
        self._busy_at = time.monotonic()

    def is_due(self) -> bool:
        waited = time.monotonic() - self._polled_at
        return not self._is_idle() or waited >= self._store.idle_poll_seconds

    def begin(self) -> bool:
        """Whether this poll reads the ingest log too."""
        self._polled_at = time.monotonic()
        self._idle_polls = self._idle_polls + 1 if self._is_idle() else 0
        return self._idle_polls % _IDLE_POLLS_AN_INGEST_POLL == 0

    def _is_idle(self) -> bool:
        has_rested = time.monotonic() - self._busy_at > _IDLE_AFTER_SECONDS
        return has_rested and bool(self._store.idle_poll_seconds)
