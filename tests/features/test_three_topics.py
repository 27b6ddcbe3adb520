"""Payments, answers and logins through a real Kafka and Spark, beside a backtest of the same."""

import numpy as np
import pyarrow as pa
import pytest

from streamtrain import run_backtest
from streamtrain.backtest import replay
from streamtrain.records.schema import Schema
from streamtrain.records.tables import feature_columns
from streamtrain.store.backends import open_store
from streamtrain.store.logs import StoreLogs
from streamtrain.trainer import spark_workers
from tests.commands import streamtrain
from tests.features.story import ANSWERS, LOGINS, SETTINGS, story
from tests.payments import make_config, write_lines
from tests.rig import overlaid
from tests.servers import serving
from tests.streaming import send, train


def config_for(folder, kafka, **changes):
    streams = [each | {"topic": f"{kafka['topic']}-{each['name']}"} for each in (ANSWERS, LOGINS)]
    return make_config(folder, kafka=kafka, **overlaid(SETTINGS, {"streams": streams} | changes))


def backtests_columns(topics, config, monkeypatch):
    """By payment."""
    scored, score = [], replay._Driver.score
    monkeypatch.setattr(
        replay._Driver, "score", lambda *given: scored.append(own := score(*given)) or own
    )
    events = {name: pa.Table.from_pylist(topics[name]) for name in ("answers", "logins")}
    run_backtest(pa.Table.from_pylist(topics["t"]), config, events=events)
    rows = pa.concat_tables(each.rows for each in scored)
    stored = feature_columns(rows)
    values = np.column_stack(
        [stored[c.figure.stored_name] for c in Schema.of(config).activity.values()]
    )
    return dict(zip(rows["id"].to_pylist(), values, strict=True))


def is_served(client, payment, expected):
    columns = client.post("/predict?columns=true", payment)[1]["columns"]
    served = np.array([*columns.values()], float)
    return np.allclose(served, expected, rtol=1e-4, atol=1e-3, equal_nan=True)


@pytest.mark.parametrize("is_on_executors", [False, True])
def test_servers_give_the_backtests_columns_from_three_topics(
    tmp_path, kafka, spark, monkeypatch, is_on_executors
):
    if is_on_executors:
        monkeypatch.setattr(spark_workers, "DRIVER_EVENTS", 0)
        monkeypatch.setattr(spark_workers.SparkWorkers, "events_a_task", 600)
    config, topics = config_for(tmp_path, kafka), story(range(4))
    expected = backtests_columns(topics, config, monkeypatch)
    files = [write_lines(tmp_path / "p.jsonl", story(range(3))["t"]), "--partitions", 2]
    for name in ("answers", "logins"):
        files += [
            "--events",
            f"{name}={write_lines(tmp_path / f'{name}.jsonl', story(range(3))[name])}",
        ]
    assert (
        "Sent 360 events to"
        in streamtrain("produce", *files, "-c", tmp_path / "config.yaml").stdout
    )
    train(config, spark)
    last = story([3])
    for stream in config.streams:
        send(config, last[stream.name] * 2, topic=stream.topic)
    send(config, last["t"])
    train(config, spark)
    with serving(config) as client:
        assert all(is_served(client, each, expected[each["payment_id"]]) for each in last["t"])
    counts = StoreLogs(open_store(config.store)).ingest.state.counts
    events = sum(len(own[name]) for own in (topics, last) for name in ("answers", "logins"))
    assert (counts["landed"], counts["event"]) == (480, events)
