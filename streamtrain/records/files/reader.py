"""A data file's rows as records: each becomes the JSON of a topic, and meets the one parser."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from connectors.errors import DataFileError, UsageError
from streamtrain.config.settings import MAX_REJECTED_SHARE
from streamtrain.errors import RecordRejected
from streamtrain.records import times
from streamtrain.records.columns import plain_table
from streamtrain.records.files.decimals import with_decimal_point
from streamtrain.records.files.formats import DataFile
from streamtrain.records.files.headers import field_names, folded
from streamtrain.records.files.libsvm import libsvm_records
from streamtrain.records.parser import Record, RecordParser, encode_json
from streamtrain.records.schema import Schema
from streamtrain.records.tables import to_table

TITLE_ROWS = 30
_TABLE_ROWS = 8192
_REJECTIONS_SHOWN = 10


class FileRow(NamedTuple):
    payload: bytes
    record: Record | None
    """None if the row is rejected."""


class _Payload(NamedTuple):
    number: int
    content: bytes
    fault: str | None = None


@dataclass
class RecordFile:
    """Iterate once. The counts are complete when the rows run out."""

    file: DataFile
    schema: Schema
    decimal_comma: bool = False
    max_rejected_share: float = MAX_REJECTED_SHARE
    needs_times: bool = True
    rows: int = field(default=0, init=False)
    rejected: int = field(default=0, init=False)
    first_rejections: list[str] = field(default_factory=list, init=False)

    def __iter__(self) -> Iterator[FileRow]:
        readers = {
            "parquet": self._parquet,
            "json": self._json,
            "delimited": self._delimited,
            "libsvm": self._libsvm,
        }
        yield from self._parsed(readers[self.file.format]())
        self._check_counts()

    def tables(self) -> Iterator[pa.Table]:
        """The valid records, with each one's position among the file's rows in a `row` column."""
        if self.file.format != "parquet":
            rows = iter(self)
            while chunk := list(islice(rows, _TABLE_ROWS)):
                yield self._table(chunk)
            return
        for batch in self._batches():
            table = plain_table(batch, self.schema, times.now())
            if table is None:
                yield self._table(list(self._parsed(self._payloads(batch))))
            else:
                self.rows += len(batch)
                yield table.append_column("row", [np.arange(self.rows - len(batch), self.rows)])
        self._check_counts()

    def _table(self, latest: list[FileRow]) -> pa.Table:
        numbered = enumerate(latest, self.rows - len(latest))
        valid = {position: row.record for position, row in numbered if row.record}
        table = to_table(list(valid.values()), self.schema)
        return table.append_column("row", pa.array(list(valid), pa.int64()))

    def _parsed(self, payloads: Iterable[_Payload]) -> Iterator[FileRow]:
        parser, wall_clock = RecordParser(self.schema), times.now()
        for number, content, fault in payloads:
            self.rows += 1
            try:
                if fault:
                    raise RecordRejected(fault)
                yield FileRow(content, parser.record(content, wall_clock))
            except RecordRejected as rejection:
                self._reject(number, str(rejection))
                yield FileRow(content, None)

    def _reject(self, number: int, reason: str) -> None:
        self.rejected += 1
        if len(self.first_rejections) < _REJECTIONS_SHOWN:
            unit = "row" if self.file.format == "parquet" else "line"
            self.first_rejections.append(f"{unit} {number}: {reason}")

    def _check_counts(self) -> None:
        if not self.rows:
            raise DataFileError(f"{self.file.path} has no rows")
        if self.rejected > self.max_rejected_share * self.rows:
            heading = (
                f"{self.rejected:,} of the {self.rows:,} rows in {self.file.path} are rejected: "
                "mend them or the config, or raise --max-rejected"
            )
            raise DataFileError("\n  ".join([heading, *self.first_rejections]))

    def _json(self) -> Iterator[_Payload]:
        for number, line in self.file.lines():
            if line.startswith("[") and not self.rows and self.file.path.suffix == ".json":
                raise DataFileError(
                    f"{self.file.path} is a JSON array: save it as JSON Lines, one object a line"
                )
            yield _Payload(number, line.encode())

    def _libsvm(self) -> Iterator[_Payload]:
        if self.needs_times:
            raise UsageError(f"{self.file.path} is LIBSVM, which has no times: only `fit` reads it")
        for number, found in libsvm_records(self.file, self.schema):
            yield _Payload(number, encode_json(found), found if isinstance(found, str) else None)

    def _parquet(self) -> Iterator[_Payload]:
        return chain.from_iterable(map(self._payloads, self._batches()))

    def _batches(self) -> Iterator[pa.RecordBatch]:
        names = None
        for batch in self.file.batches():
            names = names or field_names(batch.schema.names, self.schema, self.file.path)
            yield batch.rename_columns(names)

    def _payloads(self, batch: pa.RecordBatch) -> Iterator[_Payload]:
        for number, fields in enumerate(batch.to_pylist(), self.rows + 1):
            yield _Payload(number, encode_json(fields))

    def _delimited(self) -> Iterator[_Payload]:
        rows = self.file.cells()
        head = list(islice(rows, TITLE_ROWS))
        if not head:
            return
        known = {folded(name) for name in self.schema.required_fields}
        matches = [(len(known & set(map(folded, cells))), len(cells)) for _, cells in head]
        header_at = matches.index(max(matches))
        header = head[header_at][1]
        names = field_names(header, self.schema, self.file.path)
        numeric = [name for name in self.schema.numeric_fields if name in names]
        for number, cells in chain(head[header_at + 1 :], rows):
            if cells == header:  # files joined end to end
                continue
            if any(cells[len(names) :]):
                fault = (
                    f"{len(cells)} cells under {len(names)} columns; quote those with separators"
                )
                yield _Payload(number, encode_json(cells), fault)
                continue
            fields = {name: cell for name, cell in zip(names, cells, strict=False) if cell}
            for name in numeric:
                if name in fields and (self.decimal_comma or "," in fields[name]):
                    place = f"{self.file.path}, line {number}: {name}"
                    fields[name] = with_decimal_point(fields[name], self.decimal_comma, place)
            yield _Payload(number, encode_json(fields))
