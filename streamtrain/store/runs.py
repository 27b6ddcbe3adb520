"""Runs of records in the order of their keys, the newer overruling. Each is rewritten rarely."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from streamtrain.records.key_sets import are_last, order_by
from streamtrain.records.keys import Keys
from streamtrain.store.sorted_files import (
    Records,
    SortedFile,
    SortedFiles,
    concatenated,
    prefixes,
)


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
        return np.asarray(records.take(order[are_last(keys[order])]))
