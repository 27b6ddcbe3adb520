"""A file's labelled records, parsed once and kept in parts, so that memory holds one at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow as pa

from connectors.errors import DataFileError
from streamtrain.config.settings import Config
from streamtrain.labels.join import presumed_labels
from streamtrain.records.files.reader import RecordFile
from streamtrain.records.tables import event_times, feature_columns, with_column
from streamtrain.store.backends import Store
from streamtrain.store.formats import StoredFile

_PART_VALUES = 4_000_000


@dataclass
class StagedRows:
    store: Store
    parts: list[StoredFile] = field(default_factory=list)
    rows: int = 0
    test_from: int = 2**62
    """Rows from this time on are held out."""

    @classmethod
    def of(
        cls, records: RecordFile, config: Config, store: Store, folder: str, test_share: float
    ) -> Self:
        staged, times = cls(store), []
        for part in _joined(
            _labelled(records, config), _PART_VALUES // len(config.schema.features)
        ):
            staged.parts.append(store.write_table(f"{folder}/{len(staged.parts):06}", part))
            times.append(event_times(part))
            staged.rows += part.num_rows
        if not staged.rows:
            raise DataFileError(f"{records.file.path} has no row with a {config.schema.label}")
        if test_share:
            staged.test_from = int(
                np.quantile(np.concatenate(times), 1 - test_share, method="higher")
            )
        return staged

    def tables(self, side: str = "both") -> Iterator[pa.Table]:
        """`side` is train, test or both."""
        return filter(len, (self.part(position, side) for position in range(len(self.parts))))

    def part(self, position: int, side: str) -> pa.Table:
        rows = self.store.read_table(self.parts[position])
        return (
            rows
            if side == "both"
            else rows.filter((event_times(rows) < self.test_from) == (side == "train"))
        )

    def categories(self, names: Iterable[str]) -> dict[str, set[str]]:
        found: dict[str, set[str]] = {name: set() for name in names}
        for rows in self.tables("train") if found else ():
            for name, present in found.items():
                present.update(feature_columns(rows)[name].drop_null().unique().to_pylist())
        return found


def _labelled(records: RecordFile, config: Config) -> Iterator[pa.Table]:
    for rows in records.tables():
        known = presumed_labels(rows, config.window.unlabelled == "negative")
        yield with_column(rows, "label", known).filter(~np.isnan(known))


def _joined(tables: Iterable[pa.Table], rows: int) -> Iterator[pa.Table]:
    waiting: list[pa.Table] = []
    for table in filter(len, tables):
        waiting.append(table)
        if sum(map(len, waiting)) >= rows:
            yield pa.concat_tables(waiting)
            waiting = []
    if waiting:
        yield pa.concat_tables(waiting)
