"""What becomes of a scored payment: flagged or not, and with what chance it was let through."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamtrain.boosting.model import Model, Scores
from streamtrain.config.decision import Cost, CostSettings, DecisionSettings
from streamtrain.entities.hashing import KeyHasher
from streamtrain.records.tables import Floats

Flags = NDArray[np.bool_]


def at_stake(amounts: Any) -> Floats:
    """A missing or negative amount counts as 0, so that only the fixed costs apply."""
    return np.asarray(np.fmax(np.asarray(amounts, np.float32), 0), np.float64)


def cost_of(cost: Cost, amounts: Any) -> Floats:
    return cost.fixed + cost.share * at_stake(amounts)


def threshold_of(decision: DecisionSettings, model: Model | None) -> float | None:
    if decision.flag_share and model and model.profile:
        return model.profile.threshold_for(decision.flag_share)
    return decision.threshold


def would_flag(decision: DecisionSettings, scores: Scores, amounts: Any, thresholds: Any) -> Flags:
    """With costs, where passing has the higher expected loss (Bahnsen and others, 2013)."""
    if (costs := decision.costs) is None:
        return np.asarray(scores >= thresholds)
    chances = scores.astype(np.float64)
    return np.asarray(
        chances * cost_of(costs.fraud, amounts)
        > (1 - chances) * cost_of(costs.wrong_decline, amounts)
    )


def pass_chances(decision: DecisionSettings, flags: Flags, amounts: Any) -> Floats:
    """Under a cap, a payment whose amount is missing never passes."""
    cap = decision.let_through_below
    may_pass = True if cap is None else np.asarray(amounts, np.float32) <= np.float32(cap)
    return np.where(flags, (decision.let_through or 0.0) * may_pass, 1.0)


def expected_losses(costs: CostSettings, passes: Floats, is_fraud: Flags, amounts: Any) -> Floats:
    """What is let through on purpose counts by its chance, and not by how the hash fell."""
    return np.where(
        is_fraud,
        passes * cost_of(costs.fraud, amounts),
        (1 - passes) * cost_of(costs.wrong_decline, amounts),
    )


def let_through(chances: Floats, ids: Sequence[str | None], secret: bytes) -> tuple[Flags, Floats]:
    """Which are flagged in the end, and their chances, which are 0 without an id or a secret.

    A keyed hash of the id decides, so a retry gets the same answer and nobody can foresee it.
    """
    flagged, chances, hasher = chances < 1, chances.copy(), KeyHasher(secret)
    for at in np.flatnonzero(flagged & (chances > 0)).tolist():
        if ids[at] is None or not secret:
            chances[at] = 0
        else:
            flagged[at] = hasher.of_values(["let through", ids[at]]) >= chances[at] * 2**64
    return flagged, chances
