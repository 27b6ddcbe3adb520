"""A data file's rows as records: each becomes the JSON of a topic, and meets the one parser."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from operator import attrgetter
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from connectors.errors import DataFileError, UsageError
from streamtrain.config.settings import MAX_REJECTED_SHARE
from streamtrain.records import times
from streamtrain.records.batches import Positions, parse_labels, parse_records
from streamtrain.records.columns import plain_table, rates_of
from streamtrain.records.envelopes import MARKS
from streamtrain.records.field_lists import kept_columns, numeric_fields, telling_fields
from streamtrain.records.fields import folded, parents_of
from streamtrain.records.files.decimals import with_decimal_point, with_decimal_point_if_a_number
from streamtrain.records.files.footers import with_footers_marked
from streamtrain.records.files.formats import DataFile, DataTable, Line
from streamtrain.records.files.headers import field_names, unnested
from streamtrain.records.files.libsvm import libsvm_records
from streamtrain.records.files.typed import Projection, as_json
from streamtrain.records.files.workbooks import CELL_ERRORS, UNSAVED
from streamtrain.records.json_text import MAX_RECORD_BYTES, encode_json, shown
from streamtrain.records.label_parser import UNTIMED
from streamtrain.records.outcomes import with_outcomes
from streamtrain.records.schema import Schema
from streamtrain.records.tables import key_columns
from streamtrain.records.values import NUMBER, is_rounded, without_zero_fraction

TITLE_ROWS = 30
NO_HEADER = (
    "starts with numbers: add a header that names the columns, "
    "which Spark, Snowflake and Redshift write only if they are asked to"
)
_CHUNK_ROWS, _CHUNK_BYTES = 8192, 32_000_000
_REJECTIONS_SHOWN = 10
_MOST_UNPRICED = 0.01


class FileChunk(NamedTuple):
    table: pa.Table
    """The valid records, with each one's position among the file's rows in a `row` column."""
    rows: range
    payloads: Callable[[], list[bytes]]
    """Each of the rows as JSON, valid or not."""


class _Payload(NamedTuple):
    number: Line
    content: bytes
    fault: str | None = None


@dataclass
class RecordFile:
    """Iterate once. The counts are complete when the rows run out.

    With a schema from `label_schema_of`, the rows are label records.
    """

    file: DataFile | DataTable
    schema: Schema
    decimal_comma: bool | None = None
    max_rejected_share: float = MAX_REJECTED_SHARE
    needs_times: bool = True
    labels: tuple["RecordFile", ...] = ()
    """The files that have these records' labels, if they come apart."""
    events: tuple["RecordFile", ...] = ()
    """The files of the further streams."""
    rows: int = field(default=0, init=False)
    rejected: int = field(default=0, init=False)
    first_rejections: list[str] = field(default_factory=list, init=False)
    _footers: int = field(default=0, init=False)
    _unpriced: Counter[str | None] = field(default_factory=Counter, init=False)

    def tables(self) -> Iterator[pa.Table]:
        return (chunk.table for chunk in self.chunks())

    def chunks(self, with_all_columns: bool = False) -> Iterator[FileChunk]:
        """Payloads have the columns that the schema does not read only `with_all_columns`."""
        file = self.file
        if isinstance(file, DataTable) or file.format == "typed":
            batches = file.batches(self._projection(with_all_columns))
            yield from filter(attrgetter("rows"), map(self._from_batch, batches))
        else:
            readers = {"json": self._json, "delimited": self._delimited, "libsvm": self._libsvm}
            yield from map(self._parsed, _chunked(readers[file.format](file)))
        self._check_counts()

    def rejects_over(self, share: float) -> bool:
        """Of the rows so far. A row of totals is no fault of the file or the config."""
        return self.rejected - self._footers > share * self.rows

    def _projection(self, with_all_columns: bool) -> Projection:
        read = (*self.schema.fields, *kept_columns(self.schema), *MARKS)
        needed = {folded(each) for name in read for each in (name, *parents_of(name))}
        # A change is known by all that its row holds.
        has_changes = self.schema.envelope != "none" or not self.schema.features
        return Projection(lambda name: folded(name) in needed, with_all_columns or has_changes)

    def _parsed(self, payloads: list[_Payload]) -> FileChunk:
        contents, now = [payload.content for payload in payloads], times.now()
        usable = pa.array([b"" if p.fault else p.content for p in payloads], pa.large_binary())
        if self.schema.features:
            parsed = parse_records(usable, self.schema, now)
        else:
            parsed = parse_labels(usable, [UNTIMED] * len(usable), self.schema, now)
        for at, rejection in sorted(parsed.rejections.items()):
            self._reject(payloads[at].number, payloads[at].fault or str(rejection))
        return self._chunk(parsed.table, parsed.positions, len(payloads), lambda: contents)

    def _chunk(
        self, table: pa.Table, positions: Positions, count: int, payloads: Callable[[], list[bytes]]
    ) -> FileChunk:
        rows = range(self.rows, self.rows + count)
        self.rows = rows.stop
        if self.schema.currency:
            [codes] = key_columns(table, [self.schema.currency])
            self._unpriced.update(codes.filter(np.isnan(rates_of(codes, self.schema))).to_pylist())
        return FileChunk(table.append_column("row", [positions + rows.start]), rows, payloads)

    def _reject(self, number: Line, reason: str) -> None:
        self.rejected += 1
        if len(self.first_rejections) < _REJECTIONS_SHOWN:
            unit = "row" if self.file.format == "typed" else "line"
            self.first_rejections.append(f"{unit} {number}: {reason}")

    def _check_prices(self) -> None:
        """A stray code is let through. Many would understate every figure in money."""
        if not self._unpriced:
            return
        [(code, rows)] = self._unpriced.most_common(1)
        message = (
            f"{self._unpriced.total():,} rows of {self.file} have no amount, since "
            f"schema.rates lacks their currency: {rows:,} are in {shown(code)}"
        )
        named = self._unpriced.total() - self._unpriced[None]
        is_much = named > _MOST_UNPRICED * self.rows
        is_much |= self._unpriced[None] > self.max_rejected_share * self.rows
        # A row to score is taken as a server would take it.
        if is_much and not self.schema.is_request:
            raise DataFileError(f"{message}; give each row a currency, and each currency a rate")
        warnings.warn(message, stacklevel=1)

    def _check_counts(self) -> None:
        self._check_prices()
        if not self.rows and self.schema.features:
            raise DataFileError(f"{self.file} has no rows")
        if self.rejects_over(self.max_rejected_share):
            heading = (
                f"{self.rejected:,} of the {self.rows:,} rows in {self.file} are rejected: "
                "mend them or the config, or raise --max-rejected"
            )
            raise DataFileError("\n  ".join([heading, *self.first_rejections]))

    def _names(self, header: Sequence[str]) -> list[str]:
        may_lack_label = bool(self.labels) or any(f.default is not None for f in self.schema.feeds)
        return field_names(header, self.schema, self.file, may_lack_label)

    def _json(self, file: DataFile) -> Iterator[_Payload]:
        return (_Payload(number, text.encode()) for number, text in file.objects())

    def _libsvm(self, file: DataFile) -> Iterator[_Payload]:
        if self.needs_times or not self.schema.features:
            raise UsageError(
                f"{file} is LIBSVM, which has no times: only `fit` and `score` read it"
            )
        if self.schema.is_request:
            self.schema = msgspec.structs.replace(self.schema, time=())
        if len(self.schema.time_fields) > 1:
            self.schema = msgspec.structs.replace(self.schema, time=self.schema.time_fields[0])
        for number, found in libsvm_records(file, self.schema):
            yield _Payload(number, encode_json(found), found if isinstance(found, str) else None)

    def _from_batch(self, batch: pa.RecordBatch) -> FileChunk:
        schema, header = self.schema, batch.schema.names
        if schema.envelope == "none" or not {"payload", "after"} & set(header):
            flat = unnested(batch, schema.fields)
            spelled = dict(zip(flat.schema.names, self._names(flat.schema.names), strict=True))
            batch = batch.rename_columns([spelled.get(name, name) for name in header])
            flat = flat.rename_columns([*spelled.values()])
            parents = {*chain(*map(parents_of, schema.fields))}
            is_flat = schema.features and {*parents, *MARKS}.isdisjoint(spelled)
            if is_flat and (table := plain_table(flat, schema, times.now())) is not None:
                table, unreadable = with_outcomes(table, schema)
                if not unreadable:
                    payloads = partial(as_json, batch)
                    return self._chunk(table, np.arange(len(batch)), len(batch), payloads)
        return self._parsed([_Payload(*p) for p in enumerate(as_json(batch), self.rows + 1)])

    def _delimited(self, file: DataFile) -> Iterator[_Payload]:
        rows, schema = file.cells(), self.schema
        head = list(islice(rows, TITLE_ROWS))
        if not head:
            return
        known = {folded(name) for name in (*schema.columns, *kept_columns(schema))}
        matches = [(len(known & set(map(folded, cells))), len(cells)) for _, cells in head]
        header_at = matches.index(max(matches))
        if not max(matches)[0] and any(map(NUMBER.fullmatch, head[0][1])):
            raise DataFileError(f"{file} {NO_HEADER}")
        names = self._names(header := head[header_at][1])
        numeric = [name for name in numeric_fields(schema) if name in names]
        numeric += [n for n in (schema.time, schema.label_time) if schema.time_unit and n in names]
        untyped = _untyped_columns(names, schema)
        # A row to score may have every feature missing, as a request's may.
        always = dict.fromkeys(telling_fields(schema)[:1] if schema.is_request else ())
        read = (*schema.fields, *kept_columns(schema))
        used = {*read, *chain(*map(parents_of, read))}
        keys = [*filter(None, [schema.id]), *chain(*(entity.fields for entity in schema.entities))]
        keys += schema.features if schema.stream else ()
        time_at = [at for at, name in enumerate(names) if name in schema.time_fields]
        body = with_footers_marked(chain(head[header_at + 1 :], rows), time_at)
        for number, cells, is_a_footer in body:
            if cells == header:  # files joined end to end
                continue
            if is_a_footer:
                self._footers += 1
                yield _Payload(number, encode_json(cells), "it is a row of totals, and no record")
                continue
            if any(cells[len(names) :]):
                fault = (
                    f"{len(cells)} cells under {len(names)} columns; quote those with separators"
                )
                yield _Payload(number, encode_json(cells), fault)
                continue
            fields = {name: cell for name, cell in zip(names, cells, strict=False) if cell}
            if spoiled := _spoiled_cell(fields, keys, used):
                yield _Payload(number, encode_json(cells), spoiled)
                continue
            # A warehouse writes a decimal column's whole numbers so.
            if schema.id in fields:
                fields[schema.id] = without_zero_fraction(fields[schema.id])
            for name in numeric:
                if name in fields and (self.decimal_comma or "," in fields[name]):
                    place = f"{file}, line {number}: {name}"
                    fields[name] = with_decimal_point(fields[name], self.decimal_comma, place)
            if self.decimal_comma is not None:
                for name in untyped.intersection(fields):
                    fields[name] = with_decimal_point_if_a_number(fields[name], self.decimal_comma)
            content = encode_json(always | fields if always else fields)
            if len(content) > MAX_RECORD_BYTES:
                content = encode_json({name: cell for name, cell in fields.items() if name in used})
            yield _Payload(number, content)


def _untyped_columns(names: Sequence[str], schema: Schema) -> set[str]:
    """Those that expressions read, and that the config gives no type."""
    texts = (*schema.categorical, *schema.key_fields, schema.id)
    typed = {*numeric_fields(schema), *texts, *schema.time_fields, schema.label_time}
    kept = {folded(name) for name in kept_columns(schema)}
    return {name for name in names if folded(name) in kept and name not in typed}


def _spoiled_cell(fields: dict[str, str], keys: list[str], used: set[str]) -> str | None:
    """What a spreadsheet has done to a cell that is read."""
    for name in keys:
        if is_rounded(fields.get(name, "")):
            return f"{name}: a spreadsheet has rounded it; export that column as text"
    if CELL_ERRORS.isdisjoint(fields.values()):
        return None
    for name, cell in fields.items():
        if name in used and cell == UNSAVED:
            return f"{name}: its formula has no value; open the file in a spreadsheet, and save it"
        if name in used and cell in CELL_ERRORS:
            return f"{name}: its cell has the error {cell}; mend that formula"
    return None


def _chunked(payloads: Iterable[_Payload]) -> Iterator[list[_Payload]]:
    chunk, size = [], 0
    for payload in payloads:
        chunk.append(payload)
        if (size := size + len(payload.content)) >= _CHUNK_BYTES or len(chunk) == _CHUNK_ROWS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
