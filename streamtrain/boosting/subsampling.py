"""BoostKit's auto_subsample: the smallest rate that keeps most of the full rate's gain."""

from collections.abc import Callable

import numpy as np
import xgboost

from streamtrain.boosting.parameters import CLASSIFIER_OBJECTIVES, Parameters
from streamtrain.boosting.rows import TrainingRows

_LEAST_CHANCE = 1e-7


def choose_rate(
    trial: Callable[[float], xgboost.Booster],
    rows: TrainingRows,
    parameters: Parameters,
    start: xgboost.Booster | None,
) -> float:
    """`trial` fits auto_k rounds on a share of the rows."""
    is_classifier = parameters["objective"] in CLASSIFIER_OBJECTIVES

    def loss(predicted: np.ndarray) -> float:
        if not is_classifier:
            return float(np.average((predicted - rows.labels) ** 2, weights=rows.weights))
        chances = predicted if predicted.ndim == 2 else np.column_stack([1 - predicted, predicted])
        right = chances[np.arange(len(rows)), rows.labels.astype(int)]
        return float(np.average(-np.log(np.clip(right, _LEAST_CHANCE, 1)), weights=rows.weights))

    before = loss(_constant(rows, is_classifier) if start is None else rows.predicted_by(start))
    needed = parameters["auto_r"] * (before - loss(rows.predicted_by(trial(1))))
    *lower, highest = sorted(parameters["auto_subsample_ratio"])
    enough = (rate for rate in lower if before - loss(rows.predicted_by(trial(rate))) >= needed)
    return float(next(enough, highest))


def _constant(rows: TrainingRows, is_classifier: bool) -> np.ndarray:
    if not is_classifier:
        return np.full(len(rows), np.average(rows.labels, weights=rows.weights))
    shares = np.bincount(rows.labels.astype(int), rows.weights) / rows.weights.sum()
    return np.tile(shares, (len(rows), 1))
