import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamtrain.labels.rules import HINDSIGHT, LabelRules
from streamtrain.records.label_parser import Label
from streamtrain.records.tables import label_table
from streamtrain.store.events import COPY, events_of, joined
from tests.payments import FIRST_HOUR, HOUR, delayed, make_config, payments
from tests.replays import Recorder, replayed

LATE = {
    "schema": {"label_time": "reported_at"},
    "training": {"cold_every": 1},
    "gate": {"label_check": False},
}


def chargebacks(records, delay_of):
    return [delayed(r, delay_of(r)) if r["fraud"] else r | {"fraud": None} for r in records]


@given(st.lists(st.tuples(st.integers(0, 3), st.sampled_from([0.0, 1.0])), min_size=1))
def test_latest_label_stands_in_any_order_and_a_tie_is_positive(reports):
    found = events_of(label_table([Label(time, "a", label, 0, 0, time) for time, label in reports]))
    on_records = [("a", np.nan), ("b", np.nan), ("c", 0)]
    rows = events_of(label_table([Label(0, *each, 0, 0, 0) for each in on_records]))
    rows["kind"], rules = COPY, LabelRules(HOUR, HOUR, HOUR, False, False, 100)
    labels = rules.label_at(rows, joined([found, rows]), HINDSIGHT)
    np.testing.assert_array_equal(labels, [max(reports)[1], np.nan, 0])


@pytest.mark.parametrize("policy", ["incremental", "full", "append"])
@pytest.mark.parametrize("has_id", [True, False])
def test_no_score_depends_on_a_label_that_was_not_yet_available(tmp_path, policy, has_id):
    config = make_config(
        tmp_path,
        schema={"label_time": "reported_at", "id": "payment_id" if has_id else None},
        window={"label_delay": "1h", "label_horizon": "6h", "unlabelled": "negative"},
        training={"policy": policy},
    )
    truth = chargebacks(payments(range(10), 1500), lambda record: record["amount"] % 4)
    cut = "2025-03-01T06:00:00"

    def rewritten(position, record):
        """Another future: what was reported after the cut never is, and other things are."""
        if record.get("reported_at", cut) < cut:
            return record
        is_accused = position % 40 == 0
        later = max(record["time"], f"{cut}.5")
        return record | {"fraud": 1 if is_accused else None, "reported_at": later}

    ours = replayed(truth, config).scores
    theirs = replayed([rewritten(*numbered) for numbered in enumerate(truth)], config).scores
    for hour in range(2, 7):
        assert np.isfinite(ours[FIRST_HOUR + hour * HOUR]).all()
        np.testing.assert_array_equal(*(s[FIRST_HOUR + hour * HOUR] for s in (ours, theirs)))
    assert (ours[FIRST_HOUR + 9 * HOUR] != theirs[FIRST_HOUR + 9 * HOUR]).any()


@pytest.mark.parametrize(("horizon", "is_learned"), [("5h", True), ("2h", False), (None, False)])
def test_late_fraud_is_learned_within_the_horizon_and_counted_past_it(
    tmp_path, horizon, is_learned
):
    first = payments([0], 2000)
    late_ids = {record["payment_id"] for record in [r for r in first if r["fraud"]][::2]}
    with_late = chargebacks(first, lambda record: 4 if record["payment_id"] in late_ids else 0)
    quiet = [record | {"fraud": None} for record in payments(range(1, 8), 50)]
    window = {"label_horizon": horizon, "unlabelled": "negative"}
    engine = Recorder()
    run = replayed(with_late + quiet, make_config(tmp_path, window=window, **LATE), engine)

    learned = sum(commit.counts.late_labels for commit in run.commits)
    expired = sum(commit.counts.expired_labels for commit in run.commits)
    assert (learned, expired) == ((len(late_ids), 0) if is_learned else (0, len(late_ids)))
    assert engine.rows.labels.sum() == sum(record["fraud"] for record in first) - expired
    assert len(engine.rows.labels) + run.commits[-1].version.comparison.rows == 2000 + 6 * 50


def test_reversed_fraud_is_unlearned(tmp_path):
    first = chargebacks(payments([0], 2000), lambda _: 0)
    fraud = next(record for record in first if record["fraud"])
    reversal = delayed(fraud, 2) | {"fraud": 0}
    quiet = [record | {"fraud": None} for record in payments(range(1, 6), 50)]
    window, engine = {"label_horizon": "5h", "unlabelled": "negative"}, Recorder()
    replayed([*first, reversal, *quiet], make_config(tmp_path, window=window, **LATE), engine)
    assert engine.rows.labels.sum() == sum(bool(record["fraud"]) for record in first) - 1


@pytest.mark.parametrize(("unlabelled", "trained_on"), [("negative", 501), ("drop", 2)])
def test_declined_payment_is_never_taken_for_a_good_one(tmp_path, unlabelled, trained_on):
    """Of the hundred declined, one says that it is good and one that it is a fraud."""
    records = [
        record | {"approved": position >= 100, "fraud": {0: 0, 1: 1, 100: 0}.get(position)}
        for position, record in enumerate(payments([0]))
    ]
    config = make_config(
        tmp_path, schema={"outcome_observed": "approved"}, window={"unlabelled": unlabelled}
    )
    [commit] = replayed(records + payments([1], 5), config).commits
    assert (commit.version.fit.rows, commit.counts.unlabelled) == (trained_on, 600 - trained_on)
