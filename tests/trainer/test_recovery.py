"""Faults that pass, and those that do not. The slow ones are in tests/chaos."""

import threading
from contextlib import closing

import pytest
from kafka import KafkaAdminClient, KafkaProducer, TopicPartition

from connectors.errors import StreamtrainError
from connectors.kafka.admin import Topic
from streamtrain.boosting.engines.local import LocalEngine
from streamtrain.errors import FitError, RecordsLost
from streamtrain.ingest.offsets import log_baselines, resume_offsets
from streamtrain.maintenance.verify import examine
from streamtrain.records.json_text import encode_json
from streamtrain.store.backends import open_store
from streamtrain.store.commits.log import CommitLog
from streamtrain.store.ingest_log import Ingested
from streamtrain.trainer import deadline, recovery
from streamtrain.trainer.status import read_status
from tests.commands import streamtrain
from tests.payments import PER_HOUR, make_config, payments
from tests.rig import Rig
from tests.streaming import TWO_WORKERS, commits, send, train, training, wait_until


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(recovery, "_PAUSE_SECONDS", 0.1)


@pytest.fixture
def admin(broker):
    with closing(KafkaAdminClient(bootstrap_servers=broker)) as client:
        yield client


def send_to(partition, config, records):
    with closing(KafkaProducer(bootstrap_servers=config.kafka.bootstrap_servers)) as producer:
        for record in records:
            producer.send(config.kafka.topic, encode_json(record), partition=partition)
        producer.flush()


def rows_taken(config):
    return [(commit.counts.rows, commit.counts.late) for commit in commits(config)]


def test_checkpoint_deleted_and_store_moved_under_a_running_job(tmp_path, kafka, spark, capsys):
    config = make_config(tmp_path, kafka=kafka)
    send(config, payments(range(2)))
    with training(config, spark) as running:
        wait_until(lambda: commits(config), running)
        # In one step, since Spark may be writing there.
        config.scratch_dir.rename(tmp_path / "deleted")
        send(config, payments([2]))
        wait_until(lambda: len(commits(config)) == 2, running)

        config.store.rename(tmp_path / "away")
        send(config, payments([3]))
        wait_until(lambda: "is gone" in capsys.readouterr().out, running)
        assert not config.store.exists()
        (tmp_path / "away").rename(config.store)
        wait_until(lambda: len(commits(config)) == 3, running)
    assert rows_taken(config) == [(PER_HOUR, 0)] * 3
    assert read_status(config).records["landed"] == 4 * PER_HOUR


def test_added_partition_is_read_and_an_idle_one_holds_nothing_up(tmp_path, kafka, spark, admin):
    config = make_config(tmp_path, kafka=kafka, window={"idle_after": "1s"})
    send(config, payments(range(2)))
    with training(config, spark) as running:
        wait_until(lambda: commits(config), running)
        admin.create_partitions({kafka["topic"]: 2})
        send_to(1, config, payments([2, 3]))
        wait_until(lambda: len(commits(config)) == 3, running)
    assert rows_taken(config) == [(PER_HOUR, 0)] * 3


def test_one_partitions_backlog_holds_the_clock(tmp_path, kafka, spark):
    small_batches = kafka | {"max_batch_records": 500}
    config = make_config(tmp_path, kafka=small_batches, window={"idle_after": "0s"})
    records = payments(range(5))
    send(config, [], partitions=2)
    send_to(0, config, records[:-10])
    send_to(1, config, records[-10:])
    with training(config, spark) as running:
        wait_until(lambda: len(commits(config)) == 4, running)
    assert rows_taken(config) == [(PER_HOUR, 0)] * 4


def test_records_that_retention_deleted_are_counted_and_skipped(tmp_path, kafka, spark, admin):
    config = make_config(tmp_path, kafka=kafka)
    send(config, payments([0]))
    train(config, spark)
    send(config, payments([1, 2]))
    admin.delete_records({TopicPartition(kafka["topic"], 0): PER_HOUR + 250})

    with pytest.raises(RecordsLost, match=r"deleted 250 unread offsets .* `streamtrain skip-lost`"):
        train(config, spark)
    assert "250 unread" in streamtrain("skip-lost", "-c", tmp_path / "config.yaml").stdout
    train(config, spark)
    counts = read_status(config).records
    assert (counts["landed"], counts["lost"], len(commits(config))) == (3 * PER_HOUR - 250, 250, 2)


@pytest.mark.parametrize("is_added_later", [False, True])
def test_records_that_expire_from_a_partition_never_read_are_lost_too(
    tmp_path, kafka, spark, admin, is_added_later
):
    config = make_config(tmp_path, kafka=kafka)
    send(config, [], partitions=1 if is_added_later else 2)
    send_to(0, config, payments([0]))
    train(config, spark)
    if is_added_later:
        admin.create_partitions({kafka["topic"]: 2})
    send_to(1, config, payments([1], 80))
    admin.delete_records({TopicPartition(kafka["topic"], 1): 50})

    with pytest.raises(RecordsLost, match=r"deleted 50 unread .*partition 1 from 0 to 50"):
        train(config, spark)
    streamtrain("skip-lost", "-c", tmp_path / "config.yaml")
    train(config, spark)
    counts = read_status(config).records
    assert (counts["landed"], counts["lost"]) == (PER_HOUR + 30, 50)
    assert examine(open_store(config.store)).faults() == []


def test_only_labels_that_expire_after_the_first_run_are_lost(tmp_path, kafka, spark, admin):
    labels = kafka["topic"] + "-labels"
    window = {"unlabelled": "negative", "label_horizon": "0s"}
    config = make_config(tmp_path, kafka=kafka | {"label_topic": labels}, window=window)

    def send_and_expire(through):
        send(config, [{"payment_id": f"p0-{n}", "fraud": 1} for n in range(50)], topic=labels)
        admin.delete_records({TopicPartition(labels, 0): through})

    send_and_expire(50)
    train(config, spark)
    train(config, spark)
    send_and_expire(100)
    with pytest.raises(RecordsLost, match=f"deleted 50 unread offsets of {labels}"):
        train(config, spark)


def test_store_that_logged_no_baseline_takes_its_unread_partitions_as_they_are(tmp_path):
    rig = Rig(tmp_path)
    rig.land(0, payments([0], 10))
    offsets = {0: 10, 1: 70}
    topics = {"t": Topic(None, first_offsets=offsets, end_offsets=offsets)}
    log_baselines(rig.logs, topics, rig.state.trainer)
    assert resume_offsets(rig.logs.ingest.state, topics) == {"t": offsets}
    assert not rig.logs.ingest.state.progress("t").ends_in_no_valid_record(1)

    later = {0: 10, 1: 75}
    with pytest.raises(RecordsLost, match="deleted 5 unread"):
        resume_offsets(rig.logs.ingest.state, {"t": Topic(None, later, later)})


def test_recreated_topic_stops_the_job_until_it_is_skipped(tmp_path, kafka, spark, admin):
    config = make_config(tmp_path, kafka=kafka)
    send(config, payments([0, 1]))
    with training(config, spark) as running:
        wait_until(lambda: commits(config), running)
        admin.delete_topics([kafka["topic"]])
        wait_until(lambda: kafka["topic"] not in admin.list_topics())
        send(config, payments([2]))
        wait_until(running.done)
    assert "created again, or this is another cluster: the old one was read through 1,200" in str(
        running.exception()
    )
    streamtrain("skip-lost", "-c", tmp_path / "config.yaml")
    train(config, spark)
    assert rows_taken(config) == [(PER_HOUR, 0)] * 2


def test_query_that_keeps_dying_with_all_in_reach_ends_the_job(tmp_path, kafka, spark):
    config = make_config(tmp_path, kafka=kafka)
    send(config, payments([0]))
    config.store.mkdir()
    (config.store / "landed").touch()
    with pytest.raises(StreamtrainError, match="landed"):
        train(config, spark, once=False)


def test_log_entries_that_read_nothing_do_not_excuse_a_fault_that_repeats(tmp_path, kafka):
    rig = Rig(tmp_path, kafka=kafka)
    send(rig.config, [])
    attempts = recovery.Recovery(rig.config, rig.logs, threading.Event(), lambda: None, waits=True)
    for _ in range(recovery.MAX_FAILURES - 1):
        attempts.after(StreamtrainError("again"))
        rig.logs.append(Ingested())
    with pytest.raises(StreamtrainError, match="again"):
        attempts.after(StreamtrainError("again"))


def test_hung_fit_ends_at_its_deadline_while_ingest_goes_on(tmp_path, kafka, spark):
    settings = TWO_WORKERS | {"fit_deadline": "8s", "fit_retries": 1}
    send(make_config(tmp_path, kafka=kafka), payments(range(2)))
    train(make_config(tmp_path, kafka=kafka), spark)
    endless = settings | {"warm": {"num_round": 10**6, "max_depth": 1}}
    config = make_config(tmp_path, kafka=kafka, training=endless)
    send(config, payments([2]))
    with training(config, spark) as running:
        wait_until(
            lambda: CommitLog(open_store(config.store)).refresh().progress.open_plan, running
        )
        wait_until(lambda: spark.sparkContext.statusTracker().getActiveStageIds(), running)
        send(config, payments([2], 10))
        wait_until(lambda: read_status(config).records["landed"] == 3 * PER_HOUR + 10, running)
        assert len(commits(config)) == 1
        wait_until(lambda: len(commits(config)) == 2, running)
    metrics = running.result().metrics.registry
    assert metrics.get_sample_value("streamtrain_fit_failures_total", {"model": "payments"}) == 2
    assert "passed training.fit_deadline" in commits(config)[-1].reason
    assert read_status(config).live_version == 1

    config = make_config(tmp_path, kafka=kafka, training=settings | {"fit_deadline": "2m"})
    send(config, payments([3]))
    train(config, spark)
    version = commits(config)[-1].version
    assert version.fit.rows + version.comparison.rows == 3 * PER_HOUR


def test_fit_that_fails_once_is_tried_again(tmp_path, kafka, spark, monkeypatch):
    config, real_fit, faults = make_config(tmp_path, kafka=kafka), LocalEngine.fit, [FitError("no")]

    def fit(*arguments):
        if faults:
            raise faults.pop()
        return real_fit(*arguments)

    monkeypatch.setattr(LocalEngine, "fit", fit)
    send(config, payments(range(2)))
    train(config, spark)
    assert (faults, commits(config)[0].version.number) == ([], 1)


def test_stop_cuts_a_long_fit_short_and_leaves_its_window_open(tmp_path, kafka, spark, monkeypatch):
    monkeypatch.setattr(deadline, "STOP_GRACE_SECONDS", 0.5)
    config = make_config(tmp_path, kafka=kafka, training={"cold": {"num_round": 10**6}})
    send(config, payments(range(2)))
    with training(config, spark) as running:
        wait_until(lambda: "fit" in (thread.name for thread in threading.enumerate()), running)
    assert running.exception() is None
    assert (
        commits(config),
        bool(CommitLog(open_store(config.store)).refresh().progress.open_plan),
    ) == (
        [],
        True,
    )
    wait_until(lambda: "fit" not in (thread.name for thread in threading.enumerate()))
