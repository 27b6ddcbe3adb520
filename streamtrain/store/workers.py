"""Where row work runs. It is always a pure function of a table, whose results merge."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np
import pyarrow as pa

from streamtrain.records.schema import Schema
from streamtrain.records.tables import conformed, window_starts
from streamtrain.store.catalog import Selection
from streamtrain.store.formats import StoredFile

T = TypeVar("T")

ReadFile = Callable[[StoredFile], pa.Table]


class Shards(Protocol):
    def reduce(self, summarise: Callable[[pa.Table], T], merge: Callable[[T, T], T]) -> T: ...


class Workers(Protocol):
    @property
    def read(self) -> ReadFile:
        """Reads a file of the catalog, wherever it is called."""

    def each(self, selections: Sequence[Selection], work: Callable[[pa.Table], T]) -> list[T]:
        """The results for each selection's rows, in order."""

    def shards(
        self, selections: Sequence[Selection], prepare: Callable[[pa.Table], pa.Table]
    ) -> AbstractContextManager[Shards]:
        """The rows in shards, each prepared once. Rows with one id share a shard."""


@dataclass(frozen=True)
class _OneShard:
    rows: pa.Table

    def reduce(self, summarise: Callable[[pa.Table], T], merge: Callable[[T, T], T]) -> T:
        return summarise(self.rows)


@dataclass(frozen=True)
class LocalWorkers:
    """Does the work in this process."""

    read: ReadFile
    window_size: int
    schema: Schema

    def rows_of(self, selection: Selection) -> pa.Table:
        rows = conformed(self.read(selection.file), self.schema)
        if selection.rows == rows.num_rows:
            return rows
        return rows.filter(np.isin(window_starts(rows, self.window_size), selection.windows))

    def each(self, selections: Sequence[Selection], work: Callable[[pa.Table], T]) -> list[T]:
        return [work(self.rows_of(selection)) for selection in selections]

    @contextmanager
    def shards(
        self, selections: Sequence[Selection], prepare: Callable[[pa.Table], pa.Table]
    ) -> Iterator[Shards]:
        yield _OneShard(prepare(pa.concat_tables(map(self.rows_of, selections))))
