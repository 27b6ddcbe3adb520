"""The operations that a config can name as an aggregate's `op`.

To add one, write its class here, and list its name in config/activity.py. The suite in
tests/features/test_operations.py then asks for its query.
"""

from abc import ABC, abstractmethod
from math import inf
from typing import Any, ClassVar

import numpy as np

from streamtrain.features.aggregates.series import Times
from streamtrain.records.tables import Floats
from streamtrain.records.times import SECOND


class Operation(ABC):
    """Sums up any set of events in a few numbers: its state. Sets may merge in any order."""

    name: ClassVar[str]
    empty: ClassVar[tuple[float, ...]]
    """The state of no event."""

    @abstractmethod
    def update(self, values: Floats, times: Times) -> list[Any]:
        """The state of each event alone, as a column for each of its numbers."""

    @abstractmethod
    def merge(self, states: Floats) -> Floats:
        """Merges states along the first axis. The last axis has each state's numbers."""

    @abstractmethod
    def read(self, state: Any, moment: Any, span: int) -> Any:
        """The aggregate's value. `state` unpacks to its numbers: of one key, or arrays of many."""


class Count(Operation):
    name = "count"
    empty = (0.0,)

    def update(self, values: Floats, times: Times) -> list[Any]:
        return [np.ones(len(values))]

    def merge(self, states: Floats) -> Floats:
        return np.asarray(states.sum(axis=0))

    def read(self, state: Any, moment: Any, span: int) -> Any:
        return state[0]


class Sum(Count):
    name = "sum"

    def update(self, values: Floats, times: Times) -> list[Any]:
        return [values]


class Mean(Operation):
    name = "mean"
    empty = (0.0, 0.0)

    def update(self, values: Floats, times: Times) -> list[Any]:
        return [values, np.ones(len(values))]

    def merge(self, states: Floats) -> Floats:
        return np.asarray(states.sum(axis=0))

    def read(self, state: Any, moment: Any, span: int) -> Any:
        total, count = state
        return total / np.where(count > 0, count, np.nan)


class Min(Operation):
    name = "min"
    empty = (inf,)

    def update(self, values: Floats, times: Times) -> list[Any]:
        return [values]

    def merge(self, states: Floats) -> Floats:
        return np.asarray(states.min(axis=0))

    def read(self, state: Any, moment: Any, span: int) -> Any:
        return np.where(np.isinf(state[0]), np.nan, state[0])


class Max(Min):
    name = "max"
    empty = (-inf,)

    def merge(self, states: Floats) -> Floats:
        return np.asarray(states.max(axis=0))


class Last(Operation):
    """Of events at one instant, the greatest value stands, so that their order does not matter."""

    name = "last"
    empty = (-inf, -inf)

    def update(self, values: Floats, times: Times) -> list[Any]:
        return [times, values]

    def merge(self, states: Floats) -> Floats:
        times, values = states[..., 0], states[..., 1]
        latest = times.max(axis=0)
        return np.stack([latest, np.where(times == latest, values, -inf).max(axis=0)], axis=-1)

    def read(self, state: Any, moment: Any, span: int) -> Any:
        time, value = state
        return np.where(moment - time < span, value, np.nan)


class SinceLast(Operation):
    name = "since_last"
    empty = (-inf,)

    def update(self, values: Floats, times: Times) -> list[Any]:
        return [times]

    def merge(self, states: Floats) -> Floats:
        return np.asarray(states.max(axis=0))

    def read(self, state: Any, moment: Any, span: int) -> Any:
        elapsed = moment - state[0]
        return np.where(elapsed < span, elapsed / SECOND, np.nan)


def operation_named(name: str) -> Operation:
    kinds = Operation.__subclasses__()
    for kind in kinds:
        if kind.name == name:
            return kind()
        kinds += kind.__subclasses__()
    raise LookupError(f"no operation is called {name}: upgrade streamtrain")
