"""What a decision rule stops, misses and costs, as totals that merge."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from msgspec.structs import replace

from streamtrain.boosting.model import Scores
from streamtrain.config.decision import DecisionSettings
from streamtrain.decisions.actions import ALLOW, BLOCK, CHECKS, REVIEW, UNDECIDED, Actions
from streamtrain.decisions.costs import Flags, at_stake, cost_of
from streamtrain.decisions.histogram import ScoreHistogram, wilson_interval
from streamtrain.decisions.let_through import pass_chances
from streamtrain.records.tables import Floats
from streamtrain.store.commits.measurements import Money, Quality


class Outcomes(NamedTuple):
    """What is let through on purpose counts by its chance, and not by how the hash fell."""

    is_flagged: Flags
    is_reviewed: Flags
    is_checked: Flags
    """By a review or a challenge, which is taken to stop every fraud and nothing else."""
    passes: Floats
    """The chance that each goes through."""

    @classmethod
    def of(
        cls,
        decision: DecisionSettings,
        flags: Flags,
        overrides: Actions | None,
        is_fraud: Flags,
        amounts: Any,
    ) -> Self:
        passes = pass_chances(decision, flags, amounts, overrides)
        return cls.of_actions(with_overrides(flags, overrides), passes, is_fraud)

    @classmethod
    def of_actions(cls, actions: Actions, passes: Floats, is_fraud: Flags) -> Self:
        is_checked = np.isin(actions, CHECKS)
        passes = passes * ~(is_checked & is_fraud)
        return cls(actions == BLOCK, actions == REVIEW, is_checked, passes)

    def amounts(self, is_fraud: Flags, values: Floats) -> Floats:
        """The fraud that is stopped, the fraud that is missed, and the good money declined."""
        stopped = 1 - self.passes
        shares = (is_fraud * stopped, is_fraud * self.passes, ~is_fraud * stopped)
        return np.array([values @ share for share in shares])

    def losses(self, decision: DecisionSettings, is_fraud: Flags, amounts: Any) -> Floats:
        assert decision.costs is not None
        missed = self.passes * cost_of(decision.costs.fraud, amounts)
        declined = (1 - self.passes) * cost_of(decision.costs.wrong_decline, amounts)
        reviews = self.is_reviewed * review_cost(decision)
        return np.asarray(np.where(is_fraud, missed, declined) + reviews)


def with_overrides(flags: Flags, overrides: Actions | None, passing: int = ALLOW) -> Actions:
    """Each payment's action, before any is let through. `passing` is that of an unflagged one."""
    actions = np.where(flags, BLOCK, passing)
    if overrides is not None:
        actions = np.where(overrides == UNDECIDED, actions, overrides)
    return actions.astype(np.int8)


def review_cost(decision: DecisionSettings) -> float:
    return decision.review.cost if decision.review else 0


@dataclass(frozen=True)
class DecisionTotals:
    counts: Floats
    """Rows, flagged and reviewed ones, caught and missed frauds, and those by squared weights."""
    money: Floats | None = None
    """Fraud stopped and missed, good money declined, the loss, and the reviews' part of it."""
    costs: ScoreHistogram | None = None
    """By score, the cost of letting its frauds through and of declining its good payments."""

    @classmethod
    def of(
        cls,
        decision: DecisionSettings,
        outcomes: Outcomes,
        scores: Scores,
        is_fraud: Flags,
        amounts: Scores | Floats,
        weights: Floats,
        repeats: Floats | int = 1,
    ) -> Self:
        """With `repeats`, each weight is the sum of so many equal rows'."""
        flags, is_reviewed, is_checked, _ = outcomes
        squares = weights**2 / repeats
        is_held = flags | is_checked
        caught, missed = weights[is_fraud & is_held], weights[is_fraud & ~is_held]
        counts = (
            weights,
            weights[flags],
            weights[is_reviewed],
            caught,
            missed,
            squares[is_fraud & is_held],
            squares[is_fraud & ~is_held],
        )
        totals = np.array([part.sum() for part in counts])
        if (costs := decision.costs) is None:
            return cls(totals)
        value = weights * at_stake(amounts)
        cost = weights * np.where(
            is_fraud, cost_of(costs.fraud, amounts), cost_of(costs.wrong_decline, amounts)
        )
        money = [
            *outcomes.amounts(is_fraud, value),
            weights @ outcomes.losses(decision, is_fraud, amounts),
            weights @ is_reviewed * review_cost(decision),
        ]
        return cls(totals, np.array(money), ScoreHistogram.of(scores, is_fraud, weights=cost))

    def __add__(self, other: "DecisionTotals") -> "DecisionTotals":
        if self.costs is None or other.costs is None or self.money is None or other.money is None:
            return DecisionTotals(self.counts + other.counts)
        return DecisionTotals(
            self.counts + other.counts, self.money + other.money, self.costs + other.costs
        )

    def added_to(self, quality: Quality) -> Quality:
        rows, flagged, reviewed, caught, missed, *squares = self.counts.tolist()
        quality = replace(
            quality,
            flag_rate=flagged / rows,
            review_rate=reviewed / rows or None,
            money=self._money(),
        )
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
        stopped, lost, declined, loss, reviews = self.money.tolist()
        return Money(
            stopped,
            lost,
            declined,
            loss,
            float(missed[-1]),
            float(losses[best]),
            threshold,
            reviews,
        )
