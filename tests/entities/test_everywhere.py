"""The stream, a backtest, `fit`, the server and `score` all give a row the same columns."""

from functools import partial

import numpy as np
import pyarrow as pa
import pytest
from tritonclient.http import InferenceServerClient, InferInput

from streamtrain import load_model, run_backtest
from streamtrain.demo.simulator import with_report_times
from streamtrain.records.tables import event_times, feature_columns
from streamtrain.registry import operations
from streamtrain.registry.export import export_version, export_warnings
from streamtrain.trainer import spark_workers
from tests.commands import streamtrain
from tests.debezium import write_lines
from tests.entities.shops import COLUMNS, SHOPS, at_shops, is_compromised
from tests.payments import FIRST_HOUR, HOUR, LENIENT, make_config
from tests.replays import register
from tests.rig import Rig
from tests.servers import serving
from tests.streaming import commits, send, train

RECORDS = at_shops(range(14))
SETTINGS = {"schema": SHOPS, "training": {"cold": {"num_round": 20}}}


def scores(client, records):
    raw = [{"shop": record["shop"], "amount": record["amount"]} for record in records]
    return [answer["score"] for answer in client.post("/predict", raw)[1]]


@pytest.mark.parametrize(("delay", "is_on_executors"), [("1h", True), ("30m", False)])
def test_servers_scores_equal_the_backtests_through_kafka(
    tmp_path, kafka, spark, monkeypatch, delay, is_on_executors
):
    config = make_config(tmp_path, kafka=kafka, window={"label_delay": delay}, **SETTINGS)
    expected = run_backtest(pa.Table.from_pylist(RECORDS), config).scores["score"].to_pylist()
    # Each time up to 40 minutes into an hour, whose other payments the server then scores.
    send(config, RECORDS[:3200])
    train(config, spark)
    if is_on_executors:
        monkeypatch.setattr(spark_workers, "SHARD_VALUES", 200)
        monkeypatch.setattr(spark_workers, "DRIVER_VALUES", 0)
    with serving(config) as client:
        assert scores(client, RECORDS[3200:3300]) == pytest.approx(expected[3200:3300], abs=1e-6)
        send(config, RECORDS[3200:3800])
        train(config, spark)
        client.follower.poll()
        assert scores(client, RECORDS[3800:3900]) == pytest.approx(expected[3800:3900], abs=1e-6)
    assert load_model(config).score(RECORDS[3800:3900]) == pytest.approx(
        expected[3800:3900], abs=1e-6
    )
    assert commits(config)[-1].version.entities == ("shop",)


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    rig = Rig(tmp_path_factory.mktemp("shops"), window={"label_delay": "0s"}, **SETTINGS)
    rig.feed(RECORDS)
    return rig


def test_server_takes_the_raw_payment_on_both_protocols_and_names_the_columns(rig):
    bad = next(n for n in range(60) if all(is_compromised(n, hour) for hour in range(10, 14)))
    payments = [{"shop": shop, "amount": 20} for shop in (f"shop-{bad}", "new", None)]
    with serving(rig.config) as client:
        answers = client.post("/predict?explain=true", payments)[1]
        shares = answers[0]["contributions"]
        assert answers[0]["score"] > 0.5 > answers[1]["score"] == answers[2]["score"]
        assert max(shares, key=shares.get) in COLUMNS

        triton = InferenceServerClient(client.address)
        assert [i["name"] for i in triton.get_model_metadata("payments")["inputs"]] == [
            "amount",
            "shop",
        ]
        shops, amounts = InferInput("shop", [2], "BYTES"), InferInput("amount", [2], "FP32")
        shops.set_data_from_numpy(np.array([payment["shop"] for payment in payments[:2]], object))
        amounts.set_data_from_numpy(np.full(2, 20, np.float32))
        found = [
            triton.infer("payments", given).as_numpy("score")
            for given in ([shops, amounts], [amounts])
        ]
        triton.close()
        expected = [answer["score"] for answer in answers]
        assert [*found[0], found[1][0]] == pytest.approx(expected, abs=1e-6)
        assert (client.metric("memory_keys"), client.metric("memory_age_seconds") > 0) == (60, True)


def test_score_warns_of_rows_that_the_memory_has_learned_and_export_says_what_it_lacks(
    rig, tmp_path
):
    with pytest.warns(UserWarning, match="older than the entity memory"):
        load_model(rig.config).score(RECORDS[:5])
    path = write_lines(tmp_path / "old.jsonl", RECORDS[:5])
    said = streamtrain("score", path, "-c", rig.folder / "config.yaml", "--out", tmp_path / "s.pq")
    assert "older than the entity memory" in said.stderr
    export_version(rig.store, None, tmp_path / "m.ubj")
    assert "come from the store's entity memory" in "".join(
        export_warnings(tmp_path / "m.ubj", False)
    )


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


def test_fit_gives_the_streams_columns_and_hands_its_memory_over(tmp_path):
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
    assert "and is used" in done.entities

    def columns(rig, hours):
        rows = rig.sampled().sort_by("id")
        rows = rows.filter(np.isin((event_times(rows) - FIRST_HOUR) // HOUR, hours))
        return np.column_stack(
            [c for c in feature_columns(rows).values() if c.type == pa.float32()]
        )

    np.testing.assert_allclose(
        columns(registered, range(8)), columns(streamed, range(8)), rtol=1e-4
    )
    registered.feed(records[2400:])
    assert registered.commits[0].quality.auc > 0.8
    assert registered.state.live.entities == ("shop",)
