"""Landing, steps and housekeeping on a real store, fed Arrow batches as Spark feeds them."""

from datetime import UTC, datetime

import pyarrow as pa

from streamtrain.boosting.engines.local import LocalEngine
from streamtrain.ingest.landing import LandingWriter, ingest_entry
from streamtrain.learning.learner import Learner
from streamtrain.learning.policy import Policy
from streamtrain.records.clock import stream_clock
from streamtrain.records.parser import encode_json
from streamtrain.records.schema import Schema
from streamtrain.registry.models import ArtifactCache
from streamtrain.store.backends import open_store
from streamtrain.store.commits.entries import TrainerStarted
from streamtrain.store.logs import StoreLogs
from streamtrain.store.workers import Workers
from streamtrain.trainer import housekeeping
from streamtrain.trainer.scheduler import StepScheduler
from tests.payments import HOUR, make_config
from tests.streaming import commits


class Rig:
    def __init__(self, folder, partitions=1):
        self.config = config = make_config(
            folder,
            kafka={"bootstrap_servers": "127.0.0.1:1", "topic": "t"},
            schema={"label_time": "reported_at"},
            window={"label_delay": "30m", "label_horizon": "2h", "unlabelled": "negative"},
            training={"reservoir_rows": 300},
        )
        self.store, schema = open_store(config.store), Schema.of(config)
        self.logs, self.writer = StoreLogs(self.store), LandingWriter.of(config, schema)
        trainer = self.logs.announce(TrainerStarted.of(config), "t")
        workers = Workers(self.store, HOUR, schema)
        learner = Learner(
            Policy.of(config), LocalEngine(), workers, ArtifactCache(self.store), schema
        )
        self.scheduler = StepScheduler(learner, self.logs, self, trainer, lambda _: None)
        self.keeper = housekeeping.Housekeeper(config, self.logs, schema, trainer)
        self.active = set(range(partitions))

    def clock(self, _):
        return stream_clock(self.logs.ingest.state.progress("t").clocks, self.active)

    def labels_read_to(self, clock, _):
        return clock

    def land(self, partition, records):
        start = self.logs.ingest.state.progress("t").offsets.get(partition, 0)
        place = {"topic": "t", "partition": partition, "timestamp": datetime.now(UTC)}
        rows = [
            place | {"offset": start + at, "value": encode_json(r)} for at, r in enumerate(records)
        ]
        landed = self.writer.land(pa.RecordBatch.from_pylist(rows))
        ranges = {"t": {partition: (start, start + len(rows))}}
        assert self.logs.append(ingest_entry("t", {"t": "id"}, ranges, [landed]))

    def work(self, maintain=True):
        while self.scheduler.run_next(read_everything=False):
            if maintain:
                self.keeper.maintain()

    def story(self):
        self.active = set()
        self.work()
        samples = self.logs.commits.state.samples
        return (
            [
                (c.plan.window, c.counts, c.version and c.version.model.booster)
                for c in commits(self.config)
            ],
            [repr(self.store.read_table(file).to_pylist()) for file in samples.files],
        )
