"""What a step reads and keeps does not grow with the delay, the horizon or the partitions."""

from collections import Counter
from contextlib import closing
from dataclasses import replace
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from kafka import KafkaProducer

from connectors.errors import UsageError
from streamtrain.demo.simulator import with_report_times
from streamtrain.errors import DamageError
from streamtrain.records.json_text import encode_json
from streamtrain.records.tables import event_times
from streamtrain.registry import operations
from streamtrain.store.backends import FolderStore, MemoryStore, open_store
from streamtrain.store.catalog import RowFile
from streamtrain.store.commits import versions
from streamtrain.store.logs import StoreLogs
from streamtrain.trainer import spark_workers
from streamtrain.trainer.spark_workers import SparkWorkers
from tests.payments import HOUR, LENIENT, make_config, payments
from tests.rig import Rig, labelled_rig
from tests.streaming import send, train


class CountingStore(MemoryStore):
    def __init__(self):
        super().__init__()
        self.reads = Counter()

    def find(self, path):
        self.reads[path.partition("/")[0]] += 1
        return super().find(path)


def run_with_delay(folder, hours):
    """Each hour has a fraud that is on time, and one that comes just before the horizon."""
    window = {"label_delay": f"{hours}h", "label_horizon": f"{2 * hours}h"}
    training = {"reservoir_rows": 100, "cold": {"num_round": 1}, "warm": {"num_round": 1}}
    rig = Rig(
        folder,
        store=CountingStore(),
        kafka={"label_topic": "labels"},
        window=window,
        training=training,
        gate=LENIENT,
    )
    for hour in range(2 * hours + 20):
        if hour == 2 * hours + 10:
            rig.store.reads.clear()
        records = [record | {"fraud": None} for record in payments([hour], 20)]
        rig.report(records[:1], 1, hour + hours / 2)
        rig.report(records[1:2], 1, hour + 2 * hours)
        rig.land(0, records)
        rig.work()
    assert rig.state.progress.last_commit.counts.late_labels == 1
    return rig


def test_step_reads_the_same_files_and_a_restart_one_manifest_whatever_the_delay(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(versions, "VERSIONS_KEPT", 3)
    short, long = (run_with_delay(tmp_path, hours) for hours in (4, 40))
    for folder in ("landed", "samples", "versions"):
        assert long.store.reads[folder] <= short.store.reads[folder]
    assert long.store.reads["labels"] <= 2 * 10 + 2 * 16  # to index each once, and two merges

    assert len(long.state.versions.kept) > 40
    assert len(long.store.list("samples")) == 3 * 4
    long.store.reads.clear()
    long.restart()
    assert (long.store.reads["versions"], long.store.reads["samples"]) == (1, 0)
    with pytest.raises(UsageError, match="reservoir is no longer kept"):
        long.act(partial(operations.rollback, long.state.live.number - 20, True))


def test_step_and_housekeeping_look_at_no_file_of_a_waiting_window(tmp_path, monkeypatch):
    rig, looked = labelled_rig(tmp_path, {"label_delay": "300h", "label_horizon": None}), []
    for hour in range(302):
        rig.land(0, payments([hour], 3))
    rig.work()
    windows = RowFile.windows
    monkeypatch.setattr(
        RowFile, "windows", property(lambda f: looked.append(f.file) or windows.__get__(f))
    )
    rig.feed(payments([302], 3))
    assert len(rig.commits) == 2
    assert len(set(looked)) <= 16


def test_quiet_stream_writes_one_file_a_batch_however_many_partitions_it_has(
    tmp_path, kafka, spark
):
    config = make_config(tmp_path, kafka=kafka, window={"label_delay": "9h"})
    send(config, [], partitions=8)
    with closing(KafkaProducer(bootstrap_servers=kafka["bootstrap_servers"])) as producer:
        for at, record in enumerate(payments([0], 40)):
            producer.send(kafka["topic"], encode_json(record), partition=at % 8)
    train(config, spark)
    ingest = StoreLogs(open_store(config.store)).ingest.state
    assert [listed.rows for listed in ingest.catalog.rows] == [40]
    assert [len(clock.latest) for clock in ingest.progress(kafka["topic"]).clocks.values()] == [
        5
    ] * 8


def test_late_labels_are_found_on_executors_as_on_the_driver(tmp_path, spark, monkeypatch):
    def story(folder, on_spark):
        rig = Rig(folder, training={"reservoir_rows": 200})
        if on_spark:
            workers = SparkWorkers(rig.store, HOUR, rig.writer.schema, context=spark.sparkContext)
            rig.scheduler.learner = replace(rig.scheduler.learner, workers=workers)
        records = with_report_times(payments(range(7), 400))
        rig.feed([*records[:1000], *records[:5], *records[1000:]])
        return rig.story()

    on_the_driver = story(tmp_path / "driver", on_spark=False)
    monkeypatch.setattr("streamtrain.store.sorted_files.SHARD_RECORDS", 300)
    monkeypatch.setattr("streamtrain.labels.late._KEYS_A_TASK", 15)
    monkeypatch.setattr(spark_workers, "SHARD_VALUES", 2000)
    monkeypatch.setattr(spark_workers, "DRIVER_VALUES", 0)
    assert story(tmp_path / "executors", on_spark=True) == on_the_driver
    assert sum(counts.late_labels for _, counts, _ in on_the_driver[0]) > 0


def test_late_labels_row_is_read_without_the_rest_of_its_file(tmp_path, monkeypatch):
    rig, sizes, get_ranges = Rig(tmp_path), [], FolderStore.get_ranges
    rig.land(0, payments([0], 3000))
    [listed], store = rig.logs.ingest.state.catalog.rows, rig.store
    whole, content = store.read_table(listed.file), store.get(listed.file.path)
    monkeypatch.setattr(
        FolderStore,
        "get_ranges",
        lambda *given: sizes.append(len(got := get_ranges(*given))) or got,
    )
    times = event_times(whole)[[1500]].tolist()
    assert "p0-1500" in listed.read_at(store, times)["id"].to_pylist()
    assert sum(sizes) < len(content) / 4

    column = pq.read_metadata(pa.BufferReader(content)).row_group(4).column(0)
    for at in (column.data_page_offset + column.total_compressed_size // 2, len(content) - 100):
        (rig.config.store / listed.file.path).write_bytes(content[:at] + b"??" + content[at + 2 :])
        with pytest.raises(DamageError, match=listed.file.path):
            listed.read_at(store, times)
