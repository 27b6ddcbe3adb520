"""The events that a checkpoint has, stored again by each of their keys. So a key can be read alone.

Each checkpoint adds a run of files, which share out the range of the keys' hashes.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from streamtrain.features.aggregates.event_log import (
    FILE_RECORDS,
    EventLog,
    PendingEvents,
    alike,
    conformed,
    listing,
    record_type,
    type_of,
)
from streamtrain.features.aggregates.series import Mask
from streamtrain.features.aggregates.tables import hashes_of
from streamtrain.records.aggregates import LABELS, KeyFields
from streamtrain.records.hashing import NO_KEY
from streamtrain.records.key_sets import is_among, order_by
from streamtrain.records.keys import Keys
from streamtrain.records.times import DAY, NEVER
from streamtrain.store import paths
from streamtrain.store.activity import ActivityFile, Source
from streamtrain.store.backends import Store
from streamtrain.store.key_ranges import KeyRange
from streamtrain.store.sorted_files import Records, SortedFiles, concatenated, prefixes

# So many runs of about one size become one. Labels are few, and every checkpoint reads them.
_RUNS_MERGED, _LABEL_RUNS_MERGED = 8, 3
# Longer runs are left alone, so that they expire whole and no merge grows with the store's age.
_LONGEST_MERGE = 30 * DAY
# A checkpoint reads every run that has a recent label, so large ones are kept short.
_LONGEST_LARGE_LABEL_MERGE = 3 * DAY


@dataclass(frozen=True)
class KeyIndex:
    """Of one source, by one of its keys. A task can take it along."""

    store: Store
    source: Source
    by: KeyFields
    files: tuple[ActivityFile, ...]

    @classmethod
    def of(cls, log: EventLog, source: str, by: KeyFields) -> "KeyIndex":
        files = (listed for listed in log.state.files if (listed.kind, listed.by) == (source, by))
        return cls(log.store, log.source(source), by, tuple(files))

    def hashes(self, events: Records) -> Keys:
        return hashes_of(events, self.source, [self.by])

    def find(self, keys: Keys, files: Sequence[ActivityFile] | None = None) -> Records:
        """All the events of these keys, which are distinct."""
        groups = alike(self.files if files is None else files)
        return self._joined((own[0], self._sorted(own[0]).find(own, keys)) for own in groups)

    def read(self, files: Iterable[ActivityFile], within: KeyRange | None = None) -> Records:
        parts = []
        for listed in within.files(files) if within else files:
            records = self._sorted(listed).read(listed)
            parts.append((listed, records[within.has(records["key"])] if within else records))
        return self._joined(parts)

    def write(self, events: Records, run: int) -> list[ActivityFile]:
        keys = self.hashes(events)
        order = order_by(keys, events["time"])[np.count_nonzero(keys == NO_KEY) :]
        words = events.dtype.itemsize // 8
        records = np.empty((len(order), 1 + words), "<u8")
        records[:, 0] = keys[order]
        records[:, 1:] = np.ascontiguousarray(events).view("<u8").reshape(-1, words)[order]
        files = SortedFiles(self.store, paths.ACTIVITY, _indexed_type(events.dtype))
        written = files.write(records.view(files.dtype).ravel(), prefixes(keys[order]))
        return [listing(listed, own, self.source, by=self.by, run=run) for listed, own in written]

    @property
    def next_run(self) -> int:
        return max((listed.run for listed in self.files), default=0) + 1

    def due_for_a_merge(self) -> list[ActivityFile]:
        """The files of the last runs, if there are enough of about one size."""
        runs: dict[int, list[ActivityFile]] = {}
        for listed in sorted(self.files, key=lambda each: -each.run):
            runs.setdefault(listed.run, []).append(listed)
        needed = _LABEL_RUNS_MERGED if self.source.name == LABELS else _RUNS_MERGED
        newest = max((listed.latest for listed in self.files), default=0)
        due: list[ActivityFile] = []
        files: list[ActivityFile] = []
        rows = largest = 0
        for run in runs.values():
            size = sum(listed.rows for listed in run)
            is_short = self.source.name == LABELS and size > FILE_RECORDS
            longest = _LONGEST_LARGE_LABEL_MERGE if is_short else _LONGEST_MERGE
            if max(listed.latest for listed in run) < newest - longest:
                break
            files, rows, largest = [*files, *run], rows + size, max(largest, size)
            if rows > (needed - 1) * largest:
                due = files
        return due

    def _sorted(self, listed: ActivityFile) -> SortedFiles:
        dtype = _indexed_type(record_type(listed.kind, len(listed.keys), len(listed.measures)))
        return SortedFiles(self.store, paths.ACTIVITY, dtype)

    def _joined(self, parts: Iterable[tuple[ActivityFile, Records]]) -> Records:
        """As the event log has them."""
        events = []
        for listed, records in parts:
            dtype = record_type(listed.kind, len(listed.keys), len(listed.measures))
            words = np.ascontiguousarray(records).view("<u8").reshape(-1, 1 + dtype.itemsize // 8)
            own = np.ascontiguousarray(words[:, 1:]).view(dtype).ravel()
            events.append(conformed(own, listed, self.source))
        return concatenated(events, type_of(self.source))


def _indexed_type(event: np.dtype[Any]) -> np.dtype[Any]:
    """The hash that it is sorted by, and then the event."""
    return np.dtype([("key", "<u8"), ("id", "<u8"), *event.descr[1:]])


def unindexed(log: EventLog, source: str, end: int = NEVER) -> PendingEvents:
    checkpoint = log.state.checkpoint
    return PendingEvents(source, ((checkpoint.batch, checkpoint.through - 1),), end)


def events_of_keys(
    log: EventLog,
    source: str,
    keys: dict[KeyFields, Keys],
    end: int = NEVER,
    is_needed: Callable[[ActivityFile], bool] = bool,
) -> Records:
    """Each event through `end` that has any of these keys, once. It may skip unneeded files."""
    assert log.state.layout is not None
    own, parts = log.source(source), []
    is_asked = partial(has_any, own, keys)

    if not {(source, by) for by in keys} <= set(log.state.layout.indexed):
        return PendingEvents(source, (), end).read(log, is_asked)
    for at, by in enumerate(keys):
        index = KeyIndex.of(log, source, by)
        files = [listed for listed in index.files if listed.earliest <= end and is_needed(listed)]
        events = index.find(keys[by], files)
        parts.append(
            events[(events["time"] <= end) & ~has_any(own, dict([*keys.items()][:at]), events)]
        )
    return log.joined(source, [*parts, unindexed(log, source, end).read(log, is_asked)])


def has_any(source: Source, keys: dict[KeyFields, Keys], events: Records) -> Mask:
    has_one = np.zeros(len(events), bool)
    for by, hashes in keys.items():
        has_one |= is_among(hashes_of(events, source, [by]), hashes)
    return has_one
