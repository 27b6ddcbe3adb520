"""Tells a table's format by its name, and reads it one row or one batch at a time."""

import codecs
import csv
import io
import lzma
import re
import shutil
import tempfile
import zipfile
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

from connectors.errors import DataFileError, UsageError
from streamtrain.errors import RecordRejected
from streamtrain.records.fields import Fields
from streamtrain.records.files import workbooks
from streamtrain.records.files.delimited import MAX_LINE_CHARACTERS, Dialect, tidy_cells
from streamtrain.records.files.parts import FilePart, parts_of
from streamtrain.records.files.typed import BATCH_ROWS, READERS, Projection, as_json, plain_batch
from streamtrain.records.json_text import decode_json, encode_json

Format = Literal["typed", "json", "delimited", "libsvm"]
Line = int | str
"""A line's number, and in a folder its part's name too."""

MAX_BLANK_LINES = 1_100_000
"""Beyond two for each filled line. A spreadsheet may save all its 1,048,576 rows."""

_WORKBOOKS = tuple(workbooks.READERS)
_FORMATS: dict[str, Format] = {
    **dict.fromkeys(READERS, "typed"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "json"),
    **dict.fromkeys((".csv", ".tsv", ".txt", *_WORKBOOKS), "delimited"),
    **dict.fromkeys((".libsvm", ".svm", ".svmlight"), "libsvm"),
}
# Hive, Redshift and BigQuery give their parts no ending.
_STARTS = {b"PAR1": ".parquet", b"ORC": ".orc", b"Obj\x01": ".avro", b"{": ".json", b"": ".csv"}
_PACKED_STARTS = {b"PK\x03\x04": ".zip or .xlsx", b"\x1f\x8b": ".gz", b"PAR1": ".parquet"}
_LIBSVM_LINE = re.compile(r"[-+.\w]+(\s+\d+:\S+)+")
_PEEKED_CHARACTERS = 65_536
_ALL_COLUMNS = Projection()
_UNREADABLE = (
    *(OSError, EOFError, ValueError, zlib.error, lzma.LZMAError, zipfile.BadZipFile),
    *(RuntimeError, pa.ArrowException, duckdb.Error),
)


@dataclass(frozen=True)
class DataFile:
    path: Path
    encoding: str = "utf-8"

    @cached_property
    def format(self) -> Format:
        suffixes = {self._suffix_of(part): part for part in self._parts}
        if unknown := [part for suffix, part in suffixes.items() if suffix not in _FORMATS]:
            raise UsageError(
                f"{unknown[0].path}: save it as CSV, Parquet or JSON Lines, with a name that ends "
                "in .csv, .parquet or .jsonl, and then .gz if it is gzipped"
            )
        if len({_FORMATS[suffix] for suffix in suffixes}) > 1:
            raise UsageError(f"{self.path} has {' and '.join(suffixes)} files: give it one table's")
        # LIBSVM files are often called .txt.
        if ".txt" in suffixes and _LIBSVM_LINE.fullmatch(next(self.lines(), (0, ""))[1]):
            return "libsvm"
        return _FORMATS[next(iter(suffixes))]

    def __str__(self) -> str:
        return str(self.path)

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def is_a_workbook(self) -> bool:
        return any(part.suffix in _WORKBOOKS for part in self._parts)

    @property
    def has_documents(self) -> bool:
        """Whether it is typed or JSON. Unlike `format`, this takes a file of any name."""
        return all(_FORMATS.get(self._suffix_of(part)) in ("typed", "json") for part in self._parts)

    def lines(self) -> Iterator[tuple[int, str]]:
        """Numbered through all the parts."""
        return _filled(chain.from_iterable(map(self._lines, self._parts)))

    def objects(self) -> Iterator[tuple[Line, str]]:
        """The records of JSON Lines, of one array or of indented objects, each with its number."""
        for part in self._parts:
            start = encode_json(part.partition).decode()[:-1] + ","
            for number, text in self._objects(part):
                is_open = part.partition and text.startswith("{")
                yield self._line(part, number), start + text[1:] if is_open else text

    def documents(self, projection: Projection = _ALL_COLUMNS, stride: int = 1) -> Iterator[Fields]:
        """One in so many of a typed or JSON file's records. What is no JSON object is empty."""
        if self.format == "json":
            texts = (text.encode() for _, text in islice(self.objects(), 0, None, stride))
        else:
            batches = (batch[::stride] for batch in self.batches(projection))
            texts = (text for batch in batches for text in as_json(batch))
        for text in texts:
            try:
                record = decode_json(text)
            except RecordRejected:
                record = None
            yield record if isinstance(record, dict) else {}

    def cells(self) -> Iterator[tuple[Line, list[str]]]:
        """The rows that are not blank, with the lines that they end on."""
        if not self.path.is_dir():
            yield from self._cells(self._parts[0])
            return
        header: list[str] = []
        for part in self._parts:
            rows = self._cells(part)
            number, own = next(rows, (0, []))
            if not header and own:
                header = own
                yield self._line(part, number), [*own, *(n for n in part.partition if n not in own)]
            elif own and own != header:
                if set(own) & set(header):
                    raise DataFileError(f"{part.path} has other columns than the part before it")
                rows = chain([(number, own)], rows)
            more = [text or "" for name, text in part.partition.items() if name not in header]
            for number, cells in rows:
                yield self._line(part, number), cells + [""] * (len(header) - len(cells)) + more

    def batches(self, projection: Projection = _ALL_COLUMNS) -> Iterator[pa.RecordBatch]:
        """Typed rows, with null for NaN."""
        for part in self._parts:
            with self._explained(part), ExitStack() as stack:
                source: IO[bytes] = stack.enter_context(part.opened())
                if part.is_packed:
                    # These formats are read from their end, and a packed file cannot seek.
                    packed, source = source, stack.enter_context(tempfile.TemporaryFile())
                    shutil.copyfileobj(packed, source)
                    source.seek(0)
                for batch in map(plain_batch, READERS[self._suffix_of(part)](source, projection)):
                    for name in part.partition.keys() - set(batch.schema.names):
                        texts = pa.repeat(pa.scalar(part.partition[name], pa.string()), len(batch))
                        batch = batch.append_column(name, texts)
                    yield batch

    @cached_property
    def _parts(self) -> list[FilePart]:
        with self._explained(FilePart(self.path)):
            return parts_of(self.path, lambda part: part.suffix in _FORMATS)

    def _suffix_of(self, part: FilePart) -> str:
        if part.suffix or not self.path.is_dir():
            return part.suffix
        with self._explained(part), part.opened() as stream:
            start = stream.read(4)
        return next(suffix for magic, suffix in _STARTS.items() if start.startswith(magic))

    def _line(self, part: FilePart, number: int) -> Line:
        return number if part.path == self.path else f"{number} of {part.name}"

    def _objects(self, part: FilePart) -> Iterator[tuple[int, str]]:
        with self._text(part) as text:
            start = text.read(_PEEKED_CHARACTERS).lstrip()
        if not re.match(r"\[\s*[{\]]|\{[ \t]*\r?\n", start):
            yield from _filled(self._lines(part))
            return
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", newline="") as plain:
            with self._text(part) as text:
                shutil.copyfileobj(text, plain)
            plain.flush()
            layout = "array" if start.startswith("[") else "unstructured"
            with self._explained(part), duckdb.connect(config={"threads": 1}) as database:
                query = "SELECT json FROM read_json_objects(?, format = ?)"
                found = database.execute(query, [plain.name, layout])
                rows = chain.from_iterable(iter(partial(found.fetchmany, BATCH_ROWS), []))
                yield from enumerate((record for (record,) in rows), 1)

    def _cells(self, part: FilePart) -> Iterator[tuple[int, list[str]]]:
        if part.suffix in _WORKBOOKS:
            numbered = ((number, tidy_cells(cells)) for number, cells in self._sheet(part))
            yield from ((number, cells) for number, cells in numbered if any(cells))
            return
        rows = self._dialect.reader(self._lines(part))
        try:
            for cells in filter(any, map(tidy_cells, rows)):
                yield rows.line_num, cells
        except csv.Error as error:
            raise DataFileError(
                f"{part.path}, line {rows.line_num}: {error}; "
                "look for an unmatched quote on this line or above it"
            ) from error

    @cached_property
    def _dialect(self) -> Dialect:
        with self._explained(self._parts[0]):
            return Dialect.of(lambda: chain.from_iterable(map(self._lines, self._parts)))

    def _sheet(self, part: FilePart) -> workbooks.Rows:
        if part.path not in self._last_sheet:
            with self._explained(part), part.opened() as stream:
                content = stream.read(workbooks.MAX_UNPACKED_BYTES + 1)
                rows = workbooks.read_workbook(content, part.suffix, part.path)
            self._last_sheet.clear()
            self._last_sheet[part.path] = rows
        return self._last_sheet[part.path]

    @cached_property
    def _last_sheet(self) -> dict[Path, workbooks.Rows]:
        """A workbook is slow to read, and `init` goes through one several times."""
        return {}

    def _lines(self, part: FilePart) -> Iterator[str]:
        blanks = 0
        with self._text(part) as text:
            lines = iter(partial(text.readline, MAX_LINE_CHARACTERS + 1), "")
            for number, line in enumerate(lines, 1):
                if len(line) > MAX_LINE_CHARACTERS:
                    raise DataFileError(
                        f"{part.path}, line {number}: it is over the limit of "
                        f"{MAX_LINE_CHARACTERS:,} characters; check that the file is whole, "
                        "with one record on each line"
                    )
                if not line.strip(' \t\r\n,;|"'):
                    blanks += 1
                    if blanks > MAX_BLANK_LINES + 2 * (number - blanks):
                        raise DataFileError(
                            f"{part.path} is over the limit of {MAX_BLANK_LINES:,} blank lines: "
                            "take them out"
                        )
                yield line

    @contextmanager
    def _text(self, part: FilePart) -> Iterator[TextIO]:
        try:
            name = codecs.lookup(self.encoding).name
            "".encode(name)
        except LookupError:
            raise UsageError(f"--encoding: {self.encoding} is unknown; try cp1252") from None
        encoding = "utf-8-sig" if name == "utf-8" else name
        with self._explained(part), part.opened() as stream:
            yield io.TextIOWrapper(stream, encoding, newline="")

    @contextmanager
    def _explained(self, part: FilePart) -> Iterator[None]:
        try:
            yield
        except UnicodeError as error:
            start = error.object if isinstance(error, UnicodeDecodeError) else b""
            endings = (
                ending for magic, ending in _PACKED_STARTS.items() if start.startswith(magic)
            )
            advice = next(
                (f"it is packed, so end its name in {ending}" for ending in endings),
                "name its encoding with --encoding, such as cp1252 or utf-16",
            )
            raise DataFileError(f"{part.path} is not {self.encoding} text: {advice}") from error
        except FileNotFoundError as error:
            raise UsageError(f"cannot read {part.path}: {error.strerror}") from error
        except _UNREADABLE as error:
            cause = next(iter(str(error).splitlines()), "")
            advice = "check that it is whole, and of the format that its name says"
            advice += ", or save it as CSV" * (part.suffix in _WORKBOOKS)
            raise DataFileError(f"cannot read {part.path} ({cause}): {advice}") from error


def _filled(lines: Iterator[str]) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(lines, 1):
        if stripped := line.strip().removeprefix("\ufeff"):
            yield number, stripped


@dataclass(frozen=True)
class DataTable:
    """Rows that the caller already holds, read as a Parquet file's would be."""

    table: pa.Table
    name: str
    format: Literal["typed"] = "typed"

    def __str__(self) -> str:
        return self.name

    def batches(self, projection: Projection = _ALL_COLUMNS) -> Iterator[pa.RecordBatch]:
        empty = pa.RecordBatch.from_pylist([], self.table.schema)
        return map(plain_batch, self.table.to_batches(BATCH_ROWS) or [empty])
