"""The files of landed rows, labels, the id index and activity, by window or by ingest entry."""

import threading
from bisect import bisect_left, bisect_right, insort
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, takewhile
from typing import Literal, Self, cast

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamtrain.records.streams import SharedKey
from streamtrain.records.tables import event_times, window_starts
from streamtrain.store import paths
from streamtrain.store.activity import ActivityState
from streamtrain.store.backends import Store
from streamtrain.store.cutoffs import EVERY_ENTRY, Cutoff, Cutoffs, is_taken
from streamtrain.store.events import EVENT, SHORT_EVENT, Events, as_type, is_an_outcome
from streamtrain.store.formats import StoredFile
from streamtrain.store.parquet import Footer
from streamtrain.store.sorted_files import SortedFile

IndexKind = Literal["records", "labels", "labels_by_time", "decisions"]


class RowFile(msgspec.Struct, frozen=True):
    file: StoredFile
    windows: dict[int, int]
    """The file's row count for each window's start."""
    entry: int
    """The ingest entry by which the file's rows had landed."""
    earliest: int
    latest: int
    footer: Footer | None = None
    """Without one, the file is read whole."""

    @classmethod
    def write(cls, store: Store, rows: pa.Table, window_size: int, entry: int = 0) -> Self:
        starts, counts = np.unique(window_starts(rows, window_size), return_counts=True)
        windows, times = dict(zip(starts.tolist(), counts.tolist(), strict=True)), event_times(rows)
        file, footer = store.write_rows(paths.landed(paths.ROWS), rows)
        return cls(file, windows, entry, int(times.min()), int(times.max()), footer)

    def read_at(self, store: Store, times: Sequence[int]) -> pa.Table:
        """The rows of these times, and perhaps others."""
        return store.read_rows_at(self.file, self.footer, times)

    @property
    def rows(self) -> int:
        return sum(self.windows.values())

    @property
    def main_window(self) -> int:
        return max(self.windows, key=self.windows.__getitem__)


def label_ages(labels: pa.Table) -> NDArray[np.int64]:
    """What retention goes by. A table's old row is as young as the change that brought it."""
    return np.asarray(np.maximum(event_times(labels), labels["sent_at"]))


class LabelFile(msgspec.Struct, frozen=True):
    file: StoredFile
    rows: int
    earliest: int
    latest: int
    entry: int = 0
    has_only_outcomes: bool = False
    """What streams say of outcomes is kept with the labels, since it decides them."""

    @classmethod
    def write(cls, store: Store, labels: pa.Table, entry: int = 0) -> Self:
        file, times = store.write_table(paths.landed(paths.LABELS), labels), event_times(labels)
        span = (int(times.min()), int(label_ages(labels).max()))
        return cls(file, len(times), *span, entry, bool(is_an_outcome(labels["feed"]).all()))


class EventFile(msgspec.Struct, frozen=True):
    """Events of one of the further streams."""

    file: StoredFile
    stream: str
    keys: tuple[SharedKey, ...]
    """So that they can be erased, whatever a later config says of the stream."""
    rows: int
    earliest: int
    latest: int
    entry: int = 0
    footer: Footer | None = None

    @classmethod
    def write(
        cls,
        store: Store,
        events: pa.Table,
        stream: str,
        keys: tuple[SharedKey, ...],
        entry: int = 0,
    ) -> Self:
        file, footer = store.write_rows(paths.landed(paths.EVENTS), events)
        times = event_times(events)
        earliest, latest = int(times.min()), int(times.max())
        return cls(file, stream, keys, len(times), earliest, latest, entry, footer)

    def read_at(self, store: Store, times: Sequence[int]) -> pa.Table:
        """The events of these times, and perhaps others."""
        return store.read_rows_at(self.file, self.footer, times)


class DeadLetterFile(msgspec.Struct, frozen=True):
    file: StoredFile
    rows: int
    earliest: int
    latest: int
    """With `earliest`, the wall times at which the file's records were rejected."""

    @classmethod
    def write(cls, store: Store, letters: pa.Table, earliest: int, latest: int) -> Self:
        file = store.write_table(paths.landed(paths.DEAD_LETTERS), letters)
        return cls(file, len(letters), earliest, latest)


class IdFile(msgspec.Struct, frozen=True):
    """The events of records whose rows have been dropped, and whose ids are still remembered."""

    file: StoredFile
    rows: int
    latest: int
    entry: int

    @classmethod
    def write(cls, store: Store, events: Events) -> Self:
        table = pa.table({name: events[name].copy() for name in SHORT_EVENT.names or ()})
        file = store.write_table(paths.landed(paths.IDS), table)
        return cls(file, len(events), int(events["time"].max()), int(events["entry"].max()))

    def read(self, store: Store) -> Events:
        return self.events_in(store.read_table(self.file))

    @staticmethod
    def events_in(table: pa.Table) -> Events:
        events = np.empty(len(table), SHORT_EVENT)
        for name in table.column_names:
            events[name] = table[name]
        return as_type(events, EVENT)


class IndexFile(SortedFile, frozen=True):
    kind: IndexKind
    earliest: int
    latest: int
    entry: int
    """The last ingest entry that the file's events came from."""
    indexed_at: int
    """The stream time at which the latest of them was indexed."""
    is_short: bool = True


@dataclass(frozen=True)
class Selection:
    """The rows of one file that fall in some of its windows."""

    listed: RowFile
    windows: tuple[int, ...]
    times: tuple[int, ...] = ()
    """If there are any, rows of other times may be left out."""

    @property
    def rows(self) -> int:
        return sum(map(self.listed.windows.__getitem__, self.windows))


class _FileList(msgspec.Struct, frozen=True):
    rows: list[RowFile] = []
    labels: list[LabelFile] = []
    ids: list[IdFile] = []
    index: list[IndexFile] = []
    indexed_through: int = 0
    activity: ActivityState = ActivityState()
    events: list[EventFile] = []


Fact = RowFile | LabelFile | IdFile | EventFile
"""The files that the index and activity are built from."""
Listed = Fact | IndexFile


class Catalog:
    """Changes in place, so that no step or batch costs more for the files that it does not touch.

    A step is safe beside ingest, which only adds files that the step's plan does not cover.
    """

    def __init__(
        self,
        files: Iterable[Listed] = (),
        indexed_through: int = 0,
        activity: ActivityState | None = None,
    ) -> None:
        self.activity = activity or ActivityState()
        self._sizes: Counter[int] = Counter()
        self.indexed_through = indexed_through
        """The index has the rows and labels of every ingest entry up to this one."""
        self._lock = threading.Lock()
        self._rows: dict[str, RowFile] = {}
        self._others: dict[str, LabelFile | IdFile | IndexFile | EventFile] = {}
        self._by_window: dict[int, dict[str, RowFile]] = {}
        self._starts: list[int] = []
        self._by_entry: list[tuple[int, str]] = []
        self.change(files, ())

    def stored(self) -> _FileList:
        return _FileList(
            self.rows,
            self.labels,
            self.ids,
            self.index,
            self.indexed_through,
            self.activity,
            self.events,
        )

    @classmethod
    def from_stored(cls, stored: object) -> Self:
        found = msgspec.convert(stored, _FileList, str_keys=True)
        files: list[Listed] = [*found.rows, *found.labels, *found.ids, *found.index, *found.events]
        return cls(files, found.indexed_through, found.activity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Catalog) and self.stored() == other.stored()

    def __contains__(self, path: str) -> bool:
        return path in self._rows or path in self._others

    @property
    def rows(self) -> list[RowFile]:
        with self._lock:
            return list(self._rows.values())

    @property
    def labels(self) -> list[LabelFile]:
        with self._lock:
            return [listed for listed in self._others.values() if isinstance(listed, LabelFile)]

    @property
    def events(self) -> list[EventFile]:
        with self._lock:
            return [listed for listed in self._others.values() if isinstance(listed, EventFile)]

    @property
    def ids(self) -> list[IdFile]:
        with self._lock:
            return [listed for listed in self._others.values() if isinstance(listed, IdFile)]

    @property
    def index(self) -> list[IndexFile]:
        with self._lock:
            return [listed for listed in self._others.values() if isinstance(listed, IndexFile)]

    @property
    def files(self) -> list[Listed]:
        with self._lock:
            return [*self._rows.values(), *self._others.values()]

    @property
    def window_rows(self) -> dict[int, int]:
        with self._lock:
            return dict(self._sizes)

    def drop_index(self) -> None:
        self.change((), [listed.file.path for listed in self.index])
        self.indexed_through = 0

    def row_file(self, path: str) -> RowFile | None:
        return self._rows.get(path)

    def change(self, added: Iterable[Listed], removed: Iterable[str]) -> None:
        with self._lock:
            for path in removed:
                self._remove(path)
            for listed in added:
                self._add(listed)

    def next_window(self, after: int | None) -> int | None:
        """The start of the earliest later window that has rows."""
        with self._lock:
            at = 0 if after is None else bisect_right(self._starts, after)
            return self._starts[at] if at < len(self._starts) else None

    def windows_after(self, after: int | None) -> Iterator[int]:
        while (after := self.next_window(after)) is not None:
            yield after

    def windows_up_to(self, start: int, most: int) -> list[int]:
        with self._lock:
            at = bisect_right(self._starts, start)
            return self._starts[max(at - most, 0) : at]

    def files_in(self, window_start: int) -> list[RowFile]:
        with self._lock:
            return list(self._by_window.get(window_start, {}).values())

    def files_at(self, times: Iterable[int], window_size: int) -> list[RowFile]:
        """Those that may have rows of these times."""
        files = {
            listed.file: listed
            for instant in set(times)
            for listed in self.files_in(instant - instant % window_size)
            if listed.earliest <= instant <= listed.latest
        }
        return list(files.values())

    def landed_after(self, entry: int) -> list[Fact]:
        """The files from later ingest entries, in their order."""
        with self._lock:
            later = self._by_entry[bisect_left(self._by_entry, (entry + 1, "")) :]
            return [self._rows.get(path) or cast(Fact, self._others[path]) for _, path in later]

    def new_rows(self, taken: Cutoffs, cutoff: Cutoff) -> list[Selection]:
        """The rows under `cutoff` that have not been taken."""
        last = taken[-1] if taken else Cutoff(-(2**63), EVERY_ENTRY)
        starts = takewhile(lambda start: start <= cutoff.window, self.windows_after(last.window))
        files = chain(*map(self.files_in, starts), self.landed_after(last.entry))
        selections = []
        for listed in {f.file: f for f in files if isinstance(f, RowFile)}.values():
            due = (s for s in listed.windows if s <= cutoff.window and listed.entry <= cutoff.entry)
            if new := tuple(s for s in due if not is_taken(taken, s, listed.entry)):
                selections.append(Selection(listed, new))
        return selections

    def _add(self, listed: Listed) -> None:
        path = listed.file.path
        if not isinstance(listed, IndexFile):
            insort(self._by_entry, (listed.entry, path))
        if not isinstance(listed, RowFile):
            self._others[path] = listed
            return
        self._rows[path] = listed
        self._sizes.update(listed.windows)
        for start in listed.windows:
            if start not in self._by_window:
                insort(self._starts, start)
            self._by_window.setdefault(start, {})[path] = listed

    def _remove(self, path: str) -> None:
        listed = self._rows.pop(path, None) or self._others.pop(path, None)
        if isinstance(listed, Fact):
            del self._by_entry[bisect_left(self._by_entry, (listed.entry, path))]
        for start, rows in listed.windows.items() if isinstance(listed, RowFile) else ():
            del self._by_window[start][path]
            self._sizes[start] -= rows
            if not self._by_window[start]:
                del self._sizes[start]
                del self._by_window[start], self._starts[bisect_left(self._starts, start)]
