"""Lets a few of the payments that would be flagged pass, so that their labels are learned."""

from typing import Any

import numpy as np

from streamtrain.config.decision import DecisionSettings
from streamtrain.decisions.actions import BLOCK, UNDECIDED, Actions
from streamtrain.decisions.costs import Flags
from streamtrain.records.hashing import KeyHasher
from streamtrain.records.tables import Floats


def pass_chances(
    decision: DecisionSettings, flags: Flags, amounts: Any, overrides: Actions | None = None
) -> Floats:
    """What a list or rule blocks never passes, nor under a cap does a missing amount."""
    cap = decision.let_through_below
    may_pass = True if cap is None else np.asarray(amounts, np.float32) <= np.float32(cap)
    chances = np.where(flags, (decision.let_through or 0.0) * may_pass, 1.0)
    if overrides is None:
        return chances
    return np.where(overrides == UNDECIDED, chances, overrides != BLOCK)


def is_let_through(hasher: KeyHasher, record_id: str, chance: float) -> bool:
    """A keyed hash of the id decides, so a retry gets the same answer and nobody can foresee it."""
    return hasher.of_values(["let through", record_id]) < chance * 2**64
