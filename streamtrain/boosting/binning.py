"""Places a feature's bins among the frauds, and in the tails of the good rows.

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
# For each class. Activity has dozens of smooth columns, and a fit's time follows its bins.
_COARSE_BINS = 48
_COARSE_WARM_BINS = 64


Edges = dict[int, NDArray[np.float32]]
"""By column, for those that have more values than bins."""


def edges_by_class(rows: TrainingRows, parameters: Parameters, coarse: int = 0) -> Edges:
    """For a cold fit only: a parent's trees would split between the edges.

    The last `coarse` columns get few bins.
    """
    most = parameters.get("max_bin", 0) // 2
    is_binned = parameters["tree_method"] in ("hist", "auto")
    if parameters["objective"] != BINARY_OBJECTIVE or not is_binned or most < 2:
        return {}
    edges, is_fraud = {}, rows.labels == 1
    for at, column in enumerate(np.asfortranarray(rows.features).T):
        is_present = ~np.isnan(column)
        each = most if at < len(rows.feature_types) - coarse else min(most, _COARSE_BINS)
        if rows.feature_types[at] != "c" and len(np.unique(column[is_present])) > 2 * each:
            frauds, goods = (column[is_present & own] for own in (is_fraud, ~is_fraud))
            edges[at] = np.union1d(_quantiles(frauds, each), _towards_the_tails(goods, each))
    return edges


def with_coarse_bins(parameters: Parameters) -> Parameters:
    """For a warm fit beside such columns, unless the user has chosen its bins."""
    if parameters.keys() & {"max_bin", "sketch_eps"} or parameters["tree_method"] == "exact":
        return parameters
    return parameters | {"max_bin": _COARSE_WARM_BINS}


def rounded_down(rows: TrainingRows, edges: Edges) -> TrainingRows:
    """A value under the lowest edge, which a sample has missed, goes in the lowest bin."""
    if not edges:
        return rows
    features = np.array(rows.features, order="F")
    for at, own in edges.items():
        column = features[:, at]
        is_present = ~np.isnan(column)
        column[is_present] = own[np.searchsorted(own[1:], column[is_present], "right")]
    return replace(rows, features=np.ascontiguousarray(features))


def _quantiles(values: NDArray[np.float32], most: int) -> NDArray[np.float32]:
    """The least and the greatest value are among them."""
    count = min(most, len(values), len(values) // _LEAST_ROWS_A_BIN + 2)
    return np.sort(values)[np.linspace(0, len(values) - 1, count, dtype=int)]


def _towards_the_tails(values: NDArray[np.float32], most: int) -> NDArray[np.float32]:
    """Even in log odds, so that a split can tell the rare from the unheard of."""
    if len(values) <= most * _LEAST_ROWS_A_BIN:
        return _quantiles(values, most)
    reach = np.log(len(values) / _LEAST_ROWS_A_BIN)
    bins = len(values) / _LEAST_ROWS_A_BIN / (1 + np.exp(np.linspace(reach, -reach, most - 2)))
    return np.sort(values)[np.r_[0, bins.astype(int) * _LEAST_ROWS_A_BIN, -1]]
