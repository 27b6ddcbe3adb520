"""Reads a file with no schema, and finds what kind of values each column holds."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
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
from streamtrain.records.fields import Fields, as_object, folded, parents_of
from streamtrain.records.files.decimals import with_decimal_point
from streamtrain.records.files.formats import DataFile
from streamtrain.records.files.options import FileOptions
from streamtrain.records.files.reader import NO_HEADER, TITLE_ROWS
from streamtrain.records.json_text import decode_json, encode_json
from streamtrain.records.values import is_decimal

_SAMPLE_VALUES = 1_500_000
# A column keeps its kind despite a few bad cells, which the stream will reject.
_LEAST_SHARE = 0.9
_SHORT_FORMS = {
    **dict.fromkeys(("cbk", "chb", "chbk", "chargebk"), "chargeback"),
    **dict.fromkeys(("nbr", "nr"), "number"),
    **dict.fromkeys(("trn", "trx"), "txn"),
    **dict.fromkeys(("mer", "merch"), "merchant"),
    **dict.fromkeys(("scor", "scr"), "score"),
    "frd": "fraud",
    "cd": "code",
}

T = TypeVar("T")
_Reader = Callable[[DataFile, int], Iterator[dict[str, object]]]
"""Reads a file, and gives one row in so many."""


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    cells: list[object]

    @cached_property
    def words(self) -> list[str]:
        """Those of its name, however they are joined, with short forms written out."""
        found = re.findall(r"[^\W_]+", to_snake(self.name)) or [""]
        return [_SHORT_FORMS.get(word, word) for word in found]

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
    readers: dict[str, _Reader] = {
        "typed": _typed,
        "json": _json,
        "delimited": partial(_delimited, options.comma_is_decimal),
    }
    if file.format not in readers:
        raise DataFileError(f"{path} has no column names to infer from: give a table")
    read = readers[file.format]
    envelope = envelope or envelope_of(next(read(file, 1), {}))
    if (first := next(_flat_rows(read(file, 1), envelope), None)) is None:
        raise DataFileError(f"{path} has no rows: give a file with a header and some records")
    if file.format == "typed":
        total = sum(map(len, file.batches()))
    else:
        total = sum(1 for _ in (file.objects() if file.format == "json" else file.lines()))
    stride = math.ceil(total * len(first) / _SAMPLE_VALUES) or 1
    rows = list(_flat_rows(read(file, stride), envelope))
    names = list(filter(None, dict.fromkeys(chain.from_iterable(rows))))
    if len(names) > MAX_FEATURES:
        raise DataFileError(f"{path} has over {MAX_FEATURES:,} fields: give a file with fewer")
    columns = [Column(name, [row.get(name) for row in rows]) for name in names]
    # An object that is null in some rows has left its own name among its fields'.
    parents = {parent for name in names for parent in parents_of(name)}
    columns = [column for column in columns if not (column.name in parents and column.is_empty)]
    own = [column for column in columns if not column.name.startswith("__")]
    return Sample(
        file, len(rows) if stride == 1 else total, own, envelope, any(n in MARKS for n in names)
    )


def _flat_rows(records: Iterable[Fields], envelope: Envelope) -> Iterator[dict[str, object]]:
    for record in records:
        with suppress(RecordRejected):
            if envelope == "none" and record.keys().isdisjoint(MARKS):
                yield dict(_leaves(record))
            elif (change := unwrap(encode_json(record), envelope)).row and not change.is_deleted:
                yield dict(_leaves(as_object(decode_json(change.row)) or {}))


def _leaves(record: Fields, above: str = "") -> Iterator[tuple[str, object]]:
    for key, value in record.items():
        if (inner := as_object(value)) is None or is_decimal(inner):
            yield above + key, value
        else:
            yield from _leaves(inner, f"{above}{key}.")


def _typed(file: DataFile, stride: int) -> Iterator[dict[str, object]]:
    for batch in file.batches():
        rows = decode_json(encode_json(batch[::stride].to_pylist(maps_as_pydicts="lossy")))
        assert isinstance(rows, list)
        yield from rows


def _json(file: DataFile, stride: int) -> Iterator[dict[str, object]]:
    for _, line in islice(file.objects(), 0, None, stride):
        with suppress(RecordRejected):
            if isinstance(record := decode_json(line.encode()), dict):
                yield record


def _delimited(
    decimal_comma: bool | None, file: DataFile, stride: int
) -> Iterator[dict[str, object]]:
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
            yield {
                name: with_decimal_point(cell, decimal_comma, f"{file.path}, line {line}: {name}")
                if decimal_comma or "," in cell
                else cell
                for name, cell in zip(header, cells, strict=False)
            }
