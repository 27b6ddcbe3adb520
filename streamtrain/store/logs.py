"""A store's two logs, read together: all that a trainer knows."""

import threading

from connectors.storage import Store
from streamtrain.errors import ConfigError, Fenced
from streamtrain.store.commits.entries import TrainerStarted
from streamtrain.store.commits.log import CommitLog
from streamtrain.store.ingest_log import Ingested, IngestStarted, IngestState, ingest_log
from streamtrain.store.snapshots import Snapshots


class StoreLogs:
    """Any thread may use the ingest log's side of it. Its states are never changed in place."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.commits = CommitLog(store)
        self.ingest_snapshots = Snapshots(store, "snapshots/ingest", IngestState)
        self.ingest = self.ingest_snapshots.latest()
        self._lock = threading.RLock()
        self.refresh()

    def refresh(self) -> None:
        # In this order, every ingest entry that a plan names has been read.
        self.commits.refresh()
        self._refresh_ingest()

    def announce(self, started: TrainerStarted, topic: str) -> int:
        """Takes the store over in both logs, and gives the new trainer's number."""
        while True:
            self.refresh()
            self.check_settings(started, topic)
            if self.commits.try_append(started):
                break
        trainer = self.commits.state.trainer
        while self.ingest.trainer < trainer:
            ingest_log(self.store, self.ingest.entries).append(IngestStarted(trainer))
            self.refresh()
        self.check_owner(trainer)
        return trainer

    def check_owner(self, trainer: int) -> None:
        if max(self.commits.state.trainer, self.ingest.trainer) > trainer:
            raise Fenced

    def append(self, entry: Ingested, trainer: int | None = None) -> bool:
        """False if it no longer follows on from the log. Operators pass no `trainer`."""
        with self._lock:
            while True:
                if trainer is not None:
                    self.check_owner(trainer)
                if not self.ingest.follows_on(entry):
                    return False
                if logged := ingest_log(self.store, self.ingest.entries).append(entry):
                    self.ingest = self.ingest.after(logged)
                    return True
                self._refresh_ingest()

    def check_settings(self, wanted: TrainerStarted, topic: str | None) -> None:
        """Refuses a change that the stored rows cannot follow."""
        state = self.commits.state
        if state.started is None or not (self.ingest.counts["landed"] or state.versions.count):
            return
        stored = state.started
        fixed = {
            "kafka.topic": (self.ingest.topic or topic, topic or self.ingest.topic),
            "task": (stored.schema.task, wanted.schema.task),
            "schema.classes": (stored.schema.classes, wanted.schema.classes),
            "window.size": (stored.window_size, wanted.window_size),
        }
        for key, (before, now) in fixed.items():
            if before != now:
                raise ConfigError(
                    f"{key}: differs from what {self.store.root} was built with; change it back, "
                    "or point `store` at a new folder, which retrains from what Kafka still holds "
                    "or starts from `streamtrain fit --register`"
                )

    def _refresh_ingest(self) -> None:
        with self._lock:
            for logged in ingest_log(self.store, self.ingest.entries).unread():
                self.ingest = self.ingest.after(logged)
