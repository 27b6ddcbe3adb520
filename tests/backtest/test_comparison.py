from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import average_precision_score

import streamtrain
from streamtrain import run_backtest
from streamtrain.backtest.differences import Resamples
from streamtrain.backtest.report.verdicts import recommendation
from streamtrain.demo.simulator import CARD_TESTING
from tests.commands import streamtrain_json
from tests.disputes import DisputedRig, at, hour_of_payments
from tests.payments import COSTS, make_config, payments, write_config

DRIFTING = [*payments(range(4), 1500), *payments(range(4, 20), 1500, CARD_TESTING)]
SETTINGS = {
    "schema": {"amount": "amount", "segments": ["online", "merchant"]},
    "decision": {"costs": COSTS},
    "training": {"cold": {"num_round": 40}},
}


def test_contenders_are_compared_on_the_same_rows_in_plain_words(tmp_path):
    pq.write_table(pa.Table.from_pylist(DRIFTING), tmp_path / "p.parquet")
    other = write_config(tmp_path / "other", **SETTINGS, window={"warmup": 3}).rename(
        tmp_path / "slow.yaml"
    )
    arguments = [
        "backtest",
        tmp_path / "p.parquet",
        "-c",
        write_config(tmp_path, **SETTINGS),
        "--against",
        other,
    ]
    arguments += [
        "--vary",
        "training.policy=frozen",
        "--vary",
        "training.seed=1",
        "--vary",
        "schema.features=[amount,merchant],[merchant]",
    ]
    result = streamtrain_json(
        *arguments, "--report", tmp_path / "r.html", "--scores", tmp_path / "s.parquet"
    )
    assert {policy["quality"]["rows"] for policy in result["policies"]} == {17 * 1500}
    verdicts = {
        d["contender"]: d["verdict"]
        for d in result["differences"]
        if d["figure"] == "average_precision"
    }
    assert verdicts.pop("slow") != "better"  # its cold fits come later, which may cost a little
    assert verdicts == {
        "training.policy=frozen": "worse",
        "schema.features=[amount,merchant]": "worse",
        "schema.features=[merchant]": "worse",
        "training.seed=1": "too close to tell",
    }
    assert "version_slow" in pq.read_schema(tmp_path / "s.parquet").names
    first = result["policies"][0]
    assert sum(part["rows"] for part in first["segments"]["merchant"].values()) == 17 * 1500
    assert first["quality"]["money"]["loss"] < first["quality"]["money"]["loss_flagging_nothing"]
    report = (tmp_path / "r.html").read_text()
    assert (
        report.index("Keep incremental")
        < report.index("frozen is worse than incremental")
        < report.index("<table")
    )
    assert "<th>grocery</th>" in report


def test_better_contender_is_recommended_with_what_it_is_worth(tmp_path):
    config = make_config(tmp_path, schema={"amount": "amount"}, training=SETTINGS["training"])
    result = run_backtest(
        pa.Table.from_pylist(DRIFTING), config, policies=["frozen", "incremental"]
    ).result
    assert recommendation(result).startswith(
        "Choose incremental: compared with frozen, its average precision is 0."
    )


def test_resample_has_the_average_precision_of_its_windows():
    random = np.random.default_rng(0)
    starts, scores = random.integers(8, size=500), random.random(500).round(2).astype(np.float32)
    is_fraud, weights = random.random(500) < scores**3, random.choice([1.0, 5.0], 500)
    resamples = Resamples.of(starts, weights)
    expected = [
        average_precision_score(is_fraud, scores, sample_weight=weights * counts[starts])
        for counts in resamples.counts[:5]
    ]
    assert resamples.average_precision(scores, is_fraud)[:5] == pytest.approx(expected)


def test_gain_that_all_comes_after_a_change_is_seen():
    random, starts = np.random.default_rng(0), np.repeat(np.arange(120), 500)
    is_fraud = random.random(len(starts)) < 0.01
    ours = (random.normal(size=len(starts)) + 3 * is_fraud).astype(np.float32)
    theirs = ours - np.float32(3) * (is_fraud & (starts >= 50)) - np.float32(0.1) * is_fraud
    resamples = Resamples.of(starts, np.ones(len(starts)))
    gaps = np.subtract(*(resamples.average_precision(s, is_fraud) for s in (ours, theirs)))
    assert resamples.difference(("a", "b"), "average_precision", gaps[0], gaps).verdict == "better"


def test_contenders_share_one_estimate_of_the_frauds_that_a_file_lacks(tmp_path):
    hours = [hour_of_payments(hour, 300) for hour in range(12)]
    rows = pa.Table.from_pylist([payment for own, _ in hours for payment in own])
    told = [report for _, own in hours for report in own if report["reported_at"] < at(12)]
    config = DisputedRig(tmp_path).config
    blind = replace(config, schema=replace(config.schema, features=("amount",)))
    labels = pa.Table.from_pylist(told)
    [alone] = streamtrain.run_backtest(rows, config, labels).result.policies
    ours, other = streamtrain.run_backtest(
        rows, config, labels, against={"blind": blind}
    ).result.policies
    assert ours.quality.known_share < 0.95
    for figure in ("known_share", "fraud_amount"):
        assert getattr(ours.quality, figure) == pytest.approx(getattr(other.quality, figure))
    nothing = [each.quality.money.loss_flagging_nothing for each in (ours, other)]
    assert nothing[0] == pytest.approx(nothing[1])
    # A poor contender has little say in where those frauds are.
    assert ours.quality.average_precision == pytest.approx(
        alone.quality.average_precision, abs=0.02
    )
