"""Ranking metrics from a histogram of scores, which merges across shards."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from streamtrain.boosting.model import Scores

# Up to this many distinct scores, each has a bin of its own and every figure is exact.
MAX_BINS = 2**19
_Z_95 = 1.959964


@dataclass(frozen=True)
class ScoreHistogram:
    """By rising score. The bits of a float that is not negative sort as the float does."""

    bins: NDArray[np.uint32]
    dropped_bits: int
    positives: NDArray[np.float64]
    negatives: NDArray[np.float64]
    amounts: NDArray[np.float64]
    """The money in each bin's positives."""

    @classmethod
    def of(
        cls, scores: Scores, is_positive: NDArray[np.bool_], amounts: Scores | None = None
    ) -> Self:
        bits = np.ascontiguousarray(scores, np.float32).view(np.uint32)
        at_stake = is_positive * (0.0 if amounts is None else np.nan_to_num(amounts))
        return cls._summed(bits, 0, np.array([is_positive, ~is_positive, at_stake], float))

    @classmethod
    def _summed(cls, bits: NDArray[np.uint32], dropped: int, sums: NDArray[np.float64]) -> Self:
        shift = np.uint32(dropped)
        bins, places = np.unique(bits >> shift << shift, return_inverse=True)
        sums = np.array([np.bincount(places, column) for column in sums], float)
        if len(bins) > MAX_BINS:
            return cls._summed(bins, dropped + 1, sums)
        return cls(bins, dropped, *sums)

    def __add__(self, other: "ScoreHistogram") -> "ScoreHistogram":
        sums = np.hstack([(h.positives, h.negatives, h.amounts) for h in (self, other)])
        dropped = max(self.dropped_bits, other.dropped_bits)
        return self._summed(np.concatenate([self.bins, other.bins]), dropped, sums)

    def auc(self) -> float | None:
        """The AUC, or None without both a positive and a negative. A tie counts half."""
        if not self.positives.sum() or not self.negatives.sum():
            return None
        return float(self.positives @ _ranks(self.negatives) / self.positives.sum())

    def auc_interval(self) -> tuple[float, float] | None:
        """95%, from DeLong's variance in Wilson's form, which stays open when the AUC is 1."""
        auc, positives, negatives = self.auc(), self.positives.sum(), self.negatives.sum()
        if auc is None or min(positives, negatives) < 2:
            return None
        of_positives = self.positives @ (_ranks(self.negatives) - auc) ** 2
        of_negatives = self.negatives @ (1 - _ranks(self.positives) - auc) ** 2
        variance = of_positives / (positives**2 - positives) + of_negatives / (
            negatives**2 - negatives
        )
        # A few positives that all rank high by luck must not pass for a large sample.
        most = 3 * min(positives, negatives)
        size = min(auc * (1 - auc) / variance, most) if variance > 1e-30 else most
        pull = _Z_95**2 / size
        spread = math.sqrt(pull * auc * (1 - auc) + pull**2 / 4)
        low, high = ((auc + pull / 2 + sign * spread) / (1 + pull) for sign in (-1, 1))
        return max(float(low), 0.0), min(float(high), 1.0)

    def average_precision(self) -> float | None:
        if not self.positives.sum():
            return None
        positives, rows = self.positives[::-1], (self.positives + self.negatives)[::-1]
        return float(positives @ (np.cumsum(positives) / np.cumsum(rows)) / positives.sum())

    def reviewed(self, share: float) -> tuple[int, float, float]:
        """The top-scoring share: its rows, positives and amount. A tie is split evenly."""
        rows = self.positives + self.negatives
        budget = max(1, round(share * rows.sum()))
        above = rows.sum() - np.cumsum(rows)
        taken = np.clip((budget - above) / rows, 0, 1)
        return budget, float(taken @ self.positives), float(taken @ self.amounts)


def _ranks(counts: NDArray[np.float64]) -> NDArray[np.float64]:
    """For each bin, the share of `counts` below it, and half of that within it."""
    return np.asarray((np.cumsum(counts) - counts / 2) / counts.sum())
