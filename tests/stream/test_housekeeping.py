"""Landing, steps and housekeeping on a real store, fed Arrow batches as Spark feeds them."""

import os
import tempfile
from datetime import UTC, datetime
from functools import cache, partial
from itertools import pairwise
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from connectors.storage import Store
from streamtrain.boosting.local import LocalEngine
from streamtrain.config.settings import RetentionSettings
from streamtrain.demo.simulator import with_report_times
from streamtrain.learning.learner import Learner
from streamtrain.learning.policy import Policy
from streamtrain.learning.workers import LocalWorkers
from streamtrain.records.clock import stream_clock
from streamtrain.records.parser import encode_json
from streamtrain.records.schema import Schema
from streamtrain.registry import lineup
from streamtrain.registry.entries import TrainerStarted
from streamtrain.registry.formats import StoredFile
from streamtrain.registry.shelf import Shelf
from streamtrain.registry.tables import read_table
from streamtrain.stream import housekeeping, retention
from streamtrain.stream.ingest_log import DeadLetterFile
from streamtrain.stream.landing import Lander, ingest_entry
from streamtrain.stream.ledger import Ledger
from streamtrain.stream.stepper import Stepper
from tests.payments import HOUR, make_config, payments
from tests.streaming import commits

RECORDS = with_report_times(payments(range(6), 400))


class Rig:
    def __init__(self, folder, partitions=1):
        self.config = config = make_config(
            folder,
            kafka={"bootstrap_servers": "127.0.0.1:1", "topic": "t"},
            schema={"label_time": "reported_at"},
            window={"label_delay": "30m", "label_horizon": "2h", "unlabelled": "negative"},
            training={"reservoir_rows": 300},
        )
        self.store, schema = Store(config.store), Schema.of(config)
        self.ledger, self.lander = Ledger(self.store), Lander.of(config, schema)
        trainer = self.ledger.announce(TrainerStarted(schema, HOUR), "t")
        workers = LocalWorkers(partial(read_table, self.store), HOUR, schema)
        learner = Learner(Policy.of(config), LocalEngine(), workers, Shelf(self.store), schema)
        self.stepper = Stepper(learner, self.ledger, self, trainer, lambda _: None)
        self.keeper = housekeeping.Housekeeper(config, self.ledger, self.lander, trainer)
        self.active = set(range(partitions))

    def clock(self, _):
        return stream_clock(self.ledger.ingest.progress("t").clocks, self.active)

    def labels_read_to(self, clock, _):
        return clock

    def land(self, partition, records):
        start = self.ledger.ingest.progress("t").offsets.get(partition, 0)
        place = {"topic": "t", "partition": partition, "timestamp": datetime.now(UTC)}
        rows = [
            place | {"offset": start + at, "value": encode_json(r)} for at, r in enumerate(records)
        ]
        receipt = self.lander.land(pa.RecordBatch.from_pylist(rows))
        ranges = {"t": {partition: (start, start + len(rows))}}
        assert self.ledger.append(ingest_entry("t", {"t": "id"}, ranges, [receipt]))

    def work(self, tidy=True):
        while self.stepper.do_what_is_due(read_everything=False):
            if tidy:
                self.keeper.tidy()

    def story(self):
        self.active = set()
        self.work()
        samples = self.ledger.registry.state.samples
        return (
            [
                (c.plan.window, c.counts, c.version and c.version.model.booster)
                for c in commits(self.config)
            ],
            [repr(read_table(self.store, file).to_pylist()) for file in samples.files],
        )


@cache
def story_of_one_batch():
    with tempfile.TemporaryDirectory() as folder:
        rig = Rig(Path(folder))
        rig.land(0, RECORDS)
        rig.work(tidy=False)
        return rig.story()


@settings(max_examples=25)
@given(st.integers(1, 4), st.randoms(use_true_random=True))
def test_windows_and_reservoir_depend_on_no_split_or_compaction(partitions, random):
    queues = [[] for _ in range(partitions)]
    for record in RECORDS:
        random.choice(queues).append(record)
    batches = {}
    for partition, queue in enumerate(queues):
        cuts = sorted({0, len(queue), *random.choices(range(len(queue)), k=random.randrange(12))})
        batches[partition] = [queue[start:end] for start, end in pairwise(cuts)]
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(retention, "FILES_MERGED", 3)
        rig = Rig(Path(folder), partitions)
        while waiting := [partition for partition in batches if batches[partition]]:
            partition = random.choice(waiting)
            rig.land(partition, batches[partition].pop(0))
            rig.keeper.tidy()
            if random.random() < 0.5:
                rig.work()
        assert rig.story() == story_of_one_batch()
    assert sum(counts.late_labels for _, counts, _ in story_of_one_batch()[0]) > 0


def test_store_stays_bounded_and_a_restart_reads_only_recent_entries(tmp_path, monkeypatch):
    monkeypatch.setattr(lineup, "VERSIONS_KEPT", 3)
    rig, sizes = Rig(tmp_path), []
    stray = payments([24 * 300], 1)
    for hour in range(70):
        records = with_report_times(payments([hour], 300))
        for start in range(0, 300, 100):
            rig.land(0, [*stray * (start == 0), *records[start : start + 100], "junk"])
        rig.work()
        logs = ("commits", "ingest")
        sizes.append(sum(not path.startswith(logs) for path in rig.store.list("")))
    assert max(sizes[50:]) <= max(sizes[:50]) + 10 < 110
    assert sum(sum(f.windows.values()) for f in rig.ledger.ingest.inventory.rows) < 300 * 12
    needed = {*rig.ledger.ingest.paths(), *rig.ledger.registry.state.paths()}
    assert {p for p in rig.store.list("") if not p.startswith((*logs, "snapshots"))} == needed

    reads, find = [], Store.find
    monkeypatch.setattr(Store, "find", lambda store, path: reads.append(path) or find(store, path))
    restarted = Ledger(rig.store)
    assert len(reads) < 210 < restarted.ingest.entries
    for snapshot in rig.config.store.glob("snapshots/*/*"):
        snapshot.write_bytes(b"damaged")
    for ledger in (restarted, Ledger(rig.store)):
        assert (ledger.ingest, ledger.registry.state) == (
            rig.ledger.ingest,
            rig.ledger.registry.state,
        )


def test_sweep_takes_only_old_files_that_no_entry_lists(tmp_path):
    rig = Rig(tmp_path)
    rig.land(0, RECORDS)
    rig.work(tidy=False)
    before = set(rig.store.list(""))
    for path in ("landed/old", "versions/000009/old"):
        rig.store.create(path, b"")
    for path in rig.store.list(""):
        os.utime(rig.config.store / path, (0, 0))
    rig.store.create("landed/being-committed", b"")
    rig.keeper.tidy()
    assert set(rig.store.list("")) == before | {"landed/being-committed"}


def test_dead_letters_go_by_age_and_by_number():
    files = [DeadLetterFile(StoredFile(str(day), ""), 100, day * 24 * HOUR) for day in range(5)]
    for limits, dropped in ({"dead_letters": "3d"}, 2), ({"dead_letter_records": 200}, 3):
        chores = retention.dead_letter_chores(files, RetentionSettings(**limits), 100 * HOUR)
        assert set(chores.dropped) == set(files[:dropped])
