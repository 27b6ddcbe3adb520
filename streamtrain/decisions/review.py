"""Sends people the payments on which a review is expected to save most, within their share."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamtrain.boosting.model import Scores
from streamtrain.config.decision import DecisionSettings
from streamtrain.decisions.actions import REVIEW, UNDECIDED
from streamtrain.decisions.contract import BY_THE_MODEL, NO_RULING, Decider, Payments, Ruling
from streamtrain.decisions.costs import Flags, cost_of, large_if_unknown
from streamtrain.decisions.review_budget import ReviewBudget
from streamtrain.records.tables import Floats
from streamtrain.store.commits.measurements import Stakes

_BINS_A_DOUBLING = 16
# The bar rests on about so many of the latest reviews, and leaves room for chance.
_REVIEWS_POOLED, _AIM = 200, 0.9
_REVIEWED = Ruling.of(REVIEW, BY_THE_MODEL)

Bars = Sequence[tuple[int, float]]
"""Event times, each with what must be at stake for a review from then."""


class ReviewDecider(Decider):
    """Without a budget, it reviews all that are over the bar."""

    def __init__(self, decision: DecisionSettings, bars: Bars, budget: ReviewBudget | None) -> None:
        self._decision = decision
        self._bars = bars
        self._budget = budget

    def decide(self, payments: Payments, so_far: Sequence[Ruling]) -> list[Ruling]:
        given = (payments.scores, payments.amounts, payments.times, self._bars)
        are_over = would_review(self._decision, *given).tolist()
        wanted = [
            is_over and ruling.action == UNDECIDED
            for is_over, ruling in zip(are_over, so_far, strict=True)
        ]
        if self._budget:
            wanted = list(map(self._budget.admits, payments.times, wanted))
        return [_REVIEWED if is_reviewed else NO_RULING for is_reviewed in wanted]


def would_review(
    decision: DecisionSettings, scores: Scores, amounts: Any, times: Any, bars: Bars
) -> Flags:
    """Whether more is at stake than the bar of its time. Before the first bar, none is."""
    if decision.review is None or not bars:
        return np.zeros(len(scores), bool)
    sinces, heights = zip(*bars, strict=True)
    own = np.array([np.nan, *heights])[np.searchsorted(sinces, times, "right")]
    return np.asarray(_stakes(decision, scores, amounts) > np.maximum(own, decision.review.cost))


def stakes_of(decision: DecisionSettings, scores: Scores, amounts: Any) -> Stakes:
    if decision.review is None:
        return Stakes()
    found = _stakes(decision, scores, amounts)
    bins = np.floor(np.log2(found[found > decision.review.cost]) * _BINS_A_DOUBLING)
    return Stakes(int((~np.isnan(found)).sum()), dict(Counter(bins.astype(int).tolist())))


def added(first: Stakes, second: Stakes, weight: float = 1) -> Stakes:
    """`weight` is the first's."""
    counts = Counter(second.counts)
    counts.update({at: count * weight for at, count in first.counts.items() if count > 1e-3})
    return Stakes(first.rows * weight + second.rows, dict(counts))


def pooled(past: Stakes, new: Stakes, decision: DecisionSettings) -> Stakes | None:
    """With the bar that would have kept them within the share."""
    if decision.review is None or not new.rows:
        return None
    room = max(_REVIEWS_POOLED / decision.review.share - new.rows, 0)
    found = added(past, new, min(room / past.rows, 1) if past.rows else 0)
    left, bar = _AIM * decision.review.share * found.rows, decision.review.cost
    for at in sorted(found.counts, reverse=True):
        if (left := left - found.counts[at]) < 0:
            bar = math.pow(2, (at + 1) / _BINS_A_DOUBLING)
            break
    return Stakes(found.rows, found.counts, bar)


def _stakes(decision: DecisionSettings, scores: Scores, amounts: Any) -> Floats:
    """What the better of allowing and blocking is expected to lose."""
    assert decision.costs is not None
    chances = scores.astype(np.float64)
    amounts = large_if_unknown(decision.costs, amounts)
    allowing = chances * cost_of(decision.costs.fraud, amounts)
    return np.asarray(
        np.minimum(allowing, (1 - chances) * cost_of(decision.costs.wrong_decline, amounts))
    )
