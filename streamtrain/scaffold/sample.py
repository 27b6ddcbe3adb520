"""Reads a file with no schema, and finds what kind of values each column holds."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, compress, islice
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic.alias_generators import to_snake

from connectors.errors import DataFileError, UsageError
from streamtrain.config.schema import MAX_FEATURES
from streamtrain.config.types import Envelope
from streamtrain.errors import RecordRejected, suggestion
from streamtrain.records import values
from streamtrain.records.envelopes import MARKS, envelope_of, unwrap
from streamtrain.records.fields import Fields, as_object, folded, leaves, parents_of
from streamtrain.records.files.decimals import is_like_a_number, with_decimal_point
from streamtrain.records.files.formats import DataFile
from streamtrain.records.files.options import FileOptions
from streamtrain.records.files.reader import NO_HEADER, TITLE_ROWS
from streamtrain.records.json_text import decode_json, encode_json

_SAMPLE_VALUES = 1_500_000
_LINE = "__line"
# A column keeps its kind despite a few bad cells, which the stream will reject.
_LEAST_SHARE = 0.9
_SHORT_FORMS = {
    **dict.fromkeys(("cbk", "chb", "chbk", "chargebk"), "chargeback"),
    **dict.fromkeys(("nbr", "nr"), "number"),
    **dict.fromkeys(("trn", "trx"), "txn"),
    **dict.fromkeys(("mer", "merch"), "merchant"),
    **dict.fromkeys(("scor", "scr", "scoring"), "score"),
    "frd": "fraud",
    "cd": "code",
    "labels": "label",
}

T = TypeVar("T")


def words_of(text: str) -> list[str]:
    """However they are joined, with short forms written out."""
    words = re.findall(r"[^\W_]+", to_snake(text)) or [""]
    return [_SHORT_FORMS.get(word, word) for word in words]


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    cells: list[object]

    @cached_property
    def words(self) -> list[str]:
        return words_of(self.name)

    @cached_property
    def is_empty(self) -> bool:
        return all(map(values.is_blank, self.cells))

    @cached_property
    def numbers(self) -> NDArray[np.float64] | None:
        """The cells as numbers. Like the other readings, None if the column is of another kind."""
        found = self.read(values.parse_number)
        return None if found is None else np.array(found, float)

    @cached_property
    def binary_labels(self) -> NDArray[np.float64] | None:
        if self.numbers is not None:  # a rare 2 is a class of its own, and no bad cell
            return self.numbers if np.isin(np.nan_to_num(self.numbers), (0, 1)).all() else None
        found = self.read(values.parse_binary_label)
        # With "no" and "fraud", the cells that fail are the other class.
        if found is None or (None in found and not {0, 1} <= set(found)):
            return None
        return np.array(found, float)

    @cached_property
    def texts(self) -> list[str | None] | None:
        return self.read(values.parse_text)

    @cached_property
    def distinct(self) -> int:
        return len(self.counts)

    @cached_property
    def counts(self) -> Counter[str]:
        return Counter(filter(None, self.texts or ()))

    @cached_property
    def is_whole(self) -> bool:
        """Whether it holds whole numbers, and not just 0 and 1."""
        return (
            self.numbers is not None
            and not (self.numbers % 1 > 0).any()
            and self.binary_labels is None
        )

    def read(self, parse: Callable[[object], T]) -> list[T | None] | None:
        found: list[T | None] = []
        failures_left = (1 - _LEAST_SHARE) * sum(cell not in (None, "") for cell in self.cells)
        for cell in self.cells:
            try:
                found.append(parse(cell))
            except ValueError:
                found.append(None)
                if (failures_left := failures_left - (not values.is_blank(cell))) < 0:
                    return None
        return found if not self.is_empty else None


@dataclass(frozen=True)
class Sample:
    file: DataFile
    rows: int
    """The rows in the whole file, over which the sampled ones are evenly spread."""
    columns: list[Column]
    envelope: Envelope
    is_flattened: bool = False
    """Whether its rows are a table's changes, without the rows that they replace."""
    stride: int = 1
    """It has one row in so many."""

    def named(self, name: str, option: str) -> Column:
        by_name = {folded(c.name): c for c in self.columns} | {c.name: c for c in self.columns}
        if (found := by_name.get(name, by_name.get(folded(name)))) is None:
            known = (column.name for column in self.columns)
            raise UsageError(f"{option}: there is no column {name}; {suggestion(name, known)}")
        return found

    def keeping(self, is_kept: NDArray[np.bool_]) -> "Sample":
        columns = [replace(c, cells=list(compress(c.cells, is_kept))) for c in self.columns]
        return replace(self, columns=columns)


def read_sample(path: Path, options: FileOptions, envelope: Envelope | None = None) -> Sample:
    """Unless it is given, the envelope is the one that the first record is in."""
    file = DataFile(path, options.encoding)
    if file.format == "libsvm":
        raise DataFileError(f"{path} has no column names to infer from: give a table")

    def read(stride: int) -> Iterator[Fields]:
        if file.format == "delimited":
            return _delimited(file, stride)
        return filter(None, file.documents(stride=stride))

    envelope = envelope or envelope_of(next(read(1), {}))
    if (first := next(_flat_rows(read(1), envelope), None)) is None:
        raise DataFileError(f"{path} has no rows: give a file with a header and some records")
    total = _count_rows(file)
    stride = math.ceil(total * len(first) / _SAMPLE_VALUES) or 1
    rows = list(_flat_rows(read(stride), envelope))
    names = list(filter(None, dict.fromkeys(chain.from_iterable(rows))))
    if len(names) > MAX_FEATURES:
        raise DataFileError(f"{path} has over {MAX_FEATURES:,} fields: give a file with fewer")
    columns = [Column(name, [row.get(name) for row in rows]) for name in names]
    if file.format == "delimited":
        lines = [row[_LINE] for row in rows]
        columns = [_with_points(c, lines, file, options.comma_is_decimal) for c in columns]
    # An object that is null in some rows has left its own name among its fields'.
    parents = {parent for name in names for parent in parents_of(name)}
    columns = [column for column in columns if not (column.name in parents and column.is_empty)]
    own = [column for column in columns if not column.name.startswith("__")]
    is_flattened = any(name in MARKS for name in names)
    return Sample(file, len(rows) if stride == 1 else total, own, envelope, is_flattened, stride)


def _count_rows(file: DataFile) -> int:
    if file.format == "typed":
        return sum(map(len, file.batches()))
    if file.format == "json":
        return sum(1 for _ in file.objects())
    return sum(1 for _ in (file.cells() if file.is_a_workbook else file.lines()))


def _with_points(
    column: Column, lines: list[object], file: DataFile, decimal_comma: bool | None
) -> Column:
    """Only a column of numbers has its commas read, or asked about."""
    texts = [cell for cell in column.cells if isinstance(cell, str) and not values.is_blank(cell)]
    if not (decimal_comma or any("," in text for text in texts)):
        return column
    some = texts[:: len(texts) // 1000 + 1]
    if sum(map(is_like_a_number, some)) < _LEAST_SHARE * len(some):
        return column
    cells = [
        with_decimal_point(cell, decimal_comma, f"{file}, line {line}: {column.name}")
        if isinstance(cell, str)
        else cell
        for line, cell in zip(lines, column.cells, strict=True)
    ]
    return Column(column.name, cells)


def _flat_rows(records: Iterable[Fields], envelope: Envelope) -> Iterator[dict[str, object]]:
    for record in records:
        with suppress(RecordRejected):
            if envelope == "none" and record.keys().isdisjoint(MARKS):
                yield dict(leaves(record))
            elif (change := unwrap(encode_json(record), envelope)).row and not change.is_deleted:
                yield dict(leaves(as_object(decode_json(change.row)) or {}))


def _delimited(file: DataFile, stride: int) -> Iterator[dict[str, object]]:
    rows = file.cells()
    head = list(islice(rows, TITLE_ROWS))
    filled = [sum(map(bool, cells)) for _, cells in head]
    # A title fills a cell or two, and the header nearly all.
    header_at = next((at for at, count in enumerate(filled) if count > 0.6 * max(filled)), 0)
    header = head[header_at][1] if head else []
    if repeated := [name for name, count in Counter(header).items() if name and count > 1]:
        raise DataFileError(f"{file.path} has two columns called {repeated[0]}: rename one")
    if any(values.NUMBER.fullmatch(name) and "." in name for name in header):
        raise DataFileError(f"{file.path} {NO_HEADER}")
    for line, cells in islice(chain(head[header_at + 1 :], rows), 0, None, stride):
        if cells != header:
            yield {**dict(zip(header, cells, strict=False)), _LINE: line}
