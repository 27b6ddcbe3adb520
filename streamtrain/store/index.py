"""The index by id: files of events, sorted by a hash of the id and sharded by ranges of it.

A file is a header, a 32-bit sort key for each event, and the events. A lookup searches the sort
keys, which stay in memory, and reads only the events that match. Labels are also filed by time,
so that a step finds those that have fallen due.
"""

import math
import struct
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamtrain.errors import DamageError
from streamtrain.records.keys import Keys, mix
from streamtrain.records.times import EARLIEST
from streamtrain.store import paths
from streamtrain.store.backends import Store
from streamtrain.store.catalog import IndexFile, IndexKind
from streamtrain.store.cutoffs import Moment
from streamtrain.store.events import EVENT, Events, joined, no_events
from streamtrain.store.formats import FORMAT, check_format

SHARD_EVENTS = 131_072
CACHED_BYTES = 256_000_000
"""The most sort keys that a process keeps. Past this, the rest are read again for each lookup."""

_HEADER = struct.Struct("<4sI")
_MAGIC = b"STIX"

SortKeys = NDArray[np.uint32]

_cache: dict[str, SortKeys] = {}


def write_index(store: Store, kind: IndexKind, events: Events, indexed_at: int) -> list[IndexFile]:
    keys = _seconds(events["time"]) if kind == "labels_by_time" else _prefixes(events["key"])
    order, files = np.argsort(keys, kind="stable"), []
    for part in np.array_split(order, math.ceil(len(order) / SHARD_EVENTS)) if len(order) else ():
        shard, sorted_keys = events.take(part), keys[part]
        shard["check"] = _checks(shard)
        head = _HEADER.pack(_MAGIC, FORMAT) + sorted_keys.tobytes()
        listed = IndexFile(
            file=store.write_file(paths.landed(paths.INDEX), ".ids", head + shard.tobytes()),
            kind=kind,
            rows=len(shard),
            low=int(sorted_keys[0]),
            high=int(sorted_keys[-1]),
            keys_crc=zlib.crc32(head),
            earliest=int(shard["time"].min()),
            latest=int(shard["time"].max()),
            entry=int(shard["entry"].max()),
            indexed_at=indexed_at,
        )
        files.append(listed)
    return files


def read_index(store: Store, listed: IndexFile) -> Events:
    return np.frombuffer(store.read_file(listed.file), EVENT, offset=_events_start(listed))


@dataclass(frozen=True)
class IdIndex:
    """Any process can use one, and reads only the shards that its keys fall in."""

    store: Store
    files: Sequence[IndexFile]

    def labels_of(self, keys: Keys) -> Events:
        return self._find(self._files("labels"), keys)

    def copies_of(self, keys: Keys) -> Events:
        return self._find(self._files("records"), keys)

    def other_copies_of(self, own: Events, before: int) -> Events:
        """The copies up to a time, of records that have one besides `own`, which are indexed."""
        files = [listed for listed in self._files("records") if listed.earliest < before]
        return self._find(files, own["key"], are_indexed=True)

    def labels_due(self, since: Moment, until: Moment) -> Events:
        """The labels that the later moment knows and the earlier did not, and perhaps others."""
        found = []
        for listed in self._files("labels_by_time"):
            start = EARLIEST if listed.entry > since.entry else since.time + 1
            if listed.latest >= start and listed.earliest <= until.time:
                keys, bounds = self._sort_keys(listed), _seconds(np.array([start, until.time]))
                first, end = (
                    np.searchsorted(keys, bounds[:1]),
                    np.searchsorted(keys, bounds[1:], "right"),
                )
                found.append(self._read(listed, first[first < end], end[first < end]))
        return joined(found)

    def _files(self, kind: IndexKind) -> list[IndexFile]:
        for path in _cache.keys() - {listed.file.path for listed in self.files}:
            _cache.pop(path, None)
        return [listed for listed in self.files if listed.kind == kind]

    def _find(self, files: list[IndexFile], keys: Keys, are_indexed: bool = False) -> Events:
        prefixes, own = np.unique(_prefixes(keys), return_counts=True)
        matches, hits = np.zeros(len(prefixes), np.int64), []
        for listed in files if len(keys) else ():
            bounds = np.array([listed.low, listed.high], np.uint32)
            start = np.searchsorted(prefixes, bounds[0])
            if len(wanted := prefixes[start : np.searchsorted(prefixes, bounds[1], "right")]):
                sort_keys = self._sort_keys(listed)
                first = np.searchsorted(sort_keys, wanted)
                at = np.flatnonzero(sort_keys[first] == wanted)
                first, end = first[at], np.searchsorted(sort_keys, wanted[at], "right")
                matches[start + at] += end - first
                hits.append((listed, start + at, first, end))
        is_read = matches > (own if are_indexed else 0)
        events = joined(self._read(f, a[is_read[at]], b[is_read[at]]) for f, at, a, b in hits)
        return events[np.isin(events["key"], keys)] if len(events) else events

    def _sort_keys(self, listed: IndexFile) -> SortKeys:
        if (keys := _cache.get(path := listed.file.path)) is None:
            head = self.store.get_ranges(path, [0], [_events_start(listed)])
            if zlib.crc32(head) != listed.keys_crc:
                raise DamageError.of(self.store.place_of(path), "does not match its checksum")
            check_format(_HEADER.unpack_from(head)[1], path)
            keys = np.frombuffer(head, "<u4", offset=_HEADER.size)
            if keys.nbytes + sum(kept.nbytes for kept in [*_cache.values()]) <= CACHED_BYTES:
                _cache[path] = keys
        return keys

    def _read(self, listed: IndexFile, firsts: NDArray[Any], ends: NDArray[Any]) -> Events:
        if not len(firsts):
            return no_events()
        # Runs that touch are one range.
        is_apart = firsts[1:] > ends[:-1]
        edges = (firsts[np.r_[True, is_apart]], ends[np.r_[is_apart, True]])
        starts, stops = ((_events_start(listed) + e * EVENT.itemsize).tolist() for e in edges)
        events = np.frombuffer(self.store.get_ranges(listed.file.path, starts, stops), EVENT)
        if (events["check"] != _checks(events)).any():
            raise DamageError.of(
                self.store.place_of(listed.file.path), "does not match its checksum"
            )
        return events


def _events_start(listed: IndexFile) -> int:
    return _HEADER.size + 4 * listed.rows


def _prefixes(keys: Keys) -> SortKeys:
    return np.asarray(keys >> np.uint64(32), "<u4")


def _seconds(times: NDArray[np.int64]) -> SortKeys:
    return np.asarray(np.clip(times // 1_000_000, 0, 2**32 - 1), "<u4")


def _checks(events: Events) -> NDArray[np.uint32]:
    """A checksum for each event, since a lookup reads too little to check the file's."""
    words = events.view("<u8").reshape(len(events), -1)
    found = mix(events["kind"].astype(np.uint64), 1)
    for word in words.T[:-1]:
        found = mix(found, word)
    return found.astype(np.uint32)
