"""The store as one page or one command reads it."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import TypeVar

import numpy as np
import pyarrow as pa

from streamtrain.config.settings import Config
from streamtrain.features.aggregates.event_log import EventLog, match
from streamtrain.features.aggregates.key_index import unindexed
from streamtrain.records.hashing import KeyHasher
from streamtrain.records.schema import Schema
from streamtrain.records.tables import event_times
from streamtrain.records.times import micros, now
from streamtrain.store.activity import Source
from streamtrain.store.catalog import RowFile
from streamtrain.store.door import Door
from streamtrain.store.index import IdIndex
from streamtrain.store.logs import StoreLogs
from streamtrain.store.sorted_files import Records
from streamtrain.store.workers import Workers

# A page reads a little of many files, and a bucket takes tens of milliseconds for each.
_FILES_AT_ONCE = 8

T = TypeVar("T")
U = TypeVar("U")


class StoreView:
    """It gives nothing that is erased, even if the trainer has yet to remove it."""

    def __init__(self, config: Config, logs: StoreLogs) -> None:
        self.config = config
        self.logs = logs
        self.store = logs.store
        self.state = logs.commits.state
        self.catalog = logs.ingest.state.catalog
        self.monitoring = logs.ingest.state.monitoring
        self.schema = Schema.of(config)
        self.door = Door.of(self.state)
        self.workers = Workers(self.store, micros(config.window.size), self.schema)
        self.event_log = EventLog(self.store, self.catalog.activity)
        self.layout = self.event_log.state.layout
        """None without an entity, and until a trainer has started with one."""
        # In this order, a file that is indexed meanwhile is found twice and not missed.
        self.unindexed_files = self.catalog.landed_after(self.catalog.indexed_through)
        self.index = IdIndex(self.store, self.catalog.index)
        self._unindexed_events: dict[str, Records] = {}

    @cached_property
    def hasher(self) -> KeyHasher:
        if self.layout:
            return self.layout.log.hasher
        return KeyHasher(self.state.secret, self.config.schema.placeholders)

    @cached_property
    def clock(self) -> int:
        """The stream's time, which is long past if its payments are a replay."""
        return self.logs.ingest.state.clock or self.event_log.state.newest or now()

    def unindexed_events(self, source: str) -> Records:
        """Those that the key index lacks so far."""
        if source not in self._unindexed_events:
            self._unindexed_events[source] = unindexed(self.event_log, source).read(self.event_log)
        return self._unindexed_events[source]

    def admitted(self, events: Records, source: Source) -> Records:
        return events[~match(self.door, events, source).is_erased] if self.door else events

    def rows_at(self, times: Sequence[int]) -> pa.Table:
        """The landed rows of just these times."""

        def read(listed: RowFile) -> pa.Table:
            rows = self.workers.read(listed, times)
            return rows.filter(np.isin(event_times(rows), times))

        tables = at_once(read, self.catalog.files_at(times, self.workers.window_size))
        return self.door.admit(pa.concat_tables([self.workers.no_rows(), *tables]))


def at_once(read: Callable[[T], U], items: Iterable[T]) -> list[U]:
    with ThreadPoolExecutor(_FILES_AT_ONCE) as threads:
        return list(threads.map(read, items))
