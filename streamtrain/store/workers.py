"""Where row work runs. It is always a pure function of a table, whose results merge."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Protocol, TypeVar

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
from streamtrain.store.catalog import EventFile, Fact, IdFile, LabelFile, RowFile, Selection
from streamtrain.store.events import Events, events_of, joined

T = TypeVar("T")
U = TypeVar("U")


Sent = Iterator[tuple[int, Any]]
"""Messages, each with the number of the next stage's task that it is for."""
Stage = Callable[[int, list[Any]], Sent]
"""It takes its task's number, and that task's messages."""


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
    events_at_a_time: ClassVar[int] = 400_000
    """About the most that one `shuffle` should be given."""
    events_a_task: ClassVar[int] = 500_000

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

    def stream_events(self, listed: EventFile) -> pa.Table:
        self.on_progress()
        return with_entry(self.store.read_table(listed.file), listed.entry)

    def events(self, listed: Fact) -> Events:
        """What the index by id takes of a file."""
        if isinstance(listed, EventFile):
            return joined([])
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

    def tasks_for(self, events: int) -> int:
        return max(math.ceil(events / self.events_a_task), 1)

    def shuffle(
        self, items: Sequence[object], stages: Sequence[Stage], tasks: int, events: int
    ) -> list[Any]:
        """The last stage's messages. The first stage has a task for each item."""
        inboxes: dict[int, list[Any]] = {at: [item] for at, item in enumerate(items)}
        for stage in stages:
            sent = defaultdict(list)
            for number in [*inboxes]:
                for to, message in stage(number, inboxes.pop(number)):
                    sent[to].append(message)
            inboxes = {number: sent[number] for number in range(tasks)}
        return [message for inbox in inboxes.values() for message in inbox]

    def spread(self, work: Callable[[U], T], items: Sequence[U], events: int) -> list[T]:
        """`map`, for work on activity's events."""
        return self.shuffle(items, [partial(_on_one, work)], 1, events)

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


def _on_one(work: Callable[[U], T], _: int, items: list[U]) -> Sent:
    return ((0, work(item)) for item in items)
