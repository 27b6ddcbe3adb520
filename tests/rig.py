"""Landing, steps and housekeeping on a real store, fed Arrow batches as Spark feeds them."""

from dataclasses import replace
from datetime import UTC, datetime

import pyarrow as pa

from benchmarks.stores import window_commits
from streamtrain.boosting.engines.local import LocalEngine
from streamtrain.features.aggregates.publisher import Publisher
from streamtrain.ingest.landing import LandingWriter, ingest_entry, land_through_the_door
from streamtrain.learning.learner import Learner
from streamtrain.learning.policy import Policy
from streamtrain.records.clock import stream_clock
from streamtrain.records.json_text import encode_json
from streamtrain.records.schema import Schema
from streamtrain.records.times import iso, micros
from streamtrain.registry import operations
from streamtrain.registry.models import ArtifactCache
from streamtrain.store.backends import MemoryStore, open_store
from streamtrain.store.commits.entries import TrainerStarted
from streamtrain.store.logs import StoreLogs
from streamtrain.store.workers import Workers
from streamtrain.trainer import housekeeping
from streamtrain.trainer.scheduler import StepScheduler
from tests.payments import FIRST_HOUR, HOUR, LENIENT, make_config

_SETTINGS = {
    "kafka": {"bootstrap_servers": "127.0.0.1:1", "topic": "t"},
    "schema": {"label_time": "reported_at"},
    "window": {"label_delay": "30m", "label_horizon": "2h", "unlabelled": "negative"},
    "training": {"reservoir_rows": 300},
}
_SENT = pa.schema(
    {
        "topic": pa.string(),
        "partition": pa.int32(),
        "offset": pa.int64(),
        "timestamp": pa.timestamp("us", "UTC"),
        "value": pa.binary(),
    }
)


class Rig:
    """A section in `changes` is laid over the rig's own, key by key."""

    trusts_gaps = False

    def __init__(self, folder, partitions=1, store=None, **changes):
        self.folder, self.active, self.settings = folder, set(range(partitions)), dict(_SETTINGS)
        self.store = store or open_store(folder.resolve() / "state")
        self.restart(**changes)

    def restart(self, **changes):
        for section, keys in changes.items():
            is_section = isinstance(keys, dict)
            self.settings[section] = self.settings.get(section, {}) | keys if is_section else keys
        self.config = config = make_config(self.folder, **self.settings)
        self.logs, cache = StoreLogs(self.store), ArtifactCache(self.store)
        schema = cache.row_schema(Schema.of(config), self.state)
        self.writer = replace(LandingWriter.of(config, schema), store=self.store)
        trainer = self.logs.announce(TrainerStarted.of(config), config.kafka.topic)
        workers = Workers(self.store, micros(config.window.size), schema)
        learner = Learner(Policy.of(config), LocalEngine(), workers, cache, schema)
        self.publisher = Publisher(config, self.logs, workers, trainer)
        self.scheduler = StepScheduler(
            learner, self.logs, self, trainer, lambda _: None, self.publisher
        )
        self.keeper = housekeeping.Housekeeper(config, self.logs, workers, trainer)

    @property
    def state(self):
        return self.logs.commits.refresh()

    @property
    def commits(self):
        return [commit for _, commit in window_commits(self.store)]

    def clock(self, _):
        return stream_clock(
            self.logs.ingest.state.progress(self.config.kafka.topic).clocks, self.active
        )

    def labels_read_to(self, clock, _):
        return clock

    def land(self, partition, records, topic="t", meanwhile=lambda: None):
        """Bytes and None go as they are. `meanwhile` runs before the batch's first commit."""
        self.logs.refresh()
        start = self.logs.ingest.state.progress(topic).offsets.get(partition, 0)
        place = {"topic": topic, "partition": partition, "timestamp": datetime.now(UTC)}
        values = (r if r is None or isinstance(r, bytes) else encode_json(r) for r in records)
        sent = [place | {"offset": start + at, "value": value} for at, value in enumerate(values)]
        self.land_sent(sent, meanwhile)

    def land_sent(self, sent, meanwhile=lambda: None):
        if not sent:
            return
        topic, waiting = sent[0]["topic"], [meanwhile]
        ranges = {topic: {sent[0]["partition"]: (sent[0]["offset"], sent[-1]["offset"] + 1)}}

        def write(door):
            writer = self.writer.through(door)
            landed = writer.write(writer.parse(pa.RecordBatch.from_pylist(sent, _SENT)))
            while waiting:
                waiting.pop()()
            return ingest_entry(self.config.kafka.topic, {topic: None}, ranges, [landed])

        assert land_through_the_door(self.logs, write)

    def report(self, records, label, hour=None):
        """Sends labels to the label topic, timed at that hour or else at their records' times."""
        times = [
            r["time"] if hour is None else iso(FIRST_HOUR + round(hour * HOUR)) for r in records
        ]
        pairs = zip(records, times, strict=True)
        labels = [
            {"payment_id": r["payment_id"], "fraud": label, "reported_at": at} for r, at in pairs
        ]
        self.land(0, labels, self.config.kafka.label_topic)

    def feed(self, records):
        """With a label topic, frauds are reported there at once, and records carry no label."""
        if self.config.kafka.label_topic:
            self.report(frauds(records), 1)
            records = [record | {"fraud": None} for record in records]
        self.land(0, records)
        self.work()

    def work(self, maintain=True):
        self.logs.refresh()
        self.keeper.erase()
        self.publisher.publish()
        while self.scheduler.run_next(read_everything=True):
            self.keeper.erase()
            if maintain:
                self.keeper.maintain()

    def act(self, choose):
        operations.act(self.store, choose if callable(choose) else lambda _: choose, "")

    def sampled(self):
        return pa.concat_tables(map(self.store.read_table, self.state.samples.tables[:2]))

    def learned(self):
        """The label of each id in the reservoir or the holdout."""
        rows = self.sampled()
        found = dict(zip(rows["id"].to_pylist(), rows["label"].to_pylist(), strict=True))
        assert len(found) == rows.num_rows
        return found

    def story(self):
        self.active = set()
        self.work()
        return (
            [
                (c.plan.window, c.counts, c.version and c.version.model.booster.sha256)
                for c in self.commits
            ],
            [_without_hashes(self.store.read_table(file)) for file in self.state.samples.tables],
        )


def _without_hashes(rows):
    """Each store hashes its entities' keys with a secret of its own."""
    rows = rows.flatten()
    return repr(rows.select([n for n in rows.column_names if not n.endswith(": key")]).to_pylist())


def labelled_rig(folder, window=None, **changes):
    """In memory, with a label topic, a horizon of half a day and room for every row."""
    settings = {
        "kafka": {"label_topic": "labels"},
        "window": {"label_delay": "0s", "label_horizon": "12h"} | (window or {}),
        "training": {"reservoir_rows": "all"},
        "gate": LENIENT,
    }
    return Rig(folder, store=MemoryStore(), **overlaid(settings, changes))


def overlaid(settings, changes):
    return settings | {
        name: settings.get(name, {}) | keys if isinstance(keys, dict) else keys
        for name, keys in changes.items()
    }


def frauds(records):
    return [record for record in records if record["fraud"]]


def goods(records):
    return [record for record in records if not record["fraud"]]


def truth(records):
    return {record["payment_id"]: record["fraud"] for record in records}
