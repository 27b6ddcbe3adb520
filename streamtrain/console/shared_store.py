"""The store as all of a console's requests share it. It holds only caches."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar, cast

import numpy as np
import structlog
from flask import current_app

from connectors.errors import StoreError, StreamtrainError
from streamtrain.config.settings import Config
from streamtrain.investigation.keys import sources_of
from streamtrain.investigation.review_queue import ReviewQueue
from streamtrain.investigation.view import StoreView
from streamtrain.store.backends import open_store
from streamtrain.store.logs import StoreLogs
from streamtrain.store.verdicts import VerdictLog

_WARMED_EVERY_SECONDS = 60

T = TypeVar("T")

log = structlog.get_logger()


class SharedStore:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.queue = ReviewQueue()
        self._store = open_store(config.store)
        self._lock = threading.Lock()
        self._logs: StoreLogs | None = None
        self.verdicts = VerdictLog(self._store)

    def read(self, work: Callable[[StoreView], T]) -> T:
        """`work` runs again if the trainer has merged one of its files away meanwhile."""
        try:
            with self._lock:
                logs = self._logs = self._logs or StoreLogs(self._store)
            return logs.reading(lambda logs: work(StoreView(self.config, logs)))
        except StoreError:
            # The remedy may be a backup, whose logs are shorter than these.
            self._logs = None
            self.verdicts = VerdictLog(self._store)
            raise

    def keep_warm(self, stop: threading.Event) -> None:
        """Reads ahead what is slow to read the first time, so that no page has to."""
        is_first = True
        while not stop.is_set():
            # A page will name the fault.
            with suppress(StreamtrainError):
                self.read(self._warm)
                if is_first:
                    log.info("the console has read ahead")
                is_first = False
            stop.wait(_WARMED_EVERY_SECONDS)

    def _warm(self, view: StoreView) -> None:
        self.queue.waiting(view, self.verdicts.refresh())
        view.event_log.keep_cached()
        # Each lookup also extends this machine's guides to the index by id.
        any_id = np.ones(1, np.uint64)
        for look_up in (view.index.copies_of, view.index.labels_of, view.index.decisions_of):
            look_up(any_id)
        for source in sources_of(view):
            view.event_log.find(source.name, view.event_log.files(source.name), any_id)


def shared_store() -> SharedStore:
    return cast(SharedStore, current_app.extensions["store"])
