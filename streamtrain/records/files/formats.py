"""Reads Parquet, JSON Lines and delimited text, plain or gzipped, one row at a time."""

import codecs
import csv
import gzip
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, Literal, TextIO

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from connectors.errors import DataFileError, UsageError

Format = Literal["parquet", "json", "delimited", "libsvm"]

_FORMATS: dict[str, Format] = {
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "json"),
    **dict.fromkeys((".csv", ".tsv", ".txt"), "delimited"),
    **dict.fromkeys((".libsvm", ".svm", ".svmlight"), "libsvm"),
}
_LIBSVM_LINE = re.compile(r"[-+.\w]+(\s+\d+:\S+)+")
_SNIFFED_LINES = 200
_PEEKED_CHARACTERS = 65_536
_BATCH_ROWS = 8192
MAX_LINE_CHARACTERS = 16_000_000


@dataclass(frozen=True)
class DataFile:
    path: Path
    encoding: str = "utf-8"

    @cached_property
    def format(self) -> Format:
        suffix = Path(self.path.name.lower().removesuffix(".gz")).suffix
        if suffix not in _FORMATS:
            raise UsageError(
                f"{self.path}: end the name in .parquet, .csv, .tsv, .jsonl or .libsvm, "
                "with .gz after it if the file is gzipped"
            )
        # LIBSVM files are often called .txt.
        if suffix == ".txt" and _LIBSVM_LINE.fullmatch(next(self.lines(), (0, ""))[1]):
            return "libsvm"
        return _FORMATS[suffix]

    def __str__(self) -> str:
        return str(self.path)

    @property
    def name(self) -> str:
        return self.path.name

    def lines(self) -> Iterator[tuple[int, str]]:
        with self._text() as text:
            for number, line in enumerate(self._bounded(text), 1):
                if stripped := line.strip().removeprefix("\ufeff"):
                    yield number, stripped

    def objects(self) -> Iterator[tuple[int, str]]:
        """The records of JSON Lines, of one array or of indented objects, each with its number."""
        with self._text() as text:
            start = text.read(_PEEKED_CHARACTERS).lstrip()
        if not re.match(r"\[\s*[{\]]|\{[ \t]*\r?\n", start):
            yield from self.lines()
            return
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", newline="") as plain:
            with self._text() as text:
                shutil.copyfileobj(text, plain)
            plain.flush()
            layout = "array" if start.startswith("[") else "unstructured"
            with self._explained(), duckdb.connect(config={"threads": 1}) as database:
                query = "SELECT json FROM read_json_objects(?, format = ?)"
                found = database.execute(query, [plain.name, layout])
                rows = chain.from_iterable(iter(partial(found.fetchmany, _BATCH_ROWS), []))
                yield from enumerate((record for (record,) in rows), 1)

    def cells(self) -> Iterator[tuple[int, list[str]]]:
        """The rows of delimited text that are not blank, with the lines that they end on."""
        delimiter = self._sniff_delimiter()
        with self._text() as text:
            # Not DuckDB's reader: it either stops at a ragged row or cuts it without a word.
            csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
            lines = self._bounded(text)
            rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
            try:
                for row in rows:
                    if any(stripped := [cell.strip() for cell in row]):
                        yield rows.line_num, stripped
            except csv.Error as error:
                raise DataFileError(
                    f"{self.path}, line {rows.line_num}: {error}; "
                    "look for an unmatched quote on this line or above it"
                ) from error

    def batches(self) -> Iterator[pa.RecordBatch]:
        """The rows of Parquet, with null for NaN. There is at least one batch."""
        with self._explained(), ExitStack() as stack:
            source: IO[bytes] = stack.enter_context(self.path.open("rb"))
            if self._is_gzipped:
                # Parquet is read from its end, and gzip cannot seek.
                packed, source = source, stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(gzip.GzipFile(fileobj=packed), source)
            parquet = pq.ParquetFile(source, pre_buffer=False)
            if not parquet.metadata.num_rows:
                yield pa.RecordBatch.from_pylist([], parquet.schema_arrow)
            yield from map(plain_batch, parquet.iter_batches(_BATCH_ROWS))

    @property
    def _is_gzipped(self) -> bool:
        return self.path.suffix.lower() == ".gz"

    def _bounded(self, text: TextIO) -> Iterator[str]:
        for number, line in enumerate(iter(partial(text.readline, MAX_LINE_CHARACTERS + 1), ""), 1):
            if len(line) > MAX_LINE_CHARACTERS:
                raise DataFileError(
                    f"{self.path}, line {number}: it is over the limit of {MAX_LINE_CHARACTERS:,} "
                    "characters; check that the file is whole, with one record on each line"
                )
            yield line

    def _sniff_delimiter(self) -> str:
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", newline="") as sample:
            with self._text() as text:
                # A line with an unmatched quote would mislead the sniffer.
                short = (
                    line for line in self._bounded(text) if len(line) < _PEEKED_CHARACTERS * 10
                )
                whole = (line for line in short if line.strip() and line.count('"') % 2 == 0)
                lines = (line.rstrip("\r\n") + "\n" for line in whole)
                sample.writelines(islice(lines, _SNIFFED_LINES))
            sample.flush()
            query = (
                "SELECT Delimiter FROM sniff_csv(?, quote = '\"', escape = '\"', comment = '', "
                "all_varchar = true, null_padding = true, strict_mode = false)"
            )
            with self._explained(), duckdb.connect() as database:
                [(delimiter,)] = database.execute(query, [sample.name]).fetchall()
        return str(delimiter)

    @contextmanager
    def _text(self) -> Iterator[TextIO]:
        try:
            name = codecs.lookup(self.encoding).name
            "".encode(name)
        except LookupError:
            raise UsageError(f"--encoding: {self.encoding} is unknown; try cp1252") from None
        encoding = "utf-8-sig" if name == "utf-8" else name
        opener = gzip.open if self._is_gzipped else open
        with self._explained(), opener(self.path, "rt", encoding=encoding, newline="") as text:
            yield text

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError as error:
            raise DataFileError(
                f"{self.path} is not {self.encoding} text: "
                "name its encoding with --encoding, such as cp1252 or utf-16"
            ) from error
        except (FileNotFoundError, IsADirectoryError) as error:
            raise UsageError(f"cannot read {self.path}: {error.strerror}") from error
        except (OSError, EOFError, zlib.error, pa.ArrowException, duckdb.Error) as error:
            cause = str(error).splitlines()[0]
            raise DataFileError(
                f"cannot read {self.path} ({cause}): "
                "check that it is whole, and of the format that its name says"
            ) from error


@dataclass(frozen=True)
class DataTable:
    """Rows that the caller already holds, read as a Parquet file's would be."""

    table: pa.Table
    name: str
    format: Literal["parquet"] = "parquet"

    def __str__(self) -> str:
        return self.name

    def batches(self) -> Iterator[pa.RecordBatch]:
        empty = pa.RecordBatch.from_pylist([], self.table.schema)
        return map(plain_batch, self.table.to_batches(_BATCH_ROWS) or [empty])


def plain_batch(batch: pa.RecordBatch) -> pa.RecordBatch:
    return pa.record_batch([_plain(column) for column in batch], batch.schema.names)


def _plain(column: pa.Array) -> pa.Array:
    if pa.types.is_floating(column.type):
        column = column.cast(pa.float64())
        return pc.if_else(pc.is_nan(column), None, column)
    if pa.types.is_timestamp(column.type):
        return column.cast(pa.timestamp("us", column.type.tz and "UTC"), safe=False)
    return column
