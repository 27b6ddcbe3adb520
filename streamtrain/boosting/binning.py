"""Places some of a feature's bins among the frauds.

XGBoost places bins by weight, so the tails where fraud sits get very few. It gives each value its
own bin if there are few enough, and splits at values that it has seen. So trees that are fitted on
values rounded down to chosen edges treat the true values just as they would the rounded ones.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from streamtrain.boosting.parameters import BINARY_OBJECTIVE, Parameters
from streamtrain.boosting.rows import TrainingRows

# With finer bins, trees fence in single frauds.
_LEAST_ROWS_A_BIN = 16


def binned_by_class(rows: TrainingRows, parameters: Parameters) -> TrainingRows:
    """For a cold fit only: a parent's trees would split between the edges."""
    each = parameters.get("max_bin", 0) // 2
    is_binned = parameters["tree_method"] in ("hist", "auto")
    if parameters["objective"] != BINARY_OBJECTIVE or not is_binned or each < 2:
        return rows
    features, is_fraud = np.array(rows.features, order="F"), rows.labels == 1
    for column, kind in zip(features.T, rows.feature_types, strict=True):
        is_present = ~np.isnan(column)
        if kind != "c" and np.count_nonzero(np.diff(np.sort(column[is_present]))) >= 2 * each:
            classes = (column[is_present & own] for own in (is_fraud, ~is_fraud))
            edges = np.unique(np.concatenate([_quantiles(c, each) for c in classes]))
            column[is_present] = edges[np.searchsorted(edges, column[is_present], "right") - 1]
    return replace(rows, features=np.ascontiguousarray(features))


def _quantiles(values: NDArray[np.float32], most: int) -> NDArray[np.float32]:
    """The least and the greatest value are among them."""
    count = min(most, len(values), len(values) // _LEAST_ROWS_A_BIN + 2)
    return np.sort(values)[np.linspace(0, len(values) - 1, count, dtype=int)]
