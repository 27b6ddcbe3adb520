import pyarrow as pa
import pyarrow.compute as pc
import pytest

from streamtrain import run_backtest
from streamtrain.backtest.report.page import render_report
from streamtrain.records.tables import labels, weights_of
from streamtrain.registry.models import read_model
from tests.payments import as_table, make_config, payments
from tests.rig import Rig, frauds

FIELDS = {"amount": "amount", "outcome_observed": "approved", "pass_chance": "pass_chance"}


def as_decided(records, share):
    """Payments over 100 would be declined, and one in so many of them passes."""
    found = []
    for at, record in enumerate(records):
        has_passed = record["amount"] <= 100 or at % round(1 / share) == 0
        outcome = {"approved": has_passed, "pass_chance": 1 if record["amount"] <= 100 else share}
        found.append(record | outcome | {"fraud": record["fraud"] or None if has_passed else None})
    return found


def test_rows_that_passed_stand_for_the_declined_in_training_and_hold_no_window(tmp_path):
    records = payments(range(12), 2000)
    rig = Rig(
        tmp_path,
        schema=FIELDS,
        window={"label_delay": "0s"},
        training={"reservoir_rows": "all", "cold": {"num_round": 60}},
    )
    decided = as_decided(records, 0.2)
    # A declined payment's label, however it came, must not count beside those that stand for it.
    told = next(
        r for r, truth in zip(decided, records, strict=True) if truth["fraud"] and not r["approved"]
    )
    told["fraud"] = 1
    rig.feed(decided)
    rows, true_frauds = rig.sampled(), len(frauds(records[:22_000]))
    assert not rig.state.held.waiting
    assert set(rows["id"].to_pylist()) == {
        r["payment_id"] for r in decided[:22_000] if r["approved"]
    }
    assert weights_of(rows) @ labels(rows) == pytest.approx(true_frauds, rel=0.2)
    assert labels(rows).sum() < true_frauds / 2
    scores = read_model(rig.store, rig.state.live).score_rows(as_table(records, rig.config))
    assert scores.sum() == pytest.approx(len(frauds(records)), rel=0.3)


@pytest.mark.parametrize("are_labels_apart", [False, True])
def test_backtest_simulates_declining_and_says_what_a_share_costs(tmp_path, are_labels_apart):
    settings = {
        "schema": {"amount": "amount"},
        "window": {"unlabelled": "negative"},
        "training": {"cold": {"num_round": 60}},
    }
    configs = {
        str(share): make_config(
            tmp_path, decision={"threshold": 0.05, "let_through": share}, **settings
        )
        for share in (None, 0, 0.5)
    }
    rows, reports = pa.Table.from_pylist(payments(range(10), 1500)), None
    if are_labels_apart:
        rows, reports = (
            rows.drop_columns("fraud"),
            rows.select(["payment_id", "fraud"]).filter(pc.field("fraud") == 1),
        )
    result = run_backtest(rows, configs.pop("None"), reports, against=configs).result
    every_label, none_pass, half_pass = result.policies
    assert (every_label.declines, none_pass.declines.let_through) == (None, 0)
    assert none_pass.declines.estimated.recall == 0 < none_pass.quality.recall
    assert none_pass.quality.calibration < half_pass.quality.calibration
    seen = half_pass.declines
    assert seen.let_through == pytest.approx(seen.declined, rel=0.3)
    assert seen.estimated.recall_low < half_pass.quality.recall < seen.estimated.recall_high
    assert f"of which {seen.frauds_let_through} were frauds worth" in render_report(result)
