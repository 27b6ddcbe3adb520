from functools import partial
from types import SimpleNamespace

import pytest

from streamtrain.errors import DamageError
from streamtrain.store.catalog import Selection
from streamtrain.trainer import spark_workers
from streamtrain.trainer.heartbeat import Heartbeat
from streamtrain.trainer.spark_workers import SparkWorkers
from tests.payments import FIRST_HOUR, HOUR, payments
from tests.rig import Rig


def test_liveness_follows_the_loop_and_the_batch_in_hand(monkeypatch):
    heartbeat, now = Heartbeat(60, _last_beat=1), [1]
    monkeypatch.setattr("streamtrain.trainer.heartbeat.time.monotonic", lambda: now[0])
    now[0] += 61
    assert not heartbeat.is_live()
    heartbeat.beat()
    assert heartbeat.is_live()
    with heartbeat.batch():
        now[0] += 61
        heartbeat.beat()
        assert not heartbeat.is_live()
    assert heartbeat.is_live()


@pytest.mark.parametrize("is_on_executors", [False, True])
def test_step_that_reads_files_keeps_the_heartbeat_going(
    tmp_path, spark, monkeypatch, is_on_executors
):
    rig, now = Rig(tmp_path), [1]
    rig.land(0, payments([0], 50))
    files_read = spark.sparkContext.accumulator(0)
    heartbeat = Heartbeat(60, 1, progress=lambda: files_read.value, _progress_seen=0)
    given = (rig.store, HOUR, rig.writer.schema, partial(files_read.add, 1))
    workers = SparkWorkers(*given, context=spark.sparkContext)
    [listed] = rig.logs.ingest.state.catalog.rows
    monkeypatch.setattr(spark_workers, "SHARD_VALUES", 1 if is_on_executors else 10**6)
    monkeypatch.setattr(
        "streamtrain.trainer.heartbeat.time", SimpleNamespace(monotonic=lambda: now[0])
    )

    now[0] += 61
    assert not heartbeat.is_live()
    assert workers.each([Selection(listed, (FIRST_HOUR,))], len) == [50]
    assert heartbeat.is_live()
    (rig.config.store / listed.file.path).unlink()
    with pytest.raises(DamageError, match=listed.file.path):
        workers.each([Selection(listed, (FIRST_HOUR,))], len)
