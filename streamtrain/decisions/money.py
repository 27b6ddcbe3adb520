"""What a decision rule stops, misses and costs, as totals that merge."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from msgspec.structs import replace

from streamtrain.boosting.model import Scores
from streamtrain.config.decision import DecisionSettings
from streamtrain.decisions.costs import Flags, at_stake, cost_of, expected_losses
from streamtrain.decisions.histogram import ScoreHistogram, wilson_interval
from streamtrain.decisions.let_through import pass_chances
from streamtrain.records.tables import Floats
from streamtrain.store.commits.measurements import Money, Quality


@dataclass(frozen=True)
class DecisionTotals:
    counts: Floats
    """Rows and flagged rows, caught and missed frauds, and the last two by squared weights."""
    money: Floats | None = None
    """Fraud stopped and missed, good money declined, and the loss."""
    costs: ScoreHistogram | None = None
    """By score, the cost of letting its frauds through and of declining its good payments."""

    @classmethod
    def of(
        cls,
        decision: DecisionSettings,
        flags: Flags,
        scores: Scores,
        is_fraud: Flags,
        amounts: Scores,
        weights: Floats,
    ) -> Self:
        caught, missed = weights[is_fraud & flags], weights[is_fraud & ~flags]
        counts = (weights, weights[flags], caught, missed, caught**2, missed**2)
        totals = np.array([part.sum() for part in counts])
        if (costs := decision.costs) is None:
            return cls(totals)
        passes, value = pass_chances(decision, flags, amounts), weights * at_stake(amounts)
        cost = weights * np.where(
            is_fraud, cost_of(costs.fraud, amounts), cost_of(costs.wrong_decline, amounts)
        )
        outcomes = (is_fraud * (1 - passes), is_fraud * passes, ~is_fraud * (1 - passes))
        money = [
            *(value @ share for share in outcomes),
            weights @ expected_losses(costs, passes, is_fraud, amounts),
        ]
        return cls(totals, np.array(money), ScoreHistogram.of(scores, is_fraud, weights=cost))

    def __add__(self, other: "DecisionTotals") -> "DecisionTotals":
        if self.costs is None or other.costs is None or self.money is None or other.money is None:
            return DecisionTotals(self.counts + other.counts)
        return DecisionTotals(
            self.counts + other.counts, self.money + other.money, self.costs + other.costs
        )

    def added_to(self, quality: Quality) -> Quality:
        rows, flagged, caught, missed, *squares = self.counts.tolist()
        quality = replace(quality, flag_rate=flagged / rows, money=self._money())
        if not (frauds := caught + missed):
            return quality
        # Wilson's interval, for as many frauds as would give the weighted estimate's variance.
        recall = caught / frauds
        variance = ((1 - recall) ** 2 * squares[0] + recall**2 * squares[1]) / frauds**2
        size = recall * (1 - recall) / variance if variance else frauds**2 / sum(squares)
        low, high = wilson_interval(recall, size)
        return replace(quality, recall=recall, recall_low=low, recall_high=high)

    def _money(self) -> Money | None:
        if self.costs is None or self.money is None:
            return None
        # With each bin's score as the threshold, and last with one above them all.
        missed = np.r_[0, np.cumsum(self.costs.positives)]
        losses = missed + np.r_[np.cumsum(self.costs.negatives[::-1])[::-1], 0]
        best = len(losses) - 1 - int(np.argmin(losses[::-1]))
        threshold = (
            float(self.costs.bins.view(np.float32)[best]) if best < len(losses) - 1 else None
        )
        stopped, lost, declined, loss = self.money.tolist()
        return Money(
            stopped, lost, declined, loss, float(missed[-1]), float(losses[best]), threshold
        )
