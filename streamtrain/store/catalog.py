"""The files of landed rows and labels, and which of their rows each step takes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

import msgspec
import numpy as np
import pyarrow as pa

from streamtrain.records.tables import event_times, window_starts
from streamtrain.store import paths
from streamtrain.store.backends import Store
from streamtrain.store.commits.entries import StepPlanned
from streamtrain.store.commits.log import CommitState
from streamtrain.store.formats import StoredFile


class RowFile(msgspec.Struct, frozen=True):
    file: StoredFile
    windows: dict[int, int]
    """The file's row count for each window's start."""
    entry: int = 0
    """The ingest entry by which the file's rows had landed."""

    @classmethod
    def write(cls, store: Store, rows: pa.Table, window_size: int) -> Self:
        starts, counts = np.unique(window_starts(rows, window_size), return_counts=True)
        windows = dict(zip(starts.tolist(), counts.tolist(), strict=True))
        return cls(store.write_table(paths.landed(paths.ROWS), rows), windows)


class LabelFile(msgspec.Struct, frozen=True):
    file: StoredFile
    rows: int
    earliest: int
    latest: int
    entry: int = 0

    @classmethod
    def write(cls, store: Store, labels: pa.Table) -> Self:
        file, times = store.write_table(paths.landed(paths.LABELS), labels), event_times(labels)
        return cls(file, len(times), int(times.min()), int(times.max()))


class DeadLetterFile(msgspec.Struct, frozen=True):
    file: StoredFile
    rows: int
    latest: int
    """The wall time at which the last of the file's records was rejected."""

    @classmethod
    def write(cls, store: Store, letters: pa.Table, latest: int) -> Self:
        file = store.write_table(paths.landed(paths.DEAD_LETTERS), letters)
        return cls(file, len(letters), latest)


@dataclass(frozen=True)
class Selection:
    """The rows of one file that fall in some of its windows."""

    file: StoredFile
    windows: tuple[int, ...]
    rows: int


def is_taken(plan: StepPlanned | None, window_start: int, entry: int) -> bool:
    """A step takes every row up to its window and its ingest entry that no earlier step took.

    So a row that lands after its own window's step is taken by the next one.
    """
    return plan is not None and window_start <= plan.window.start and entry <= plan.ingest_entry


def is_done(state: CommitState, window_start: int, entry: int) -> bool:
    """Whether an earlier step, or a registered model's file, has had these rows."""
    is_covered = state.covered is not None and window_start <= state.covered.start
    return is_covered or is_taken(state.last_plan, window_start, entry)


class Catalog(msgspec.Struct, frozen=True):
    rows: list[RowFile] = []
    labels: list[LabelFile] = []

    def next_window(self, after: int | None) -> int | None:
        """The start of the earliest later window that has rows."""
        starts = (start for landed in self.rows for start in landed.windows)
        return min((start for start in starts if after is None or start > after), default=None)

    def select(self, is_wanted: Callable[[int, int], bool]) -> Iterator[Selection]:
        """`is_wanted` is asked with a window's start and an ingest entry."""
        for landed in self.rows:
            if starts := tuple(s for s in landed.windows if is_wanted(s, landed.entry)):
                yield Selection(landed.file, starts, sum(map(landed.windows.__getitem__, starts)))

    def new_rows(self, plan: StepPlanned, state: CommitState) -> list[Selection]:
        return list(self.select(lambda *at: is_taken(plan, *at) and not is_done(state, *at)))
