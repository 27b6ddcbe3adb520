"""Which payments the model would flag: by a threshold, by a share of traffic or by costs."""

from typing import Any

import numpy as np

from streamtrain.boosting.model import Model, Scores
from streamtrain.config.decision import CostSettings, DecisionSettings
from streamtrain.decisions.costs import Flags, cost_of, large_if_unknown


def threshold_of(decision: DecisionSettings, model: Model | None) -> float | None:
    if decision.flag_share and model and model.profile:
        return model.profile.threshold_for(decision.flag_share)
    return decision.threshold


def would_flag(decision: DecisionSettings, scores: Scores, amounts: Any, thresholds: Any) -> Flags:
    """With costs, where passing has the higher expected loss (Bahnsen and others, 2013)."""
    if (costs := decision.costs) is None:
        return np.asarray(scores >= (np.nan if thresholds is None else thresholds))
    flags = _is_cheaper_to_decline(costs, scores, amounts)
    # A payment of an unknown amount passes only if it would as a small one and as a large one.
    if (large := large_if_unknown(costs, amounts)) is not amounts:
        flags |= _is_cheaper_to_decline(costs, scores, large)
    return flags


def _is_cheaper_to_decline(costs: CostSettings, scores: Scores, amounts: Any) -> Flags:
    chances = scores.astype(np.float64)
    return np.asarray(
        chances * cost_of(costs.fraud, amounts)
        > (1 - chances) * cost_of(costs.wrong_decline, amounts)
    )
