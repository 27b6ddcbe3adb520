"""Runs of records in the order of their keys, the newer overruling. Each is rewritten rarely."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import msgspec
import numpy as np

from streamtrain.records.key_sets import order_by
from streamtrain.records.keys import Keys
from streamtrain.store.sorted_files import (
    SHARD_RECORDS,
    Records,
    SortedFile,
    SortedFiles,
    concatenated,
    prefixes,
)

# Each run is over this many times all the later ones, so that there are few, with little twice.
_GROWTH = 4


class Run(msgspec.Struct, frozen=True):
    files: tuple[SortedFile, ...]

    @property
    def rows(self) -> int:
        return sum(listed.rows for listed in self.files)


@dataclass(frozen=True)
class Runs:
    files: SortedFiles

    def write(self, records: Records) -> tuple[SortedFile, ...]:
        """The records must be in the order of their keys."""
        return tuple(listed for listed, _ in self.files.write(records, prefixes(records["key"])))

    def find(self, runs: Sequence[Run], keys: Keys) -> Records:
        return self.latest(self.files.find(run.files, keys) for run in runs)

    def latest(self, parts: Iterable[Records]) -> Records:
        """Each key's last record, in the order of the keys."""
        records = concatenated(parts, self.files.dtype)
        order = order_by(keys := records["key"].copy())
        is_last = np.diff(keys[order], append=~keys[order[-1:]]) != 0
        return np.asarray(records.take(order[is_last]))

    def appended(
        self, runs: tuple[Run, ...], new: Records, keep: Callable[[Records, int], Records]
    ) -> tuple[Run, ...]:
        """`keep` thins one of so many ranges of the keys, when no older run can show through."""
        first, rows = len(runs), len(new)
        while first and runs[first - 1].rows <= _GROWTH * rows:
            first, rows = first - 1, rows + runs[first - 1].rows
        ranges = math.ceil(rows / SHARD_RECORDS * 1.1)
        sources = [map(self.files.read, run.files) for run in runs[first:]]
        split = (self._split(source, ranges) for source in (*sources, iter([new])))
        parts = map(self.latest, zip(*split, strict=True))
        kept = parts if first else (keep(part, ranges) for part in parts)
        return (*runs[:first], Run(tuple(chain(*map(self.write, kept)))))

    def _split(self, source: Iterator[Records], ranges: int) -> Iterator[Records]:
        held = np.empty(0, self.files.dtype)
        for end in ((at * 2**64 + ranges - 1) // ranges for at in range(1, ranges + 1)):
            while not (len(held) and int(held["key"][-1]) >= end):
                if (more := next(source, None)) is None:
                    break
                held = concatenated([held, more], self.files.dtype)
            cut = bisect_left(held["key"], end, key=int)
            yield held[:cut]
            held = held[cut:]
