"""Measures scores against labels, through tallies that merge."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Self

import numpy as np
from numpy.typing import NDArray

from streamtrain.boosting.model import Scores
from streamtrain.config.settings import Task
from streamtrain.registry.entries import Quality

# Scores within 1 part in 30,000 share a bin, which bounds a histogram whatever the row count.
_DROPPED_BITS = 8


@dataclass(frozen=True)
class ScoreHistogram:
    """Counts of positives and negatives in each occupied bin, by rising score."""

    bins: NDArray[np.uint32]
    positives: NDArray[np.float64]
    negatives: NDArray[np.float64]

    @classmethod
    def of(cls, scores: Scores, is_positive: NDArray[np.bool_]) -> Self:
        # The bits of a float that is not negative sort as the float does.
        bins = np.ascontiguousarray(scores, np.float32).view(np.uint32) >> np.uint32(_DROPPED_BITS)
        return cls._summed(bins, is_positive.astype(float), (~is_positive).astype(float))

    @classmethod
    def _summed(
        cls,
        bins: NDArray[np.uint32],
        positives: NDArray[np.float64],
        negatives: NDArray[np.float64],
    ) -> Self:
        occupied, places = np.unique(bins, return_inverse=True)
        return cls(
            occupied,
            np.bincount(places, positives).astype(float),
            np.bincount(places, negatives).astype(float),
        )

    def __add__(self, other: "ScoreHistogram") -> "ScoreHistogram":
        return self._summed(
            np.concatenate([self.bins, other.bins]),
            np.concatenate([self.positives, other.positives]),
            np.concatenate([self.negatives, other.negatives]),
        )

    def auc(self) -> float | None:
        """None without both a positive and a negative. A tie counts half."""
        pairs = self.positives.sum() * self.negatives.sum()
        outranked = np.cumsum(self.negatives) - self.negatives / 2
        return float(self.positives @ outranked / pairs) if pairs else None


@dataclass(frozen=True)
class Tally:
    rows: int = 0
    squared_error: float = 0
    histograms: tuple[ScoreHistogram, ...] = ()
    """One for a binary task, one for each class of a multiclass one, none for regression."""

    @classmethod
    def of(cls, task: Task, scores: Scores, labels: NDArray[np.float32]) -> Self:
        if task == "regression":
            return cls(len(labels), float(np.square(scores - labels, dtype=np.float64).sum()))
        if task == "binary":
            return cls(len(labels), histograms=(ScoreHistogram.of(scores, labels == 1),))
        one_against_rest = (
            ScoreHistogram.of(column, labels == position)
            for position, column in enumerate(scores.T)
        )
        return cls(len(labels), histograms=tuple(one_against_rest))

    def __add__(self, other: "Tally") -> "Tally":
        if not self.rows or not other.rows:
            return self if self.rows else other
        pairs = zip(self.histograms, other.histograms, strict=True)
        return Tally(
            self.rows + other.rows,
            self.squared_error + other.squared_error,
            tuple(ours + theirs for ours, theirs in pairs),
        )


def measure(tally: Tally, recent_aucs: Sequence[float]) -> Quality:
    if not tally.histograms:
        return Quality(rmse=math.sqrt(tally.squared_error / tally.rows) if tally.rows else None)
    defined = [auc for histogram in tally.histograms if (auc := histogram.auc()) is not None]
    if not defined:
        return Quality()
    auc = fmean(defined)
    return Quality(auc=auc, auc_drift=fmean(recent_aucs) - auc if recent_aucs else None)
