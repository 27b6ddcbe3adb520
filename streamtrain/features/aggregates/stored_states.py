"""The contract by which a server reads a checkpoint that is too large to hold."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Sequence
from operator import attrgetter

from streamtrain.features.aggregates.series import KeyState, Series
from streamtrain.features.aggregates.states import as_series
from streamtrain.records.keys import Keys
from streamtrain.store.activity import Table
from streamtrain.store.runs import Run

Wanted = tuple[str, int]
"""A table's name, and a key."""

_KEYS_AT_A_TIME = 2000


class StoredStates(ABC):
    """One checkpoint's states: keys in, states out. They never change. Any thread may read them.

    `tests/serving/activity/test_checkpoints.py` holds each kind to the same columns.
    """

    @abstractmethod
    def states(self, wanted: Sequence[Wanted]) -> list[KeyState]:
        """For requests, so it waits little and does not raise."""

    def states_off_the_path(self, wanted: Sequence[Wanted]) -> list[KeyState]:
        """For work that no request waits for."""
        return self.states(wanted)

    def find(self, table: Table, keys: Keys) -> Series | None:
        """For keys that are distinct and in order. None if any cannot be read."""
        states: list[KeyState] = []
        for start in range(0, len(keys), _KEYS_AT_A_TIME):
            some = keys[start : start + _KEYS_AT_A_TIME].tolist()
            states += self.states_off_the_path([(table.name, key) for key in some])
        return None if None in states else as_series(table, [b"".join(filter(None, states))])

    def is_readable(self) -> bool:
        """Whether all of them can be read now."""
        return True


class RunRanges:
    """Which of a run's files may have a key. A key's rows may go on in the next file."""

    def __init__(self, run: Run) -> None:
        self.files = sorted(run.files, key=attrgetter("low", "high"))
        self._lows = [listed.low for listed in self.files]
        self._highs = [listed.high for listed in self.files]

    def places(self, key: int) -> range:
        prefix = key >> 32
        first = end = bisect_left(self._highs, prefix)
        while end < len(self._lows) and self._lows[end] <= prefix:
            end += 1
        return range(first, end)
