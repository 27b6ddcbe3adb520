"""Servers that read a real Kafka for themselves, and write their decisions to it."""

import json
import time
from contextlib import closing
from datetime import datetime

import psutil
import pytest
from kafka import KafkaAdminClient

from connectors.kafka.admin import Cluster
from connectors.kafka.consumer import read_range
from streamtrain.batch.explain import explain_record
from streamtrain.records.times import SECOND, iso, now
from streamtrain.serving.kafka import newest_events
from streamtrain.store.backends import open_store
from streamtrain.store.logs import StoreLogs
from tests.features.story import asking, story
from tests.features.test_three_topics import backtests_columns, config_for, is_served
from tests.servers import serving
from tests.streaming import send, train, wait_until
from tests.trainer.test_open_transactions import open_transaction


def send_story(config, topics):
    for stream in config.streams:
        send(config, topics[stream.name], topic=stream.topic)
    send(config, topics["t"])


def await_reading(*clients):
    sent_at = now()
    for client in clients:
        activity = client.follower.served.activity
        wait_until(lambda activity=activity: activity.kafka_drained_at > sent_at)


def count(client, account, **fields):
    record = asking(0, account, time=iso(now() + 2 * SECOND), **fields)
    return round(client.columns(record)["activity.account.count_30d"])


def paid_now(name, account):
    return asking(0, account, payment_id=name, time=iso(now()))


def instant_of(payment):
    return round(datetime.fromisoformat(payment["time"]).timestamp() * SECOND)


def decisions_in(config):
    access, name = config.kafka.access(), config.decision_topic
    with Cluster(access) as cluster:
        ends = cluster.describe(name).end_offsets
    chunks = (read_range(access, name, at, 0, end) for at, end in ends.items())
    return [record for own in chunks for chunk in own for record in chunk]


def test_servers_give_the_backtests_columns_before_and_after_the_trainer_has_the_events(
    tmp_path, kafka, spark, monkeypatch
):
    config, last = config_for(tmp_path, kafka), story([3])
    expected = backtests_columns(story(range(4)), config, monkeypatch)
    send(config, [], partitions=2)
    send_story(config, story(range(3)))
    train(config, spark)

    def are_right(client):
        client.follower.poll()
        return all(is_served(client, each, expected[each["payment_id"]]) for each in last["t"])

    with serving(config, with_kafka=True) as first, serving(config) as without_kafka:
        # Without a trainer no fraud on these records is mature, and so none is a report yet.
        send_story(config, {name: records * 2 for name, records in last.items()})
        send(config, [b"not json", None, *story([1])["t"]])
        await_reading(first)
        asked = last["t"][-1]
        fresh = first.columns(asked)
        assert fresh != pytest.approx(without_kafka.columns(asked), nan_ok=True)
        names = [name for name in fresh if "report" not in name and "usual" not in name]
        own = dict(zip(fresh, expected[asked["payment_id"]], strict=True))
        assert {n: fresh[n] for n in names} == pytest.approx(
            {n: own[n] for n in names}, rel=1e-4, abs=1e-3, nan_ok=True
        )
        train(config, spark)
        assert are_right(first)
        assert are_right(without_kafka)
        assert first.metric("kafka_behind_seconds") < 60


def test_server_follows_new_partitions_and_transactions_and_replaces_a_dead_reader(
    tmp_path, kafka, spark, monkeypatch
):
    monkeypatch.setattr(newest_events, "_RESTART_SECONDS", 0)
    config = config_for(tmp_path, kafka)
    send_story(config, story(range(3)))
    train(config, spark)
    with serving(config, with_kafka=True) as client:
        send(config, [paid_now(f"a{n}", "new") for n in range(5)])
        await_reading(client)
        assert count(client, "new") == 5

        with open_transaction(config, kafka["topic"]):
            send(config, [paid_now("held back", "new")])
            wait_until(lambda: client.metric("kafka_behind_seconds") > 3)
            answer = client.post("/predict?columns=true", paid_now("asked", "new"))[1]
            assert "activity_as_of" in answer
            assert count(client, "new") == 5
        await_reading(client)
        assert count(client, "new") == 6

        children = psutil.Process().children()
        [reader] = (each for each in children if newest_events._READER in each.cmdline())
        reader.kill()
        with closing(KafkaAdminClient(bootstrap_servers=kafka["bootstrap_servers"])) as admin:
            admin.create_partitions({kafka["topic"]: 4})
        send(config, [paid_now(f"b{n}", "new") for n in range(3000)])
        wait_until(lambda: count(client, "new") >= 3006)
        await_reading(client)
        assert count(client, "new") == 3006
        time.sleep(2.5)
        await_reading(client)
        assert "activity_as_of" not in client.post("/predict?columns=true", paid_now("q", "x"))[1]


def test_client_that_copies_nothing_teaches_no_blocked_payment_as_good(tmp_path, kafka, spark):
    kafka |= {"decision_topic": f"{kafka['topic']}-decisions"}
    settings = {"decision": {"threshold": 0.2}, "retention": {"versions": "1d"}}
    config = config_for(tmp_path, kafka, **settings)
    send_story(config, story(range(3)))
    train(config, spark)
    payments = story([3])["t"]
    with serving(config, with_kafka=True) as client:
        # Only failed logins give a thief away, and some good customers mistype too.
        mistyped = [
            {"id": f"m{n}-{p['payment_id']}", "user": p["account"], "kind": "failed", "at": at}
            for p in payments[::10]
            for n, at in enumerate([iso(instant_of(p) - 5 * SECOND)] * 3)
        ]
        send(config, mistyped, topic=config.streams[1].topic)
        await_reading(client)
        answers = client.post("/predict", payments[:100])[1]
        answers += [client.post("/predict", payment)[1] for payment in payments[100:-1]]
        tensors = [
            {"name": name, "shape": [1], "datatype": "BYTES", "data": [str(value)]}
            for name, value in payments[-1].items()
        ]
        outputs = client.post("/v2/models/payments/infer", {"inputs": tensors})[1]["outputs"]
        answers.append(answers[0] | {each["name"]: each["data"][0] for each in outputs})
        client.post("/predict", asking(3.5))
        assert client.metric("decisions_dropped_total", "no_id") == 1
    served = {p["payment_id"]: answer for p, answer in zip(payments, answers, strict=True)}
    written = {record.key.decode(): json.loads(record.value) for record in decisions_in(config)}
    assert written.keys() == served.keys()
    for payment in payments:
        record, answer = written[payment["payment_id"]], served[payment["payment_id"]]
        names = ("version", "score", "action", "decided_by")
        assert [record[name] for name in names] == [answer[name] for name in names]
        assert (record["id"], record["time"]) == (payment["payment_id"], payment["time"])
        assert record["pass_chance"] == (answer["action"] != "block")

    send(config, payments + story([4, 5])["t"])
    train(config, spark)
    logs = StoreLogs(open_store(config.store))
    samples = (logs.store.read_table(file) for file in logs.commits.state.samples.tables[:2])
    learned = {row["id"]: row["label"] for rows in samples for row in rows.to_pylist()}
    goods = [each["payment_id"] for each in payments if not each["fraud"]]
    blocked = [name for name in goods if served[name]["action"] == "block"]
    assert 0 < len(blocked) < len(goods)
    assert [name for name in goods if name not in learned] == blocked
    for name in (blocked[0], payments[-1]["payment_id"]):
        found = explain_record(config, name)
        assert (found.served_score, found.action) == (served[name]["score"], served[name]["action"])
