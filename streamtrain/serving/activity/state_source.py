"""Where a server gets each checkpoint's states from."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from streamtrain.features.aggregates.stored_states import StoredStates
from streamtrain.store.activity import Table
from streamtrain.store.runs import Run

TableRuns = Mapping[Table, Sequence[Run]]


class StateSource(ABC):
    @abstractmethod
    def open(self, runs: TableRuns) -> StoredStates | None:
        """None while the last ones are better kept, since these cannot be read yet."""

    @property
    def held_bytes(self) -> int:
        """Of the server's own memory."""
        return 0

    @property
    def mapped_bytes(self) -> int:
        return 0
