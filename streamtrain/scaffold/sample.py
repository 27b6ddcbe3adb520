"""Reads a file with no schema, and finds what kind of values each column holds."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, compress, islice
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from connectors.errors import DataFileError
from streamtrain.errors import RecordRejected
from streamtrain.records import times, values
from streamtrain.records.files.decimals import with_decimal_point
from streamtrain.records.files.formats import DataFile
from streamtrain.records.files.reader import TITLE_ROWS
from streamtrain.records.parser import decode_json, encode_json

_SAMPLE_VALUES = 1_500_000
# A column keeps its kind despite a few bad cells, which the stream will reject.
_LEAST_SHARE = 0.9

T = TypeVar("T")
_Reader = Callable[[DataFile, int], Iterator[dict[str, object]]]
"""Reads a file, and gives one row in so many."""


@dataclass(frozen=True)
class Column:
    name: str
    cells: list[object]
    time_format: str | None

    @cached_property
    def is_empty(self) -> bool:
        return all(map(values.is_blank, self.cells))

    @cached_property
    def numbers(self) -> NDArray[np.float64] | None:
        """The cells as numbers. Like the other readings, None if the column is of another kind."""
        found = self._read(values.parse_number)
        return None if found is None else np.array(found, float)

    @cached_property
    def binary_labels(self) -> NDArray[np.float64] | None:
        if self.numbers is not None:  # a rare 2 is a class of its own, and no bad cell
            return self.numbers if np.isin(np.nan_to_num(self.numbers), (0, 1)).all() else None
        found = self._read(values.parse_binary_label)
        # With "no" and "fraud", the cells that fail are the other class.
        if found is None or (None in found and not {0, 1} <= set(found)):
            return None
        return np.array(found, float)

    @cached_property
    def texts(self) -> list[str | None] | None:
        return self._read(values.parse_text)

    @cached_property
    def times(self) -> NDArray[np.float64] | None:
        read = partial(times.parse_time, unit=None, pattern=self.time_format, wall_clock=2**62)
        found = self._read(read)
        return None if found is None else np.array(found, float)

    @cached_property
    def distinct(self) -> int:
        return len(set(self.texts or ()) - {None})

    def _read(self, parse: Callable[[object], T]) -> list[T | None] | None:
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
    time_format: str | None

    def keeping(self, is_kept: NDArray[np.bool_]) -> "Sample":
        columns = [replace(c, cells=list(compress(c.cells, is_kept))) for c in self.columns]
        return replace(self, columns=columns)


def read_sample(file: DataFile, decimal_comma: bool, time_format: str | None) -> Sample:
    readers: dict[str, _Reader] = {
        "parquet": _parquet,
        "json": _json,
        "delimited": partial(_delimited, decimal_comma),
    }
    if file.format not in readers:
        raise DataFileError(f"{file.path} has no column names to infer from: give a table")
    read = readers[file.format]
    first = next(read(file, 1), None)
    if first is None:
        raise DataFileError(f"{file.path} has no rows: give a file with a header and some records")
    if file.format == "parquet":
        total = sum(map(len, file.batches()))
    else:
        total = sum(1 for _ in file.lines())
    rows = list(read(file, math.ceil(total * len(first) / _SAMPLE_VALUES) or 1))
    names = filter(None, dict.fromkeys(chain.from_iterable(rows)))
    columns = [Column(name, [row.get(name) for row in rows], time_format) for name in names]
    is_whole = total * len(first) <= _SAMPLE_VALUES
    return Sample(file, len(rows) if is_whole else total, columns, time_format)


def _parquet(file: DataFile, stride: int) -> Iterator[dict[str, object]]:
    for batch in file.batches():
        rows = decode_json(encode_json(batch[::stride].to_pylist()))
        assert isinstance(rows, list)
        yield from rows


def _json(file: DataFile, stride: int) -> Iterator[dict[str, object]]:
    for _, line in islice(file.lines(), 0, None, stride):
        with suppress(RecordRejected):
            if isinstance(record := decode_json(line.encode()), dict):
                yield record


def _delimited(decimal_comma: bool, file: DataFile, stride: int) -> Iterator[dict[str, object]]:
    rows = file.cells()
    head = list(islice(rows, TITLE_ROWS))
    filled = [sum(map(bool, cells)) for _, cells in head]
    # A title fills a cell or two, and the header nearly all.
    header_at = next((at for at, count in enumerate(filled) if count > 0.6 * max(filled)), 0)
    header = head[header_at][1] if head else []
    if repeated := [name for name, count in Counter(header).items() if name and count > 1]:
        raise DataFileError(f"{file.path} has two columns called {repeated[0]}: rename one")
    if any(values.NUMBER.fullmatch(name) and "." in name for name in header):
        raise DataFileError(f"{file.path} starts with numbers: add a header that names the columns")
    for line, cells in islice(chain(head[header_at + 1 :], rows), 0, None, stride):
        if cells != header:
            yield {
                name: with_decimal_point(cell, decimal_comma, f"{file.path}, line {line}: {name}")
                for name, cell in zip(header, cells, strict=False)
            }
