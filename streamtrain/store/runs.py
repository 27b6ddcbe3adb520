"""Reads, writes and merges the memory's runs. A key's record is rewritten only a few times."""

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from streamtrain.records.keys import Keys
from streamtrain.store import paths
from streamtrain.store.backends import Store
from streamtrain.store.memory import HISTORY, Run
from streamtrain.store.sorted_files import (
    SHARD_RECORDS,
    Records,
    SortedFile,
    SortedFiles,
    concatenated,
    prefixes,
)

_RUNS_MERGED = 8
_LEAST_TIER_ROWS = 1000


def latest(parts: Iterable[Records]) -> Records:
    """Each key's last record, in the order of the keys."""
    records = concatenated(parts, HISTORY)
    order = np.argsort(keys := records["key"].copy(), kind="stable")
    is_last = np.diff(keys[order], append=~keys[order[-1:]]) != 0
    return np.asarray(records.take(order[is_last]))


@dataclass(frozen=True)
class Runs:
    store: Store

    @property
    def files(self) -> SortedFiles:
        return SortedFiles(self.store, paths.MEMORY, HISTORY)

    def write(self, records: Records) -> tuple[SortedFile, ...]:
        """The records must be in the order of their keys."""
        return tuple(listed for listed, _ in self.files.write(records, prefixes(records["key"])))

    def find(self, runs: Sequence[Run], keys: Keys) -> Records:
        found = []
        for run in reversed(runs):
            found.append(self.files.find(run.files, keys))
            keys = np.setdiff1d(keys, found[-1]["key"], assume_unique=True)
        return latest(found)

    def by_range(self, runs: Sequence[Run], ranges: int) -> Iterator[Records]:
        """The runs as one, in so many equal ranges of the keys. Each file is read once."""
        return map(latest, zip(*(self._split(run, ranges) for run in runs), strict=True))

    def appended(
        self, runs: tuple[Run, ...], new: Records, through: int, keep: Callable[[Records], Records]
    ) -> tuple[Run, ...]:
        """`keep` drops forgotten records, which is safe only where no older run shows through."""
        runs = (*runs, Run(self.write(new), through))
        while len(due := runs[_first_to_merge(runs) :]) > 1:
            ranges = math.ceil(sum(run.rows for run in due) / SHARD_RECORDS * 1.1)
            parts = self.by_range(due, ranges)
            parts = map(keep, parts) if len(due) == len(runs) else parts
            runs = (*runs[: -len(due)], Run(tuple(chain(*map(self.write, parts))), through))
            # The newest was written just now, and no entry will ever list it.
            self.store.delete(listed.file.path for listed in due[-1].files)
        return runs

    def _split(self, run: Run, ranges: int) -> Iterator[Records]:
        waiting, held = deque(run.files), np.empty(0, HISTORY)
        for end in ((at * 2**32 + ranges - 1) // ranges for at in range(1, ranges + 1)):
            while waiting and waiting[0].low < end:
                held = concatenated([held, self.files.read(waiting.popleft())], HISTORY)
            cut = bisect_left(held["key"], end << 32, key=int)
            yield held[:cut]
            held = held[cut:]


def _first_to_merge(runs: Sequence[Run]) -> int:
    """The base takes all once they are as large as it. Till then runs of a size merge by eights."""
    sizes = [run.rows for run in runs]
    if sum(sizes[1:]) >= sizes[0]:
        return 0
    tiers = [int(math.log(max(size / _LEAST_TIER_ROWS, 1), _RUNS_MERGED)) for size in sizes]
    # The base is in no tier, and a small run does not keep larger ones apart.
    for tier in sorted(set(tiers[1:])):
        first = max(at for at, other in enumerate(tiers) if other > tier or at == 0) + 1
        if tiers[first:].count(tier) >= _RUNS_MERGED:
            return first
    return len(runs)
