"""A store's two logs, read together: all that a trainer knows."""

from connectors.errors import BrokerError
from connectors.storage import Store
from connectors.topics import Offsets, Topic
from streamtrain.errors import ConfigError, Fenced
from streamtrain.registry.commits import Registry
from streamtrain.registry.entries import TrainerStarted
from streamtrain.stream.backlog import Backlog
from streamtrain.stream.ingest_log import BatchLanded, IngestStarted, IngestState, ingest_log

_NEW_STORE = "or point `store` at a new folder, which retrains from what Kafka still holds"


class Ledger:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.registry = Registry(store)
        self.ingest = IngestState()
        self.backlog = Backlog()
        self._ingest_log = ingest_log(store)
        self.refresh()

    def refresh(self) -> None:
        # In this order, every ingest entry that a plan names has been read.
        if commit := self.registry.refresh().last_commit:
            self.backlog.mark_done(commit.plan)
        for logged in self._ingest_log.unread():
            self.ingest = self.ingest.after(logged)
            if isinstance(logged.entry, BatchLanded):
                self.backlog.add(logged.number, logged.entry.files)

    def announce(self, started: TrainerStarted) -> int:
        """Takes the store over in both logs, and gives the new trainer's number."""
        while True:
            self.refresh()
            self.check_settings(started)
            if self.registry.try_append(started):
                break
        trainer = self.registry.state.trainer
        while self.ingest.trainer < trainer:
            ingest_log(self.store, self.ingest.entries).append(IngestStarted(trainer))
            self.refresh()
        if self.ingest.trainer > trainer:
            raise Fenced
        return trainer

    def check_settings(self, wanted: TrainerStarted) -> None:
        """Refuses a change that the stored rows cannot follow."""
        stored = self.registry.state.started
        if stored is None or not self.ingest.counts["landed"]:
            return
        fixed = {
            "task": (stored.schema.task, wanted.schema.task),
            "schema.features": (stored.schema.features, wanted.schema.features),
            "schema.categorical": (set(stored.schema.categorical), set(wanted.schema.categorical)),
            "schema.classes": (stored.schema.classes, wanted.schema.classes),
            "window.size": (stored.window_size, wanted.window_size),
        }
        for key, (before, now) in fixed.items():
            if before != now:
                raise ConfigError(
                    f"{key}: differs from what {self.store.root} was built with; "
                    f"change it back, {_NEW_STORE}"
                )

    def check_topic(self, name: str, topic: Topic) -> None:
        """Refuses a topic in which our offsets mean something else."""
        if self.ingest.topic not in (None, name):
            raise ConfigError(
                f"kafka.topic: {self.store.root} was built from {self.ingest.topic}; "
                f"change it back, {_NEW_STORE}"
            )
        if self.ingest.topic_id not in (None, topic.id):
            raise BrokerError(
                f"the topic {name} was created again, or this is another cluster: "
                f"check kafka.bootstrap_servers, {_NEW_STORE}"
            )

    def resume_offsets(self, name: str, topic: Topic) -> Offsets:
        self.check_topic(name, topic)
        offsets = {p: self.ingest.offsets.get(p, first) for p, first in topic.first_offsets.items()}
        if lost := sum(max(0, topic.first_offsets[p] - offset) for p, offset in offsets.items()):
            raise BrokerError(
                f"Kafka deleted {lost:,} unread offsets of {name}: restore them, {_NEW_STORE}"
            )
        return offsets

    def lags(self, topic: Topic) -> Offsets:
        return {
            partition: max(
                0, end - self.ingest.offsets.get(partition, topic.first_offsets[partition])
            )
            for partition, end in topic.end_offsets.items()
        }
