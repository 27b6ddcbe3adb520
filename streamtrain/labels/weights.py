"""How much a row counts: if it was declined or let through, and while labels are on their way."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from streamtrain.boosting.model import Scores
from streamtrain.labels.rules import LabelRules, Labels
from streamtrain.records.tables import Floats, labels, weights_of, with_column


def weighed(rows: pa.Table, rules: LabelRules) -> pa.Table:
    """Gives records the `weight` that every figure and every fit reads.

    It is how many payments a row stands for: one that passed by chance, also those declined. A
    declined one that had a chance is stood for already, so it has 0, whatever label it may get.
    """
    chances = np.asarray(rows["pass_chance"], np.float64)
    by_chance = (chances > 0) & (chances < 1)
    weights = np.minimum(1 / np.where(by_chance, chances, 1), rules.most_weight)
    return with_column(
        rows, "weight", np.where(by_chance & ~np.asarray(rows["observed"]), 0, weights)
    )


@dataclass(frozen=True)
class Completeness:
    """The share of each class's labels that has come, for one age or for each of some rows."""

    negatives: Floats
    positives: Floats
    hidden: float
    """Of the frauds still to come, the share that passes for negatives meanwhile."""

    def as_reported(self, scores: Scores) -> Scores:
        """The chance of being labelled a fraud by now, given that of being one."""
        frauds = scores * self.positives
        return np.asarray(frauds / (frauds + self._negatives(scores)), np.float32)

    def class_weights(self, labels: Labels) -> Floats:
        """Thins each class by the other's shortfall, which restores their ratio."""
        return np.where(labels == 1, self.negatives, self.positives)

    def purity(self, scores: Scores) -> Floats:
        """The chance that a row that passes for a negative is one."""
        return np.asarray((1 - scores) * self.negatives / self._negatives(scores))

    @property
    def ratio(self) -> float:
        """About how many of the frauds among the labelled rows are known to be frauds."""
        return float(self.positives / self.negatives)

    def _negatives(self, scores: Scores) -> Floats:
        unreported = self.hidden * (1 - self.positives) * scores
        return np.asarray(np.maximum((1 - scores) * self.negatives + unreported, 1e-12))


def weights_in_a_fit(rows: pa.Table, known: Completeness | None) -> Floats:
    """Of sampled rows, with the ratio of the classes that they will have once labels are in."""
    weights = within(most_by_class(rows), rows)
    return weights * (known.class_weights(labels(rows)) if known else 1)


def most_by_class(rows: pa.Table) -> Floats:
    """With few frauds even a capped weight could be more than all the others' together."""
    weights, is_fraud = weights_of(rows), labels(rows) == 1
    classes = (weights[~is_fraud], weights[is_fraud])
    return np.array([max(own.sum() - own.max(initial=0), 1) for own in classes])


def within(most: Floats, rows: pa.Table) -> Floats:
    return np.asarray(np.minimum(weights_of(rows), most[(labels(rows) == 1).astype(int)]))


def purities(rows: pa.Table, known: Completeness, score: Callable[[pa.Table], Scores]) -> Floats:
    """A further factor, for young negatives that score like frauds. Only drawn rows need it."""
    is_doubtful = (labels(rows) == 0) & (known.positives < 1)
    if not is_doubtful.any():
        return np.ones(len(rows))
    scores = np.zeros(len(rows), np.float32)
    scores[is_doubtful] = score(rows.filter(is_doubtful))
    return known.purity(np.nan_to_num(scores))
