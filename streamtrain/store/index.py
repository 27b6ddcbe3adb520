"""The index by id: files of events, sorted by a hash of the id and sharded by ranges of it.

Labels are also filed by time, so that a step finds those that have fallen due.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import asdict
from numpy.typing import NDArray

from streamtrain.records.keys import Keys
from streamtrain.records.times import EARLIEST
from streamtrain.store import paths
from streamtrain.store.backends import Store
from streamtrain.store.catalog import IndexFile, IndexKind
from streamtrain.store.cutoffs import Moment
from streamtrain.store.events import EVENT, Events, joined
from streamtrain.store.sorted_files import SortedFiles, SortKeys, prefixes


def write_index(store: Store, kind: IndexKind, events: Events, indexed_at: int) -> list[IndexFile]:
    keys = _seconds(events["time"]) if kind == "labels_by_time" else prefixes(events["key"])
    return [
        IndexFile(
            **asdict(listed),
            kind=kind,
            earliest=int(shard["time"].min()),
            latest=int(shard["time"].max()),
            entry=int(shard["entry"].max()),
            indexed_at=indexed_at,
        )
        for listed, shard in _sorted(store).write(events, keys)
    ]


def read_index(store: Store, listed: IndexFile) -> Events:
    return _sorted(store).read(listed)


@dataclass(frozen=True)
class IdIndex:
    """Any process can use one, and reads only the shards that its keys fall in."""

    store: Store
    files: Sequence[IndexFile]

    def labels_of(self, keys: Keys) -> Events:
        return _sorted(self.store).find(self._files("labels"), keys)

    def copies_of(self, keys: Keys) -> Events:
        return _sorted(self.store).find(self._files("records"), keys)

    def other_copies_of(self, own: Events, before: int) -> Events:
        """The copies up to a time, of records that have one besides `own`, which are indexed."""
        files = [listed for listed in self._files("records") if listed.earliest < before]
        return _sorted(self.store).find(files, own["key"], only_copies=True)

    def labels_due(self, since: Moment, until: Moment) -> Events:
        """The labels that the later moment knows and the earlier did not, and perhaps others."""
        found, files = [], _sorted(self.store)
        for listed in self._files("labels_by_time"):
            start = EARLIEST if listed.entry > since.entry else since.time + 1
            if listed.latest >= start and listed.earliest <= until.time:
                keys, bounds = files.sort_keys(listed), _seconds(np.array([start, until.time]))
                first = np.searchsorted(keys, bounds[:1])
                end = np.searchsorted(keys, bounds[1:], "right")
                found.append(files.ranges(listed, first[first < end], end[first < end]))
        return joined(found)

    def _files(self, kind: IndexKind) -> list[IndexFile]:
        _sorted(self.store).keep_cached(self.files)
        return [listed for listed in self.files if listed.kind == kind]


def _sorted(store: Store) -> SortedFiles:
    return SortedFiles(store, paths.INDEX, EVENT)


def _seconds(times: NDArray[np.int64]) -> SortKeys:
    return np.asarray(np.clip(times // 1_000_000, 0, 2**32 - 1), "<u4")
