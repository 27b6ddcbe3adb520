"""Each payment's columns as they were first worked out, kept for as long as its row is."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from streamtrain.features.aggregates.event_log import EventLog, content_key
from streamtrain.features.aggregates.series import Mask, Times
from streamtrain.records.aggregates import KeyFields
from streamtrain.records.encoding import Matrix
from streamtrain.records.key_sets import distinct, firsts, is_among
from streamtrain.records.keys import Keys, mix
from streamtrain.store import paths
from streamtrain.store.activity import COLUMNS, ActivityFile, Source
from streamtrain.store.sorted_files import Records, SortedFiles, concatenated


@lru_cache
def column_type(width: int) -> np.dtype[Any]:
    """Its `key` is its payment's signature."""
    fields = [("key", "<u8"), ("time", "<i8"), ("id", "<u8")]
    values = ("values", "<f4", (width + width % 2,))
    return np.dtype([*fields, values, ("kind", "<u4"), ("check", "<u4")])


def signatures(payments: Records, source: Source, keys: Sequence[KeyFields] | None = None) -> Keys:
    """A hash of all that a payment's columns depend on."""
    hashes = content_key(payments["time"], payments["amount"])
    for key in source.keys if keys is None else keys:
        hashes = mix(hashes, payments["keys"][:, source.keys.index(key)])
    return hashes


@dataclass(frozen=True)
class StoredColumns:
    log: EventLog

    def of_payments(self, payments: Records, names: Sequence[str]) -> tuple[Matrix, Mask]:
        """With which of the payments have all of these stored."""
        values, is_stored = _missing(len(payments), len(names))
        source = self.log.layout.payments
        for files in self._alike(payments["time"], names):
            if set(source.keys).issuperset(files[0].keys):
                wanted = signatures(payments, source, files[0].keys)
                stored = self._sorted(files[0]).find(files, distinct(wanted))
                self._copy(files[0], stored, "key", wanted, names, values, is_stored)
        return values, np.asarray(is_stored.all(axis=1))

    def of_ids(self, ids: Keys, times: Times, names: Sequence[str]) -> tuple[Matrix, Mask]:
        """With which of the values are stored."""
        values, is_stored = _missing(len(ids), len(names))
        for files in self._alike(times, names):
            parts = (own[is_among(own["id"], ids)] for own in map(self.read, files))
            stored = concatenated(parts, self._sorted(files[0]).dtype)
            self._copy(files[0], stored, "id", ids, names, values, is_stored)
        return values, is_stored

    def read(self, listed: ActivityFile) -> Records:
        self.log.on_progress()
        return self._sorted(listed).read(listed)

    def write(
        self, records: Records, column_set: int, keys: tuple[KeyFields, ...]
    ) -> list[ActivityFile]:
        files = SortedFiles(self.log.store, paths.ACTIVITY, records.dtype)
        return self.log.write_by_time(files, records, Source(COLUMNS, keys), column_set)

    def names(self, listed: ActivityFile) -> tuple[str, ...]:
        assert self.log.state.layout is not None
        return self.log.state.layout.column_sets[listed.column_set]

    def _alike(self, times: Times, names: Sequence[str]) -> Iterator[list[ActivityFile]]:
        """The files that may have any of these, by their columns. The later overrules."""
        in_order, groups = np.sort(times), dict[tuple[int, object], list[ActivityFile]]()
        for listed in self.log.files(COLUMNS):
            first, end = np.searchsorted(in_order, [listed.earliest, listed.latest + 1])
            if first < end:
                groups.setdefault((listed.column_set, listed.keys), []).append(listed)
        for _, files in sorted(groups.items(), key=lambda group: group[0][0]):
            if not set(names).isdisjoint(self.names(files[0])):
                yield files

    def _copy(
        self,
        listed: ActivityFile,
        stored: Records,
        by: str,
        wanted: Keys,
        names: Sequence[str],
        values: Matrix,
        is_stored: Mask,
    ) -> None:
        places = firsts(stored[by])
        known = stored[by][places]
        rows = np.flatnonzero(is_among(wanted, known))
        had = {name: at for at, name in enumerate(self.names(listed))}
        columns = [at for at, name in enumerate(names) if name in had]
        own = stored["values"][places[np.searchsorted(known, wanted[rows])]]
        cells = rows if len(columns) == len(names) else np.ix_(rows, np.array(columns, np.intp))
        values[cells] = own.take([had[names[at]] for at in columns], axis=1)
        is_stored[cells] = True

    def _sorted(self, listed: ActivityFile) -> SortedFiles:
        return SortedFiles(self.log.store, paths.ACTIVITY, column_type(len(self.names(listed))))


def _missing(rows: int, columns: int) -> tuple[Matrix, Mask]:
    return np.full((rows, columns), np.nan, np.float32), np.zeros((rows, columns), bool)
