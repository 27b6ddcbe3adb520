"""Places half of a feature's bins among the frauds.

XGBoost places bins by weight, so the tails where fraud sits get very few. It gives each value its
own bin if there are few enough, and splits at values that it has seen. So trees that are fitted on
values rounded down to chosen edges treat the true values just as they would the rounded ones.
"""

from dataclasses import replace

import numpy as np

from streamtrain.boosting.parameters import BINARY_OBJECTIVE, Parameters
from streamtrain.boosting.rows import TrainingRows


def binned_by_class(rows: TrainingRows, parameters: Parameters) -> TrainingRows:
    """For a cold fit only: a parent's trees would split between the edges."""
    each = parameters.get("max_bin", 0) // 2
    is_binned = parameters["tree_method"] == "hist" and parameters.get("booster") != "gblinear"
    if parameters["objective"] != BINARY_OBJECTIVE or not is_binned or each < 2:
        return rows
    features, is_fraud = np.array(rows.features, order="F"), rows.labels == 1
    for column, kind in zip(features.T, rows.feature_types, strict=True):
        if kind == "c" or not (is_present := ~np.isnan(column)).any():
            continue
        classes = (np.sort(column[is_present & own]) for own in (is_fraud, ~is_fraud))
        quantiles = [c[np.linspace(0, len(c) - 1, each, dtype=int)] for c in classes if len(c)]
        edges = np.unique(np.concatenate(quantiles))
        column[is_present] = edges[np.searchsorted(edges, column[is_present], "right") - 1]
    return replace(rows, features=np.ascontiguousarray(features))
