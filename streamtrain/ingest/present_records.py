"""Tells which of the records that a repair has read again are still in the store."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import pyarrow as pa

from streamtrain.records.tables import event_times
from streamtrain.store.catalog import EventFile, LabelFile
from streamtrain.store.formats import StoredFile
from streamtrain.store.parts import Draft

Spanning = TypeVar("Spanning", EventFile, LabelFile)


class PresentRecords:
    """Each stored record stands for one that is read again, so true duplicates are not lost."""

    def __init__(self, identities: Callable[[pa.Table], Sequence[int]]) -> None:
        self._identities = identities
        self._counts: Counter[int] = Counter()
        self._counted: set[StoredFile] = set()

    def lacking(
        self,
        records: pa.Table,
        files: Iterable[Spanning],
        draft: Draft,
        read: Callable[[Spanning], pa.Table],
    ) -> pa.Table:
        """The records that are in none of these files. A damaged file counts as empty."""
        times = event_times(records)
        for listed in files:
            is_near = listed.earliest <= times.max() and times.min() <= listed.latest
            if is_near and listed.file not in self._counted and draft.is_whole(listed.file):
                self._counted.add(listed.file)
                self._counts.update(self._identities(read(listed)))
        is_lacking = []
        for identity in self._identities(records):
            self._counts[identity] -= 1
            is_lacking.append(self._counts[identity] < 0)
        return records.filter(is_lacking)
