"""The stream, a backtest, `fit`, the server and `score` all give a row the same columns."""

from functools import partial
from threading import Event

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tritonclient.http import InferenceServerClient, InferInput

from streamtrain import load_model, run_backtest
from streamtrain.batch.importing import import_model
from streamtrain.boosting.engines.local import LocalEngine
from streamtrain.demo.simulator import with_report_times
from streamtrain.records.schema import Schema
from streamtrain.records.tables import event_times, feature_columns
from streamtrain.records.times import SECOND, iso
from streamtrain.registry import operations
from streamtrain.registry.export import export_version, export_warnings
from streamtrain.store.backends import open_store
from streamtrain.store.logs import StoreLogs
from streamtrain.trainer import spark_workers
from tests.commands import streamtrain
from tests.features.shops import SHOPS, at_shops, is_compromised
from tests.payments import FIRST_HOUR, HOUR, LENIENT, make_config, write_lines
from tests.replays import register
from tests.rig import Rig
from tests.servers import serving
from tests.streaming import commits, send, train, training, wait_until
from tests.trainer.test_open_transactions import open_transaction

RECORDS = at_shops(range(14))
SETTINGS = {"schema": SHOPS, "training": {"cold": {"num_round": 20}}}


def scores(client, records):
    raw = [{name: record[name] for name in ("shop", "amount", "time")} for record in records]
    return [answer["score"] for answer in client.post("/predict", raw)[1]]


@pytest.mark.parametrize("is_on_executors", [True, False])
def test_servers_give_the_backtests_scores_through_kafka(
    tmp_path, kafka, spark, monkeypatch, is_on_executors
):
    config = make_config(tmp_path, kafka=kafka, window={"label_delay": "1h"}, **SETTINGS)
    expected = run_backtest(pa.Table.from_pylist(RECORDS), config).scores["score"].to_pylist()
    send(config, RECORDS[:3200])
    train(config, spark)
    if is_on_executors:
        monkeypatch.setattr(spark_workers, "SHARD_VALUES", 4000)
        monkeypatch.setattr(spark_workers, "DRIVER_VALUES", 0)
    with serving(config) as first, serving(config) as second, training(config, spark) as running:
        for end in (3250, 3550, 3850):
            send(config, RECORDS[end - 300 : end])
            for client in (first, second):

                def has_caught_up(follower=client.follower, end=end):
                    follower.poll()
                    newest = iso(follower.served.activity.newest)
                    return (
                        newest == RECORDS[end - 1]["time"]
                        and follower.scorer.version.number == end // 300 - 1
                    )

                wait_until(has_caught_up, running)
                asked = slice(end - 20, end + 1)
                assert scores(client, RECORDS[asked]) == pytest.approx(expected[asked], abs=1e-6)
    assert load_model(config).score(RECORDS[3600:3850]) == pytest.approx(
        expected[3600:3850], abs=1e-6
    )
    assert commits(config)[-1].version.entities == ("shop",)


def test_server_tells_a_quiet_topic_from_one_that_is_blocked(tmp_path, kafka, spark):
    config = make_config(tmp_path, kafka=kafka, **SETTINGS)
    start = FIRST_HOUR + 2 * HOUR
    burst = [
        RECORDS[0] | {"payment_id": f"b{n}", "shop": "burst", "time": iso(start + n * SECOND)}
        for n in range(61)
    ]
    later = {"time": iso(start + 300 * SECOND)}
    send(config, [*RECORDS[:600], *burst[:30]])
    train(config, spark)
    with serving(config) as client:

        def slowest_partition():
            client.follower.poll()
            return client.follower.served.activity.state.progress.slowest

        def seconds_since_last(payment=burst[60]):
            client.follower.poll()
            answer = client.post("/predict?columns=true", payment)[1]
            return answer["columns"]["activity.shop.seconds_since_last"]

        assert seconds_since_last() == 26
        with training(config, spark) as running:
            send(config, burst[30:40])
            wait_until(lambda: seconds_since_last() == 16, running)
            with open_transaction(config, kafka["topic"]):
                send(config, burst[40:50])
                wait_until(slowest_partition, running)
                silence = slowest_partition().silence / SECOND
                assert seconds_since_last(burst[60] | later) == pytest.approx(silence, abs=1e-3)
            wait_until(lambda: seconds_since_last() == 6, running)


def test_activity_is_published_while_a_fit_runs(tmp_path, kafka, spark, monkeypatch):
    config, is_fitting, may_end = make_config(tmp_path, kafka=kafka, **SETTINGS), Event(), Event()
    fit = LocalEngine.fit
    monkeypatch.setattr(
        LocalEngine, "fit", lambda *given: (is_fitting.set(), may_end.wait(120), fit(*given))[-1]
    )
    send(config, RECORDS[:400])
    with training(config, spark) as running:
        wait_until(is_fitting.is_set, running)
        send(config, RECORDS[400:450])
        logs = StoreLogs(open_store(config.store))
        try:
            wait_until(
                lambda: iso(logs.ingest.refresh().catalog.activity.newest) == RECORDS[449]["time"],
                running,
            )
            assert logs.commits.refresh().versions.count == 0
        finally:
            may_end.set()


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    rig = Rig(tmp_path_factory.mktemp("shops"), window={"label_delay": "0s"}, **SETTINGS)
    rig.feed(RECORDS)
    return rig


def test_server_takes_the_raw_payment_on_both_protocols_and_names_the_columns(rig):
    bad = next(n for n in range(60) if all(is_compromised(n, hour) for hour in range(10, 14)))
    time = iso(FIRST_HOUR + 14 * HOUR)
    payments = [{"shop": s, "amount": 20, "time": time} for s in (f"shop-{bad}", "new", None)]
    with serving(rig.config) as client:
        answers = client.post("/predict?explain=true&columns=true", payments)[1]
        shares = answers[0]["contributions"]
        assert answers[0]["score"] > 0.5 > answers[1]["score"]
        assert max(shares, key=shares.get).startswith("activity.shop.")
        assert [answer["columns"]["activity.shop.count_1d"] for answer in answers[1:]] == [0, None]
        assert answers[0]["columns"].keys() == Schema.of(rig.config).activity.keys()
        # With no time it is scored at the wall clock, long after these payments.
        untimed = client.post("/predict?columns=true", payments[0] | {"time": None})[1]
        assert untimed["columns"] == answers[1]["columns"]

        triton = InferenceServerClient(client.address)
        inputs = []
        for wanted in triton.get_model_metadata("payments")["inputs"]:
            kind = object if wanted["datatype"] == "BYTES" else np.float32
            inputs.append(InferInput(wanted["name"], [2], wanted["datatype"]))
            inputs[-1].set_data_from_numpy(
                np.array([p[wanted["name"]] for p in payments[:2]], kind)
            )
        found = triton.infer("payments", inputs).as_numpy("score")
        triton.close()
        assert found == pytest.approx([answer["score"] for answer in answers[:2]], abs=1e-6)
        matrix = {"name": "x", "shape": [1, 1], "datatype": "FP32", "data": [20]}
        status, refusal = client.post("/v2/models/payments/infer", {"inputs": [matrix]})
        assert (status, "send an input for each field" in refusal["error"]) == (400, True)
        assert client.metric("memory_keys") >= 60
        assert min(client.metric("memory_age_seconds"), client.metric("activity_held_bytes")) > 0


def test_score_gives_old_rows_nothing_from_their_future(rig, tmp_path):
    old = RECORDS[3300:3600]
    expected = run_backtest(pa.Table.from_pylist(RECORDS), rig.config).scores[3300:3600]
    [version] = set(expected["version"].to_pylist())
    path, out = write_lines(tmp_path / "old.jsonl", old), tmp_path / "s.pq"
    streamtrain("score", path, "-c", rig.folder / "config.yaml", "--out", out, "--version", version)
    assert pq.read_table(out)["score"].to_pylist() == pytest.approx(
        expected["score"].to_pylist(), abs=1e-6
    )
    # Another amount has no stored columns, so they come from the trail.
    model, others = (
        load_model(rig.config, version),
        [r | {"amount": r["amount"] + 1e-4} for r in old],
    )
    assert np.median(abs(model.score(others) - expected["score"])) < 1e-6


def test_export_says_what_it_lacks_and_can_be_imported_again(rig, tmp_path):
    export_version(rig.store, None, path := tmp_path / "m.ubj")
    assert "come from the store's activity" in "".join(export_warnings(path, False))
    number = import_model(path, rig.config, promote=False, missing=None).version
    ours, again = (load_model(rig.config, n).score(RECORDS[-50:]) for n in (None, number))
    assert again == pytest.approx(ours, abs=1e-6)


@pytest.mark.parametrize("key", ["shop", "other"])
def test_entity_whose_past_says_nothing_changes_no_score_and_a_telling_one_does(tmp_path, key):
    random = np.random.default_rng(0)
    rows = pa.Table.from_pylist(
        [r | {"other": int(random.integers(20))} for r in at_shops(range(20))]
    )
    settings = {"window": {"warmup": 6}, "training": {"cold": {"num_round": 30}}}
    configs = (
        make_config(tmp_path, schema=SHOPS | {"entities": e}, **settings) for e in ({key: key}, {})
    )
    ours, without = (run_backtest(rows, config).result.policies[0] for config in configs)
    gain = ours.quality.average_precision - without.quality.average_precision
    assert gain > 0.4 if key == "shop" else gain == 0


def test_rollback_to_a_version_without_the_entity_works(tmp_path):
    rig = Rig(tmp_path, schema=SHOPS | {"entities": {}}, gate=LENIENT)
    rig.feed(RECORDS[:900])
    first = load_model(rig.config).score(RECORDS[:5])
    rig.restart(schema=SHOPS)
    rig.feed(RECORDS[900:2400])
    rig.act(partial(operations.rollback, 2, False))
    rig.feed(RECORDS[2400:3000])
    with serving(rig.config) as client:
        assert scores(client, RECORDS[:5]) == pytest.approx(first, abs=1e-6)


def test_fit_gives_the_streams_columns_and_hands_its_activity_over(tmp_path):
    records = with_report_times(RECORDS)
    settings = {
        "schema": SHOPS,
        "training": {"reservoir_rows": "all"},
        "gate": {"label_check": False},
        "window": {"label_delay": "1h"},
    }
    streamed, registered = Rig(tmp_path / "a", **settings), Rig(tmp_path / "b", **settings)
    streamed.feed(records)
    done = register(records[:2400], registered.config)
    assert "the shop columns changed the loss by -" in done.entities

    def columns(rig, hours):
        rows = rig.sampled().sort_by("id")
        rows = rows.filter(np.isin((event_times(rows) - FIRST_HOUR) // HOUR, hours))
        return np.column_stack(
            [c for c in feature_columns(rows).values() if c.type == pa.float32()]
        )

    np.testing.assert_allclose(
        columns(registered, range(8)), columns(streamed, range(8)), rtol=1e-4, atol=1e-5
    )
    registered.feed(records[2400:])
    assert registered.commits[0].quality.auc > 0.8
    assert registered.state.live.entities == ("shop",)
