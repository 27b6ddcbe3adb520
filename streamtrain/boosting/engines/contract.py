"""The contract that every engine meets. The trainer and the estimators are both its clients."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, Self

import xgboost

from streamtrain.boosting.judge import Summary
from streamtrain.boosting.parameters import Parameters
from streamtrain.boosting.rows import TrainingRows


class Rows(Protocol):
    @property
    def feature_types(self) -> tuple[str, ...]: ...

    def collect(self) -> TrainingRows: ...

    def sample(self) -> TrainingRows:
        """All the rows, unless there are too many for the driver."""

    def split(self, share: float, seed: int) -> tuple[Self, Self]: ...


@dataclass(frozen=True)
class FitJob:
    rows: Rows
    parameters: Parameters
    start: xgboost.Booster | None = None
    eval_sets: Mapping[str, Rows] = field(default_factory=dict)
    checkpoint_path: str | None = None
    fingerprint: Sequence[str] = ()
    """Tells these rows from any others, so that only their own checkpoints are resumed."""
    summary: Summary = field(default_factory=Summary)
    """The fit fills this in, as XGBoost does its `evals_result`."""


class Engine(Protocol):
    @property
    def name(self) -> str: ...

    def cancel(self) -> None:
        """From another thread: asks the fit in hand to end with a FitError."""

    def fit(self, job: FitJob) -> xgboost.Booster:
        """A new booster: `start`'s rounds, if any, and `num_round` more.

        The same job gives the same booster, and `start` is left as it was.
        """
