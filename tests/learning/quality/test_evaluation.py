import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from streamtrain.decisions import histogram
from streamtrain.decisions.histogram import ScoreHistogram
from streamtrain.learning.quality.evaluation import ScoreTotals, measure

SCORES = st.sampled_from([0, 0.25, 0.5, 0.99999, 1]) | st.floats(0, 1, width=32)


def floats(*values):
    return np.array(values, np.float32)


@given(st.lists(st.tuples(SCORES, st.booleans()), max_size=40), st.integers(0, 40))
def test_binary_figures_equal_scikit_learns_however_the_rows_are_split(rows, cut):
    scores, labels = np.array([*rows, (0.5, 0), (0.5, 1)], np.float32).T
    parts = (
        ScoreTotals.of("binary", scores[at], labels[at]) for at in (slice(cut), slice(cut, None))
    )
    found = measure(sum(parts, ScoreTotals()), review_share=0.1)
    assert found.auc == pytest.approx(metrics.roc_auc_score(labels, scores))
    assert found.average_precision == pytest.approx(metrics.average_precision_score(labels, scores))
    assert found.log_loss == pytest.approx(metrics.log_loss(labels, scores), abs=1e-4)
    assert found.calibration == pytest.approx(scores.sum() / labels.sum(), abs=1e-4)


def test_multiclass_and_regression_figures_equal_scikit_learns():
    random = np.random.default_rng(0)
    scores = random.dirichlet(np.ones(4), 500).astype(np.float32)
    labels = (scores + random.random((500, 4))).argmax(axis=1).astype(np.float32)
    found = measure(ScoreTotals.of("multiclass", scores, labels), 0.1)
    assert found.auc == pytest.approx(metrics.roc_auc_score(labels, scores, multi_class="ovr"))
    assert found.log_loss == pytest.approx(metrics.log_loss(labels, scores), abs=1e-4)
    found = measure(ScoreTotals.of("regression", scores[:, 0], labels), 0.1)
    assert found.rmse == pytest.approx(metrics.root_mean_squared_error(labels, scores[:, 0]))


def test_histogram_over_its_size_limit_stays_close_in_any_order(monkeypatch):
    monkeypatch.setattr(histogram, "MAX_BINS", 20_000)
    random = np.random.default_rng(0)
    scores = random.beta(0.3, 4, 200_000).astype(np.float32)
    labels = random.random(len(scores)) < scores
    whole = ScoreHistogram.of(scores, labels)
    halves = ScoreHistogram.of(scores[1::2], labels[1::2]) + ScoreHistogram.of(
        scores[::2], labels[::2]
    )
    assert len(whole.bins) <= 20_000
    assert (
        whole.auc()
        == halves.auc()
        == pytest.approx(metrics.roc_auc_score(labels, scores), abs=1e-4)
    )


def test_review_budget_splits_a_tie_evenly():
    totals = ScoreTotals.of(
        "binary", floats(0.9, 0.5, 0.5, 0.1), floats(1, 1, 0, 1), floats(10, 40, 7, 50)
    )
    found = measure(totals, review_share=0.5)
    assert (found.review_precision, found.review_recall) == (0.75, 0.5)
    assert (found.fraud_amount_caught, found.fraud_amount) == (30, 100)


@pytest.mark.parametrize("frauds", [8, 80])
def test_interval_covers_the_true_auc(frauds):
    random, labels = np.random.default_rng(0), np.arange(1000) < frauds
    true_auc = 0.92135  # of two unit normals that are 2 apart
    intervals = [
        ScoreHistogram.of(random.normal(10 + 2 * labels), labels).auc_interval() for _ in range(300)
    ]
    assert np.mean([low <= true_auc <= high for low, high in intervals]) >= 0.92
    assert np.mean([high - low for low, high in intervals]) < 0.8 / frauds**0.5


def test_auc_of_one_class_is_undefined():
    found = measure(
        ScoreTotals.of("binary", floats(0.1, 0.2), floats(0, 0)), 0.1, recent_aucs=[0.9]
    )
    assert (found.auc, found.auc_drift, found.average_precision, found.calibration) == (None,) * 4
