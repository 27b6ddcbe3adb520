"""The event log: each event's time, hashed keys and few numbers, in files by time and then by id.

These are the facts that activity is a function of. They are small, and outlive the landed rows.
The key index and the rows' columns are files of the same make, so this lists those too.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
from msgspec.structs import asdict, replace

from streamtrain.features.aggregates.series import Mask
from streamtrain.records.aggregates import LABELS, PAYMENTS
from streamtrain.records.key_sets import order_by
from streamtrain.records.keys import Keys, float_bits, mix
from streamtrain.records.spans import Spans, in_spans
from streamtrain.records.times import EARLIEST, NEVER
from streamtrain.store import paths
from streamtrain.store.activity import COLUMNS, ActivityFile, ActivityState, LogLayout, Source
from streamtrain.store.backends import Store
from streamtrain.store.door import Door, Match
from streamtrain.store.events import OF_A_FEED
from streamtrain.store.sorted_files import (
    Records,
    SortedFiles,
    clear_cache,
    concatenated,
    keep_cached,
    prefixes,
)

WITH_ID, WITHOUT_ID = range(2)
"""The kinds of event. Without an id, a hash of its time and amount is its `key`."""
FILE_RECORDS = 65_536
_FOLDERS = (paths.EVENT_LOG, paths.ACTIVITY)

Chosen = Callable[[Records], Mask]


@lru_cache
def record_type(kind: str, keys: int, measures: int = 0) -> np.dtype[Any]:
    """An event that follows a payment has that payment's id as its `key`."""
    fields: list[Any] = [("key", "<u8"), ("time", "<i8")]
    if kind == LABELS:
        fields += [("sent_at", "<i8"), ("offset", "<i8"), ("entry", "<u4"), ("label", "<f4")]
        fields += [*OF_A_FEED, ("paid_at", "<i8")]
    elif kind != PAYMENTS:
        fields += [("identity", "<u8"), ("paid_at", "<i8")]
    fields += [("amount", "<f4"), ("batch", "<u4"), ("keys", "<u8", (keys,))]
    return np.dtype([*fields, ("measures", "<f8", (measures,)), ("kind", "<u4"), ("check", "<u4")])


def type_of(source: Source) -> np.dtype[Any]:
    return record_type(source.name, len(source.keys), len(source.measures))


def conformed(events: Records, written: ActivityFile | Source, source: Source) -> Records:
    """An event from before a key or a measure was added has none for it."""
    if (written.keys, written.measures) == (source.keys, source.measures):
        return events
    records = np.zeros(len(events), type_of(source))
    records["measures"] = [1 if name == source.plain_count else np.nan for name in source.measures]
    for name in set(events.dtype.names or ()) - {"keys", "measures"}:
        records[name] = events[name]
    for name in ("keys", "measures"):
        had = getattr(written, name)
        for at, own in enumerate(getattr(source, name)):
            if own in had:
                records[name][:, at] = events[name][:, had.index(own)]
    return records


def content_key(times: Records, amounts: Records) -> Keys:
    return mix(times.astype(np.uint64), float_bits(amounts))


def counted(events: Records, exclusions: Spans) -> Records:
    return events[~in_spans(events["time"], exclusions)] if exclusions else events


def match(door: Door, events: Records, source: Source) -> Match:
    """Which of a source's events are erased."""
    keys = dict(zip(source.keys, events["keys"].T, strict=True))
    if source.follows:
        return door.match_hashed(events["key"], True, events["paid_at"], keys.items())
    if source.name == PAYMENTS:
        has_id = events["kind"] == WITH_ID
        return door.match_hashed(events["key"], has_id, events["time"], keys.items())
    # Its own ids are not those of payments.
    shared = [(key.in_payments, keys[key.own]) for key in source.shared if key.own in keys]
    return door.match_hashed(events["key"], False, events["time"], shared)


@dataclass
class EventLog:
    """A working copy of the state. It writes files, which count once its `state` is logged."""

    store: Store
    state: ActivityState
    on_progress: Callable[[], object] = lambda: None
    written: set[str] = field(default_factory=set)

    @property
    def layout(self) -> LogLayout:
        assert self.state.layout is not None
        return self.state.layout.log

    def source(self, kind: str) -> Source:
        return self.layout.every_source[kind]

    def source_of(self, listed: ActivityFile) -> Source:
        """As the file's events were written."""
        return replace(self.source(listed.kind), keys=listed.keys, measures=listed.measures)

    def files(self, kind: str, start: int = EARLIEST, end: int = NEVER) -> list[ActivityFile]:
        """Those that may have a record from `start` through `end`."""
        own = (listed for listed in self.state.files if listed.kind == kind and not listed.by)
        return [listed for listed in own if listed.latest >= start and listed.earliest <= end]

    def only(self, files: Iterable[ActivityFile] = ()) -> "EventLog":
        """What a task takes along: the layout, and no more of the listing than it needs."""
        state = ActivityState(
            self.state.layout, tuple(files), replace(self.state.checkpoint, runs={})
        )
        return EventLog(self.store, state, self.on_progress)

    def read_as_written(self, listed: ActivityFile) -> Records:
        self.on_progress()
        return self._sorted(listed).read(listed)

    def read(
        self, kind: str, files: Iterable[ActivityFile], chosen: Chosen | None = None
    ) -> Records:
        source, parts = self.source(kind), []
        for listed in files:
            events = conformed(self.read_as_written(listed), listed, source)
            parts.append(events.compress(chosen(events)) if chosen else events)
        return self.joined(kind, parts)

    def find(self, kind: str, files: Sequence[ActivityFile], ids: Keys) -> Records:
        source = self.source(kind)
        parts = (conformed(self._sorted(f[0]).find(f, ids), f[0], source) for f in alike(files))
        return self.joined(kind, parts)

    def joined(self, kind: str, parts: Iterable[Records]) -> Records:
        return concatenated(parts, type_of(self.source(kind)))

    def write(self, kind: str, events: Records, source: Source | None = None) -> list[ActivityFile]:
        """`source` has the events' keys, if not the layout's."""
        source = source or self.source(kind)
        files = SortedFiles(self.store, paths.EVENT_LOG, events.dtype, kind)
        return self.write_by_time(files, events, source)

    def write_by_time(
        self, files: SortedFiles, records: Records, source: Source, column_set: int = 0
    ) -> list[ActivityFile]:
        """Events or rows' columns, in files that each have one stretch of time."""
        order, added = order_by(records["time"]), []
        for start in range(0, len(order), FILE_RECORDS):
            part = records.take(order[start : start + FILE_RECORDS])
            for listed, _ in files.write(part, prefixes(part["key"])):
                added.append(listing(listed, part, source, column_set=column_set))
        self.add(added)
        return added

    def add(self, files: Iterable[ActivityFile]) -> None:
        """Files that were written for this change, here or by a task."""
        files = tuple(files)
        self.written.update(listed.file.path for listed in files)
        self.update(files=(*self.state.files, *files))

    def drop(self, files: Iterable[ActivityFile]) -> None:
        if gone := {listed.file.path for listed in files}:
            self.update(files=tuple(f for f in self.state.files if f.file.path not in gone))

    def remove(self, listed: ActivityFile, chosen: Chosen) -> Records:
        """Writes a file again without some events, and gives those. `chosen` sees them as is."""
        events = self.read_as_written(listed)
        if (is_gone := chosen(events)).any():
            self.drop([listed])
            self.write(listed.kind, events[~is_gone], self.source_of(listed))
        return conformed(events[is_gone], listed, self.source(listed.kind))

    def update(self, **changes: Any) -> None:
        self.state = replace(self.state, **changes)

    def tidy(self) -> None:
        """Deletes what it has written and replaced already, which no entry will list."""
        unlisted = self.written - {file.path for file in self.state.stored_files()}
        self.store.delete(unlisted)
        self.written -= unlisted

    def keep_cached(self) -> None:
        runs = (run for each in self.state.checkpoint.runs.values() for run in each)
        listed = (*self.state.files, *(f for run in runs for f in run.files))
        for folder in _FOLDERS:
            keep_cached(self.store, folder, listed)

    def clear_cache(self) -> None:
        """After a search of the whole history, most of whose files nothing will read again."""
        for folder in _FOLDERS:
            clear_cache(folder)

    def _sorted(self, listed: ActivityFile) -> SortedFiles:
        dtype = record_type(listed.kind, len(listed.keys), len(listed.measures))
        return SortedFiles(self.store, paths.EVENT_LOG, dtype, listed.kind)


def alike(files: Iterable[ActivityFile]) -> Iterable[list[ActivityFile]]:
    """In groups whose events have the same fields."""
    groups: dict[object, list[ActivityFile]] = {}
    for listed in files:
        groups.setdefault((listed.kind, listed.keys, listed.measures), []).append(listed)
    return groups.values()


def listing(written: Any, records: Records, source: Source, **more: Any) -> ActivityFile:
    """Of a sorted file that has these records."""
    return ActivityFile(
        **asdict(written),
        kind=source.name,
        keys=source.keys,
        earliest=int(records["time"].min()),
        latest=int(records["time"].max()),
        batch=0 if source.name == COLUMNS else int(records["batch"].max()),
        measures=source.measures,
        entry=int(records["entry"].max()) if source.name == LABELS else 0,
        last_paid=int(records["paid_at"].max()) if source.name == LABELS else EARLIEST,
        **more,
    )


@dataclass(frozen=True)
class PendingEvents:
    """The events of a source that a checkpoint's tables with this delay lack, through `end`."""

    source: str
    had: tuple[tuple[int, int], ...]
    """Each a batch and a time. An event from up to both is not among these."""
    end: int = NEVER

    @classmethod
    def after(
        cls, state: ActivityState, source: str, delay: int, end: int = NEVER
    ) -> "PendingEvents":
        return cls(source, ((state.checkpoint.batch, state.checkpoint.cut - delay),), end)

    def files(self, log: EventLog) -> list[ActivityFile]:
        files = log.files(self.source, end=self.end)
        return [
            listed for listed in files if self._is_new(listed.batch, min(listed.latest, self.end))
        ]

    def __call__(self, events: Records) -> Mask:
        return np.asarray(
            self._is_new(events["batch"], events["time"]) & (events["time"] <= self.end)
        )

    def read(self, log: EventLog, chosen: Chosen | None = None) -> Records:
        both = self if chosen is None else lambda events: self(events) & chosen(events)
        return log.read(self.source, self.files(log), both)

    def _is_new(self, batch: Any, time: Any) -> Any:
        is_new: Any = True
        for last_batch, last_time in self.had:
            is_new = is_new & ((batch > last_batch) | (time > last_time))
        return is_new
