"""Where row work runs. It is always a pure function of a table, whose results merge."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np
import pyarrow as pa

from streamtrain.records.schema import Schema
from streamtrain.records.tables import conformed, window_starts
from streamtrain.store.backends import Store
from streamtrain.store.catalog import Selection

T = TypeVar("T")


class ReduceShards(Protocol):
    def __call__(self, summarise: Callable[[pa.Table], T], merge: Callable[[T, T], T]) -> T: ...


@dataclass(frozen=True)
class Workers:
    """Does the work in this process. The trainer's subclass sends large work to Spark."""

    store: Store
    window_size: int
    schema: Schema

    def rows_of(self, selection: Selection) -> pa.Table:
        rows = conformed(self.store.read_table(selection.file), self.schema)
        if selection.rows == rows.num_rows:
            return rows
        return rows.filter(np.isin(window_starts(rows, self.window_size), selection.windows))

    def each(self, selections: Sequence[Selection], work: Callable[[pa.Table], T]) -> list[T]:
        """The results for each selection's rows, in order."""
        return [work(self.rows_of(selection)) for selection in selections]

    @contextmanager
    def shards(
        self, selections: Sequence[Selection], prepare: Callable[[pa.Table], pa.Table]
    ) -> Iterator[ReduceShards]:
        """The rows in shards, each prepared once. Rows with one id share a shard."""
        rows = prepare(pa.concat_tables(map(self.rows_of, selections)))
        yield lambda summarise, merge: summarise(rows)
