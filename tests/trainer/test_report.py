"""`report`, as a monthly review of the model uses it."""

from dataclasses import replace

import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from connectors.errors import UsageError
from streamtrain.batch.chosen_keys import ChosenKeys
from streamtrain.batch.listing import change_list
from streamtrain.decisions.rule_files import WrittenRule, checked_rules
from streamtrain.demo import simulator
from streamtrain.store.commits import actions
from streamtrain.trainer.report.page import render_report
from streamtrain.trainer.report.period import Period
from streamtrain.trainer.report.review import read_review
from tests.commands import streamtrain_json
from tests.disputes import DisputedRig, at, hour_of_payments
from tests.payments import payments
from tests.rig import Rig

SCHEMA = {"segments": ["country"], "incumbent_score": "theirs"}


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    rig = DisputedRig(tmp_path_factory.mktemp("report"), schema=SCHEMA)
    rig.run_hours(14)
    return rig


def test_json_has_the_periods_windows_and_their_money(rig):
    config = rig.folder / "config.yaml"
    found = streamtrain_json("report", "-c", config, "--from", at(3), "--to", at(7))
    windows = found["windows"]
    assert [(w["start"], w["final"]) for w in windows] == [(at(h), h < 5) for h in range(3, 7)]
    frauds = [r for r in rig.reports if r["payment_id"].startswith(("p3-", "p4-", "p5-", "p6-"))]
    assert (
        sum(window["frauds"] for window in windows) == len(frauds) == found["quality"]["positives"]
    )
    missed = sum(window["money"]["fraud_missed"] for window in windows)
    assert found["money"]["fraud_missed"] == pytest.approx(missed)
    assert [step["window_start"] for step in found["steps"]] == [w["start"] for w in windows]
    assert (found["final"], next(iter(found["importance"]))) == (False, "x")
    assert rig.review(at(3), at(5)).final


def test_incumbent_is_measured_beside_ours_on_the_same_payments(rig):
    own = [p for p in rig.payments if at(3) <= p["time"] < at(7)]
    reported = {report["payment_id"] for report in rig.reports}
    truth, theirs = [p["payment_id"] in reported for p in own], [p["theirs"] for p in own]
    review = rig.review(at(3), at(7))
    beside = review.incumbent
    assert min(theirs) < 0
    assert (beside.rows, beside.frauds) == (len(own), sum(truth))
    assert beside.incumbent.auc == pytest.approx(roc_auc_score(truth, theirs))
    exact = average_precision_score(truth, theirs)
    assert beside.incumbent.average_precision == pytest.approx(exact)
    assert beside.ours.auc == pytest.approx(review.quality.auc)


def test_payments_without_the_incumbents_score_are_left_out_of_both_sides(tmp_path):
    rig = DisputedRig(tmp_path, schema=SCHEMA | {"served_score": "s"})
    given = [(0.9, 80, 1), (0.2, 90, 0), (0.1, None, 1), (0.95, None, 0)]
    rig.run_hour(
        [
            {
                "payment_id": str(n),
                "time": at(n / 9),
                "x": 0,
                "amount": 1,
                "s": s,
                "theirs": t,
                "fraud": y,
            }
            for n, (s, t, y) in enumerate(given)
        ]
    )
    beside = rig.review().incumbent
    assert (beside.rows, beside.ours.auc, beside.incumbent.auc) == (2, 1, 0)


def test_page_says_what_is_final_and_shows_segments_features_and_the_incumbent(rig):
    page = render_report(rig.review(), rig.config)
    parts = (
        "not final",
        "provisional",
        "<th>FR</th>",
        "The features that matter",
        "<th>theirs</th>",
    )
    assert [part for part in parts if part not in page] == []
    assert "No payment of this period" in render_report(rig.review(at(99)), rig.config)


@pytest.mark.parametrize(("start", "end"), [("March", None), ("2025-03-02", "2025-03-01")])
def test_period_that_cannot_be_meant_is_refused(start, end):
    with pytest.raises(UsageError, match="--from"):
        Period.of(start, end)


def test_money_needs_no_costs(tmp_path):
    rig = DisputedRig(tmp_path / "a", decision={"costs": None, "threshold": 0.2})
    rig.run_hours(8)
    money, reported = rig.review(at(2)).money, {report["payment_id"] for report in rig.reports}
    frauds = [
        p["amount"] for p in rig.payments if p["payment_id"] in reported and p["time"] > at(2)
    ]
    assert money.fraud_stopped + money.fraud_missed == pytest.approx(sum(frauds))
    assert (min(money.fraud_stopped, money.fraud_missed) > 0, money.loss) == (True, None)


def test_regression_has_its_steps_figures_and_counts_its_rules_matches(tmp_path):
    schema = {"features": ["x"], "categorical": [], "label": "amount", "amount": None}
    window = {"label_horizon": None, "unlabelled": None}
    changes = {"kafka": {"label_topic": None}, "decision": {"costs": None}, "window": window}
    rig = DisputedRig(tmp_path, task="regression", schema=schema, **changes)
    written = [WrittenRule("high", "x > 2", "review")]
    rig.act(actions.RulesApplied(checked_rules(written, rig.config)))
    for hour in range(4):
        rig.run_hour(hour_of_payments(hour)[0])
    review = rig.review()
    assert [(window.final, window.rmse > 0) for window in review.windows] == [(True, True)] * 2
    scored = [payment for payment in rig.payments if payment["time"] >= at(1.5)]
    assert review.rules[0].matched == sum(payment["x"] > 2 for payment in scored)
    assert "RMSE" in render_report(review, rig.config)


@pytest.mark.parametrize("control", ["list", "rule", "trial rule"])
def test_report_urges_a_block_only_until_it_is_made(tmp_path, control):
    def blocks_urged():
        config = replace(rig.config, kafka=None)
        return sum("streamtrain block" in text for text in read_review(config, Period()).attention)

    rig = Rig(tmp_path, schema=simulator.ENTITIES, training={"cold": {"num_round": 30}})
    for hour in range(6):
        burst = simulator.burst(hour, 55)
        ordinary = simulator.at_terminals(payments([hour]), hour)
        rig.feed(sorted([*ordinary, *burst], key=lambda record: record["time"]))
    before = blocks_urged()
    terminal = burst[0]["terminal"]
    if control == "list":
        change_list(rig.config, ChosenKeys(f"terminal={terminal}"), "block")
    else:
        written = [WrittenRule("stop", f'terminal == "{terminal}"', "block", control != "rule")]
        rig.act(actions.RulesApplied(checked_rules(written, rig.config)))
    assert blocks_urged() == before - (control != "trial rule")
