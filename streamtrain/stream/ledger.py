"""A store's two logs, read together: all that a trainer knows."""

from collections.abc import Mapping

from msgspec.structs import replace

from connectors.errors import BrokerError
from connectors.storage import Store
from connectors.topics import Offsets, Topic
from streamtrain.errors import ConfigError, Fenced
from streamtrain.learning.inventory import Inventory
from streamtrain.registry.commits import Registry
from streamtrain.registry.entries import TrainerStarted
from streamtrain.stream.ingest_log import BatchLanded, IngestStarted, IngestState, ingest_log

_NEW_STORE = "or point `store` at a new folder, which retrains from what Kafka still holds"


class Ledger:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.registry = Registry(store)
        self.ingest = IngestState()
        self.inventory = Inventory()
        self._ingest_log = ingest_log(store)
        self.refresh()

    def refresh(self) -> None:
        # In this order, every ingest entry that a plan names has been read.
        self.registry.refresh()
        for logged in self._ingest_log.unread():
            self.ingest = self.ingest.after(logged)
            if isinstance(batch := logged.entry, BatchLanded):
                self.inventory.rows += [replace(f, entry=logged.number) for f in batch.row_files]
                self.inventory.labels += [
                    replace(f, entry=logged.number) for f in batch.label_files
                ]

    def announce(self, started: TrainerStarted, topic: str) -> int:
        """Takes the store over in both logs, and gives the new trainer's number."""
        while True:
            self.refresh()
            self.check_settings(started, topic)
            if self.registry.try_append(started):
                break
        trainer = self.registry.state.trainer
        while self.ingest.trainer < trainer:
            ingest_log(self.store, self.ingest.entries).append(IngestStarted(trainer))
            self.refresh()
        if self.ingest.trainer > trainer:
            raise Fenced
        return trainer

    def check_settings(self, wanted: TrainerStarted, topic: str) -> None:
        """Refuses a change that the stored rows cannot follow."""
        stored = self.registry.state.started
        if stored is None or not self.ingest.counts["landed"]:
            return
        fixed = {
            "kafka.topic": (self.ingest.topic, topic),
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

    def check_topics(self, topics: Mapping[str, Topic]) -> None:
        """Refuses a topic in which our offsets mean something else."""
        for name, topic in topics.items():
            if self.ingest.progress(name).id not in (None, topic.id):
                raise BrokerError(
                    f"the topic {name} was created again, or this is another cluster: "
                    f"check kafka.bootstrap_servers, {_NEW_STORE}"
                )

    def resume_offsets(self, topics: Mapping[str, Topic]) -> dict[str, Offsets]:
        self.check_topics(topics)
        resumed = {name: self._next_offsets(name, topic) for name, topic in topics.items()}
        for name, topic in topics.items():
            if lost := sum(max(0, topic.first_offsets[p] - at) for p, at in resumed[name].items()):
                raise BrokerError(
                    f"Kafka deleted {lost:,} unread offsets of {name}: restore them, {_NEW_STORE}"
                )
        return resumed

    def lags(self, name: str, topic: Topic) -> Offsets:
        read = self._next_offsets(name, topic)
        return {
            partition: max(0, end - read[partition]) for partition, end in topic.end_offsets.items()
        }

    def _next_offsets(self, name: str, topic: Topic) -> Offsets:
        read = self.ingest.progress(name).offsets
        return {partition: read.get(partition, at) for partition, at in topic.first_offsets.items()}
