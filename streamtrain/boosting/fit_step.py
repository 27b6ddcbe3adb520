"""One call to an engine: its rounds, its parent, and what is done to the rows before it."""

import json
from dataclasses import dataclass, replace

import numpy as np
import xgboost

from streamtrain.boosting.parameters import Parameters
from streamtrain.boosting.rows import TrainingRows
from streamtrain.boosting.trees import append_trees, forget_best_iteration, load_booster
from streamtrain.records.keys import uniforms

_FAR_VALUES = {"left": -1e30, "right": 1e30}


@dataclass(frozen=True)
class FitStep:
    parameters: Parameters
    start: xgboost.Booster | None
    share: float = 1
    """The share of the rows that is sampled before the matrix is built."""
    salt: str = ""
    by_gradient: bool = False

    @property
    def missing_as(self) -> float | None:
        return _FAR_VALUES.get(self.parameters.get("default_direction", ""))

    @property
    def changes_rows(self) -> bool:
        return self.share < 1 or self.missing_as is not None

    def prepared(self, rows: TrainingRows, on_margins: bool) -> TrainingRows:
        """With `on_margins` the rows carry the parent's margins, so a fit need not know it."""
        if self.share < 1:
            rows = self._sampled(rows)
        if on_margins and self.start is not None:
            rows = replace(rows, margins=rows.predicted_by(self.start, "margin"))
        if self.missing_as is not None:
            is_far = np.isnan(rows.features) & (np.array(rows.feature_types) == "q")
            rows = replace(
                rows, features=np.where(is_far, np.float32(self.missing_as), rows.features)
            )
        return rows

    def finished(self, fitted: xgboost.Booster, on_margins: bool) -> xgboost.Booster:
        if self.missing_as is not None:
            fitted = _sending_missing_as(self.missing_as, fitted)
        if on_margins and self.start is not None:
            return append_trees(self.start, fitted)
        return forget_best_iteration(fitted)

    def _sampled(self, rows: TrainingRows) -> TrainingRows:
        chances = np.full(len(rows), self.share)
        if self.by_gradient and self.start is not None:
            # Half of the sample is the rows with the largest errors, and stands only for itself.
            errors, top = _errors(rows, self.start), self.share / 2
            is_large = errors > np.quantile(errors, 1 - top)
            chances = np.where(is_large, 1, (self.share - is_large.mean()) / (1 - is_large.mean()))
            rows = replace(rows, weights=(rows.weights / chances).astype(np.float32))
        is_kept = uniforms(rows.keys(), self.salt) < chances
        # A worker with no row would fail the fit.
        return rows[is_kept] if is_kept.any() else rows[:1]


def _errors(rows: TrainingRows, booster: xgboost.Booster) -> np.ndarray:
    predicted = rows.predicted_by(booster)
    if predicted.ndim == 1:
        return np.asarray(np.abs(predicted - rows.labels))
    return np.asarray(1 - predicted[np.arange(len(rows)), rows.labels.astype(int)])


def _sending_missing_as(value: float, booster: xgboost.Booster) -> xgboost.Booster:
    """Each split on a quantity sends a missing value the way that it sends `value`."""
    document = json.loads(booster.save_raw("json"))
    for tree in document["learner"]["gradient_booster"]["model"]["trees"]:
        goes_left = np.float32(value) < np.array(tree["split_conditions"], np.float32)
        kept = np.array(tree["split_type"], bool)
        tree["default_left"] = np.where(kept, tree["default_left"], goes_left).tolist()
    return load_booster(json.dumps(document).encode())
