"""The index by id: files of events, sorted by a hash of the id and sharded by ranges of it.

Labels are also filed by time, so that a step finds those that have fallen due. Servers' decisions
have files of their own.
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
from streamtrain.store.decisions import DECISION
from streamtrain.store.events import EVENT, SHORT_EVENT, Events, as_type, joined
from streamtrain.store.sorted_files import Records, SortedFiles, SortKeys, keep_cached, prefixes


def write_index(store: Store, kind: IndexKind, events: Events, indexed_at: int) -> list[IndexFile]:
    keys = _seconds(events["time"]) if kind == "labels_by_time" else prefixes(events["key"])
    is_short = kind == "decisions" or not (events["feed"].any() or events["source"].any())
    files = _decisions(store) if kind == "decisions" else _sorted(store, is_short)
    return [
        IndexFile(
            **asdict(listed),
            kind=kind,
            earliest=int(shard["time"].min()),
            latest=int(shard["time"].max()),
            entry=int(shard["entry"].max()),
            indexed_at=indexed_at,
            is_short=is_short,
        )
        for listed, shard in files.write(as_type(events, files.dtype), keys)
    ]


def read_index(store: Store, listed: IndexFile) -> Records:
    if listed.kind == "decisions":
        return _decisions(store).read(listed)
    return as_type(_sorted(store, listed.is_short).read(listed), EVENT)


@dataclass(frozen=True)
class IdIndex:
    """Any process can use one, and reads only the shards that its keys fall in."""

    store: Store
    files: Sequence[IndexFile]

    def labels_of(self, keys: Keys) -> Events:
        files = self._files("labels")
        return joined(
            self._find([listed for listed in files if listed.is_short == is_short], keys)
            for is_short in {listed.is_short for listed in files}
        )

    @property
    def has_decisions(self) -> bool:
        return any(listed.kind == "decisions" for listed in self.files)

    def decisions_of(self, keys: Keys) -> Records:
        return _decisions(self.store).find(self._files("decisions"), keys)

    def copies_of(self, keys: Keys) -> Events:
        return self._find(self._files("records"), keys)

    def other_copies_of(self, own: Events, before: int) -> Events:
        """The copies up to a time, of records that have one besides `own`, which are indexed."""
        files = [listed for listed in self._files("records") if listed.earliest < before]
        return self._find(files, own["key"], only_copies=True)

    def labels_due(self, since: Moment, until: Moment) -> Events:
        """The labels that the later moment knows and the earlier did not, and perhaps others."""
        found = []
        for listed in self._files("labels_by_time"):
            files = _sorted(self.store, listed.is_short)
            start = EARLIEST if listed.entry > since.entry else since.time + 1
            if listed.latest >= start and listed.earliest <= until.time:
                keys = files.read_sort_keys(listed)
                bounds = _seconds(np.array([start, until.time]))
                first = np.searchsorted(keys, bounds[:1])
                end = np.searchsorted(keys, bounds[1:], "right")
                due = files.ranges(listed, first[first < end], end[first < end])
                found.append(as_type(due, EVENT))
        return joined(found)

    def _find(self, alike: list[IndexFile], keys: Keys, only_copies: bool = False) -> Events:
        is_short = all(listed.is_short for listed in alike)
        files = _sorted(self.store, is_short, series=alike[0].kind if alike else "")
        return as_type(files.find(alike, keys, only_copies), EVENT)

    def _files(self, kind: IndexKind) -> list[IndexFile]:
        keep_cached(self.store, paths.INDEX, self.files)
        return [listed for listed in self.files if listed.kind == kind]


def _sorted(store: Store, is_short: bool, series: str = "") -> SortedFiles:
    return SortedFiles(store, paths.INDEX, SHORT_EVENT if is_short else EVENT, series)


def _decisions(store: Store) -> SortedFiles:
    return SortedFiles(store, paths.INDEX, DECISION, "decisions")


def _seconds(times: NDArray[np.int64]) -> SortKeys:
    return np.asarray(np.clip(times // 1_000_000, 0, 2**32 - 1), "<u4")
