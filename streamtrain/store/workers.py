"""Where row work runs. It is always a pure function of a table, whose results merge."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np
import pyarrow as pa

from streamtrain.records.schema import Schema
from streamtrain.records.tables import (
    as_landed,
    to_table,
    window_starts,
    with_entry,
    with_order,
)
from streamtrain.store import older_formats
from streamtrain.store.backends import Store
from streamtrain.store.catalog import Fact, IdFile, LabelFile, RowFile, Selection
from streamtrain.store.events import Events, events_of

T = TypeVar("T")
U = TypeVar("U")


class ReduceShards(Protocol):
    def __call__(self, summarise: Callable[[pa.Table], T], merge: Callable[[T, T], T]) -> T: ...


@dataclass(frozen=True)
class Workers:
    """Does the work in this process. The trainer's subclass sends large work to Spark."""

    store: Store
    window_size: int
    schema: Schema
    on_progress: Callable[[], object] = lambda: None
    """Called for each file that is read, wherever that happens."""

    @property
    def local(self) -> "Workers":
        """Workers that a task can take with it."""
        return self

    def read(self, listed: RowFile | LabelFile, times: Sequence[int] = ()) -> pa.Table:
        if times and isinstance(listed, RowFile):
            table = listed.read_at(self.store, times)
        else:
            table = self.store.read_table(listed.file)
        self.on_progress()
        if isinstance(listed, LabelFile):
            return table
        table = older_formats.in_order_of_landing(table, listed.entry)
        return as_landed(with_entry(table, listed.entry), self.schema)

    def events(self, listed: Fact) -> Events:
        if isinstance(listed, IdFile):
            return listed.read(self.store)
        return events_of(self.read(listed), listed.entry)

    def no_rows(self) -> pa.Table:
        return with_entry(with_order(to_table([], self.schema), 0, 0), 0)

    def rows_of(self, selection: Selection) -> pa.Table:
        rows = self.read(selection.listed, selection.times)
        if selection.rows == selection.listed.rows:
            return rows
        return rows.filter(np.isin(window_starts(rows, self.window_size), selection.windows))

    def map(self, work: Callable[[U], T], items: Sequence[U], rows: int) -> list[T]:
        """The result for each item, in order. `rows` is about how many they stand for in all."""
        return [work(item) for item in items]

    def each(self, selections: Sequence[Selection], work: Callable[[pa.Table], T]) -> list[T]:
        """The result for each selection's rows, in order."""
        read, rows = self.local.rows_of, sum(selection.listed.rows for selection in selections)
        return self.map(lambda selection: work(read(selection)), selections, rows)

    @contextmanager
    def shards(
        self, selections: Sequence[Selection], prepare: Callable[[pa.Table], pa.Table]
    ) -> Iterator[ReduceShards]:
        """The rows in shards, each prepared once. Rows with one id share a shard."""
        tables = [*map(self.rows_of, selections)] or [self.no_rows()]
        rows = prepare(pa.concat_tables(tables))
        yield lambda summarise, merge: summarise(rows)
