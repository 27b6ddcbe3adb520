"""What can become of a payment."""

from typing import get_args

import numpy as np
from numpy.typing import NDArray

from streamtrain.store.commits.rules import ActionName

ACTIONS: tuple[ActionName, ...] = get_args(ActionName)
"""An action is stored as its place here, so a new one goes last."""
ALLOW, REVIEW, BLOCK, CHALLENGE = range(len(ACTIONS))
UNDECIDED = -1

CHECKS = (REVIEW, CHALLENGE)
"""The actions that figures take to stop every fraud, and nothing else."""
_WEAKEST_FIRST = (REVIEW, CHALLENGE, BLOCK, ALLOW)

Actions = NDArray[np.int8]


def strength(action: int) -> int:
    """Among lists and among rules, the strongest decides."""
    return _WEAKEST_FIRST.index(action)
