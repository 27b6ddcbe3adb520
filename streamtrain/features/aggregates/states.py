"""A table's states in the store: runs of files in the order of the keys, the later overruling."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamtrain.features.aggregates.series import Series, state_type
from streamtrain.features.aggregates.tables import aggregator_of
from streamtrain.records.key_sets import order_by
from streamtrain.records.keys import Keys
from streamtrain.store import paths
from streamtrain.store.activity import Table
from streamtrain.store.backends import Store
from streamtrain.store.key_ranges import KeyRange
from streamtrain.store.runs import Run
from streamtrain.store.sorted_files import Records, SortedFile, SortedFiles, concatenated, prefixes

# Each run is over this many times all the later ones, so that there are few, with little twice.
_GROWTH = 4
_SMALL_ROWS = 4096


@dataclass(frozen=True)
class StateFiles:
    store: Store
    table: Table

    @cached_property
    def files(self) -> SortedFiles:
        aggregator = aggregator_of(self.table)
        return SortedFiles(
            self.store, paths.ACTIVITY, state_type(aggregator.width, aggregator.dtype)
        )

    def find(self, run: Run, keys: Keys) -> Series:
        return as_series(self.table, [self.files.find(run.files, keys)])

    def read(self, files: Iterable[SortedFile], within: KeyRange | None = None) -> Series:
        """Files of one run."""
        states = as_series(
            self.table, map(self.files.read, within.files(files) if within else files)
        )
        return states[within.has(states.keys)] if within and within.of > 1 else states

    def write(self, states: Series) -> tuple[SortedFile, ...]:
        records = np.zeros(len(states), self.files.dtype)
        records["key"], records["time"] = states.keys, states.times
        records["values"][:, : states.values.shape[1]] = states.values
        return tuple(listed for listed, _ in self.files.write(records, prefixes(states.keys)))


def as_series(table: Table, parts: Iterable[Records | bytes]) -> Series:
    """From stored records, in which each key's rows are in order."""
    aggregator = aggregator_of(table)
    dtype = state_type(aggregator.width, aggregator.dtype)
    arrays = (np.frombuffer(part, dtype) if isinstance(part, bytes) else part for part in parts)
    records = concatenated(arrays, dtype)
    values = records["values"][:, : aggregator.width]
    states = Series(*map(np.ascontiguousarray, (records["key"], records["time"], values)))
    is_in_order = (states.keys[1:] >= states.keys[:-1]).all()
    return states if is_in_order else states[order_by(states.keys)]


def first_merged(runs: Sequence[Run]) -> int:
    """The place of the first of the runs that the next checkpoint merges with its own."""
    if not runs:
        return 0
    first, rows = len(runs) - 1, runs[-1].rows
    while first and runs[first - 1].rows <= max(_GROWTH * rows, _SMALL_ROWS):
        first, rows = first - 1, rows + runs[first - 1].rows
    is_alone = first == len(runs) - 1
    return first + (is_alone and rows > _SMALL_ROWS)
