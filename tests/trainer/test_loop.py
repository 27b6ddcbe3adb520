import shutil

import pyarrow.parquet as pq
import pytest
from kafka import KafkaAdminClient, KafkaProducer

from streamtrain.boosting.engines.local import LocalEngine
from streamtrain.errors import ConfigError, Fenced
from streamtrain.registry.history import read_history
from streamtrain.store.backends import open_store
from streamtrain.store.logs import StoreLogs
from streamtrain.trainer import spark_workers
from streamtrain.trainer.status import read_status
from tests.payments import FIRST_HOUR, HOUR, PER_HOUR, make_config, payments
from tests.streaming import (
    TWO_WORKERS,
    booster_checksums,
    commits,
    send,
    train,
    training,
    wait_until,
)


def hours_trained(config):
    return [(commit.plan.window.start - FIRST_HOUR) // HOUR for commit in commits(config)]


def test_restart_skips_no_window_and_trains_none_twice(tmp_path, kafka, spark):
    settings = {"kafka": kafka, "training": TWO_WORKERS}
    config = make_config(tmp_path / "restarted", **settings)
    send(config, payments(range(4)))
    with training(config, spark) as running:
        wait_until(lambda: len(commits(config)) >= 2, running)
    running.result()
    before_restart = commits(config)
    send(config, payments(range(4, 6)))
    train(config, spark)

    assert 2 <= len(before_restart) <= 3
    assert commits(config)[: len(before_restart)] == before_restart
    assert hours_trained(config) == [0, 1, 2, 3, 4]
    assert [commit.counts.rows for commit in commits(config)] == [PER_HOUR] * 5
    history = read_history(open_store(config.store))
    assert [version.mode for version in history] == ["cold"] + ["warm"] * 4
    assert {version.engine for version in history} == {"xgboost4j"}

    undisturbed = make_config(tmp_path / "undisturbed", **settings)
    train(undisturbed, spark)
    assert booster_checksums(undisturbed) == booster_checksums(config)


def test_deleted_checkpoint_lands_no_record_twice(tmp_path, kafka, spark):
    config = make_config(tmp_path, kafka=kafka)
    send(config, payments(range(2)))
    train(config, spark)
    shutil.rmtree(config.scratch_dir)
    send(config, payments([2]))
    train(config, spark)

    status = read_status(config)
    assert (status.records["landed"], status.records["duplicate"]) == (3 * PER_HOUR, 0)
    assert (status.lag, hours_trained(config)) == (0, [0, 1])


def test_step_that_died_is_retried_on_the_same_rows(tmp_path, kafka, spark, monkeypatch):
    config = make_config(tmp_path, kafka=kafka)
    send(config, payments(range(2)))
    with monkeypatch.context() as patch:
        patch.setattr(LocalEngine, "fit", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            train(config, spark)
    straggler = payments([0])[0] | {"payment_id": "straggler"}
    send(config, [straggler, *payments([2])])
    train(config, spark)

    taken = [(commit.counts.rows, commit.counts.late) for commit in commits(config)]
    assert taken == [(PER_HOUR, 0), (PER_HOUR + 1, 1)]


def test_models_do_not_depend_on_partitions_batches_or_shards(tmp_path, kafka, spark, monkeypatch):
    plain = make_config(tmp_path / "plain", kafka=kafka)
    send(plain, payments(range(4)))
    train(plain, spark)

    scattered = make_config(
        tmp_path / "scattered",
        kafka=kafka | {"topic": kafka["topic"] + "-wide", "max_batch_records": 900},
    )
    send(scattered, payments(range(4)), partitions=3)
    monkeypatch.setattr(spark_workers, "SHARD_VALUES", 1500)
    monkeypatch.setattr(spark_workers, "DRIVER_VALUES", 0)
    train(scattered, spark)

    assert len(booster_checksums(plain)) == 3
    assert booster_checksums(scattered) == booster_checksums(plain)


def test_every_record_ends_in_one_counted_place(tmp_path, kafka, spark):
    config = make_config(tmp_path, kafka=kafka)
    good = payments([0])
    unlabelled = good[1] | {"payment_id": "unlabelled", "fraud": None}
    bad = [b"\xff not json", good[2] | {"amount": "abc"}]
    send(config, [*bad, None, *good, good[0], unlabelled, *payments([1], 10)])
    train(config, spark)

    assert read_status(config).records == {
        "landed": PER_HOUR + 12,
        "dead_letter": 2,
        "tombstone": 1,
        "duplicate": 1,
        "late": 0,
        "unlabelled": 1,
        "label": 0,
        "event": 0,
        "lost": 0,
        "excluded": 0,
        "skipped": 0,
    }
    [dead_letters] = (config.store / "dead-letters").rglob("*.parquet")
    first, second = pq.ParquetFile(dead_letters).read().to_pylist()
    assert (first["offset"], first["value"]) == (0, bad[0])
    assert second["reason"] == 'amount: "abc" is not a number'


def test_aborted_transaction_is_never_read(tmp_path, kafka, spark):
    config = make_config(tmp_path, kafka=kafka)
    send(config, payments([0], 5))
    producer = KafkaProducer(bootstrap_servers=kafka["bootstrap_servers"], transactional_id="t")
    producer.init_transactions()
    producer.begin_transaction()
    producer.send(kafka["topic"], b"aborted").get()
    producer.abort_transaction()
    producer.close()
    send(config, payments([1], 5))
    wait_until(lambda: read_status(config).lag == 12)
    train(config, spark)

    status = read_status(config)
    assert (status.records["landed"], status.records["dead_letter"], status.lag) == (10, 0, 0)


def test_stray_time_matures_no_window(tmp_path, kafka, spark):
    config = make_config(tmp_path, kafka=kafka)
    send(config, [*payments([0], 20), *payments([24 * 365], 1)])
    train(config, spark)
    assert (read_status(config).records["landed"], commits(config)) == (21, [])


def test_later_trainer_fences_the_first(tmp_path, kafka, spark):
    config = make_config(tmp_path, kafka=kafka, checkpoint_dir="./first")
    send(config, payments(range(2)))
    with training(config, spark) as first:
        wait_until(lambda: commits(config), first)
        train(make_config(tmp_path, kafka=kafka, checkpoint_dir="./second"), spark)
        wait_until(first.done)
    assert isinstance(first.exception(), Fenced)
    assert hours_trained(config) == [0]


def test_window_size_cannot_change_under_landed_rows(tmp_path, kafka, spark):
    config = make_config(tmp_path, kafka=kafka)
    send(config, payments([0], 5))
    train(config, spark)
    with pytest.raises(ConfigError, match=r"window\.size: differs .* change it back"):
        train(make_config(tmp_path, kafka=kafka, window={"size": "2h"}), spark)


def test_broker_without_topic_ids_works_and_may_gain_them(tmp_path, kafka, spark, monkeypatch):
    config, describe = make_config(tmp_path, kafka=kafka), KafkaAdminClient.describe_topics

    def without_ids(*given):
        return [{k: v for k, v in topic.items() if k != "topic_id"} for topic in describe(*given)]

    send(config, payments([0], 10))
    with monkeypatch.context() as patch:
        patch.setattr(KafkaAdminClient, "describe_topics", without_ids)
        train(config, spark)
    send(config, payments([1], 10))
    train(config, spark)
    ingest = StoreLogs(open_store(config.store)).ingest.state
    assert (ingest.counts["landed"], len(ingest.progress(kafka["topic"]).id)) == (20, 36)
    assert ingest.progress(kafka["topic"]).id is not None
