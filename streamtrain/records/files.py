"""A data file's rows as records: each becomes the JSON of a topic, and meets the one parser."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import NamedTuple

import pydantic_core

from connectors.datafiles import DataFile
from connectors.errors import DataFileError
from streamtrain.config.settings import MAX_REJECTED_SHARE
from streamtrain.errors import RecordRejected
from streamtrain.records import times
from streamtrain.records.headers import field_names, folded
from streamtrain.records.parser import Record, RecordParser
from streamtrain.records.schema import Schema

_TITLE_ROWS = 30
_REJECTIONS_SHOWN = 10
_NUMBER_WITH_COMMA = re.compile(r"[+-]?[\d.]*,[\d.,]*\d(?:[eE][+-]?\d+)?")
_DECIMAL_COMMA = re.compile(r"[+-]?(?:[1-9]\d{0,2}(?:\.\d{3})+|\d*)(?:,\d+)?(?:[eE][+-]?\d+)?")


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
    rows: int = field(default=0, init=False)
    rejected: int = field(default=0, init=False)
    first_rejections: list[str] = field(default_factory=list, init=False)

    def __iter__(self) -> Iterator[FileRow]:
        parser, wall_clock = RecordParser(self.schema), times.now()
        readers = {"parquet": self._parquet, "json": self._json, "delimited": self._delimited}
        for number, content, fault in readers[self.file.format]():
            self.rows += 1
            try:
                if fault:
                    raise RecordRejected(fault)
                yield FileRow(content, parser.record(content, wall_clock))
            except RecordRejected as rejection:
                self._reject(number, str(rejection))
                yield FileRow(content, None)
        self._check_counts()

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

    def _parquet(self) -> Iterator[_Payload]:
        for batch in self.file.batches():
            names = field_names(batch.schema.names, self.schema, self.file.path)
            for fields in batch.rename_columns(names).to_pylist():
                yield _Payload(self.rows + 1, _encode(fields))

    def _delimited(self) -> Iterator[_Payload]:
        rows = self.file.cells()
        head = list(islice(rows, _TITLE_ROWS))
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
                yield _Payload(number, _encode(cells), fault)
                continue
            fields = {name: cell for name, cell in zip(names, cells, strict=False) if cell}
            for name in numeric:
                if name in fields and (self.decimal_comma or "," in fields[name]):
                    fields[name] = self._with_decimal_point(fields[name], name, number)
            yield _Payload(number, _encode(fields))

    def _with_decimal_point(self, cell: str, name: str, line: int) -> str:
        if self.decimal_comma and _DECIMAL_COMMA.fullmatch(cell):
            return cell.replace(".", "").replace(",", ".")
        # Rejecting just these rows would drop, say, every payment over 1,000.
        if _NUMBER_WITH_COMMA.fullmatch(cell):
            raise DataFileError(
                f'{self.file.path}, line {line}: {name} is "{cell}"; pass --decimal-comma if '
                "that comma is a decimal mark, or save the file without thousands separators"
            )
        return cell


def _encode(document: object) -> bytes:
    # Infinity stays as it is, to be rejected: null would pass as a missing value.
    return pydantic_core.to_json(
        document, inf_nan_mode="constants", bytes_mode="hex", serialize_unknown=True
    )
