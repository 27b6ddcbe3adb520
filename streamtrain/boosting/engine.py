"""The contract that every engine meets."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import xgboost
from numpy.typing import NDArray

from streamtrain.boosting.parameters import Parameters
from streamtrain.records.encoding import Matrix


@dataclass(frozen=True)
class TrainingRows:
    features: Matrix
    """NaN is missing."""
    labels: NDArray[np.float32]
    weights: NDArray[np.float32]
    feature_types: tuple[str, ...]
    """For each column "q", a quantity, or "c", a category's code."""


class Engine(Protocol):
    @property
    def name(self) -> str: ...

    def cancel(self) -> None:
        """From another thread: asks the fit in hand to end with a FitError."""

    def fit(
        self, rows: TrainingRows, parameters: Parameters, start: xgboost.Booster | None
    ) -> xgboost.Booster:
        """A new booster: `start`'s rounds, if any, and `num_round` more.

        The same arguments give the same booster, and `start` is left as it was.
        """
