"""What a missed fraud and a wrong decline cost."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamtrain.config.decision import Cost, CostSettings
from streamtrain.records.tables import Floats

Flags = NDArray[np.bool_]

_TIMES_THE_FIXED_COSTS = 100


def at_stake(amounts: Any) -> Floats:
    """For sums of money, to which a missing or negative amount adds nothing."""
    return np.asarray(np.fmax(np.asarray(amounts, np.float32), 0), np.float64)


def cost_of(cost: Cost, amounts: Any) -> Floats:
    return cost.fixed + cost.share * at_stake(amounts)


def large_if_unknown(costs: CostSettings, amounts: Any) -> Any:
    """For decisions. A large amount is one beside which the fixed costs are a hundredth."""
    is_unknown = np.isnan(amounts)
    share = max(costs.fraud.share, costs.wrong_decline.share)
    if not (share and is_unknown.any()):
        return amounts
    fixed = max(costs.fraud.fixed, costs.wrong_decline.fixed) or 1
    return np.where(is_unknown, _TIMES_THE_FIXED_COSTS * fixed / share, amounts)
