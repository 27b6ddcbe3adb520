"""The contract that every engine meets."""

from typing import Protocol

import xgboost

from streamtrain.boosting.parameters import Parameters
from streamtrain.boosting.rows import TrainingRows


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
