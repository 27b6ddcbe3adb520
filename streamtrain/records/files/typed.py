"""Reads files whose columns have types, and gives each value as JSON would have had it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import accumulate, chain, islice
from typing import IO, Any

import fastavro
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from connectors.kafka.avro import avro_reader
from connectors.kafka.connect import decimal_text
from streamtrain.records.json_text import decode_json, encode_json

BATCH_ROWS = 8192

# The years 1 to 9999, in days from 1970.
_FIRST_DAY, _END_DAY = -719_162, 2_932_897
_IN_A_DAY = {"s": 86_400, "ms": 86_400e3, "us": 86_400e6, "ns": 86_400e9}


@dataclass(frozen=True)
class Projection:
    """Which columns to read. One that is not read keeps its name, and is all null."""

    is_needed: Callable[[str], bool] = lambda _: False
    """A fault in one of these fails the file."""
    takes_the_rest: bool = True

    def takes(self, name: str) -> bool:
        return self.takes_the_rest or self.is_needed(name)


def _parquet(source: IO[bytes], projection: Projection) -> Iterator[pa.RecordBatch]:
    # Spark's and Hive's INT96 would overflow as nanoseconds, past the year 2262.
    parquet = pq.ParquetFile(source, pre_buffer=False, coerce_int96_timestamp_unit="us")
    if not parquet.metadata.num_rows:
        yield pa.RecordBatch.from_pylist([], parquet.schema_arrow)
    names = parquet.schema_arrow.names
    taken = [name for name in names if projection.takes(name)]
    if len(taken) == len(names) or len(set(names)) < len(names):
        yield from parquet.iter_batches(BATCH_ROWS)
        return
    for batch in parquet.iter_batches(BATCH_ROWS, columns=taken):
        columns = [batch[name] if name in taken else pa.nulls(len(batch)) for name in names]
        yield pa.record_batch(columns, names)


def _orc(source: IO[bytes], projection: Projection) -> Iterator[pa.RecordBatch]:
    from pyarrow import orc

    file = orc.ORCFile(source)
    names = file.schema.names
    for stripe in range(file.nstripes):
        columns = {}
        for name in filter(projection.takes, names):
            try:
                [columns[name]] = file.read_stripe(stripe, [name]).columns
            except pa.ArrowInvalid as error:  # Arrow reads ORC's times as nanoseconds, to 2262
                if projection.is_needed(name):
                    raise ValueError(f"column {name}: {error}") from None
        rows = len(next(iter(columns.values()), ()))
        whole = pa.table([columns.get(name, pa.nulls(rows)) for name in names], names)
        yield from whole.to_batches(BATCH_ROWS) or [pa.RecordBatch.from_pylist([], file.schema)]


def _avro(source: IO[bytes], projection: Projection) -> Iterator[pa.RecordBatch]:
    records = _avro_records(source)
    while some := list(islice(records, BATCH_ROWS)):
        names = list(dict.fromkeys(chain.from_iterable(some)))
        values = ([r.get(name) if projection.takes(name) else None for r in some] for name in names)
        yield pa.record_batch([_as_array(each) for each in values], names)


def _avro_records(source: IO[bytes]) -> Iterator[dict[str, object]]:
    """By the reader that topics have, which knows Connect's and Debezium's types."""
    blocks: Any = fastavro.block_reader(source)
    read = avro_reader(blocks.metadata["avro.schema"], ())
    for block in blocks:
        if block.num_records > len(block.bytes_.getbuffer()):
            raise ValueError("a block claims more records than it has bytes")
        for _ in range(block.num_records):
            if not isinstance(record := read(block.bytes_), dict):
                raise ValueError("its values are not records")
            yield record


def _as_array(values: list[Any]) -> pa.Array:
    """Values of several types, as a union has, become the texts that JSON would have."""
    kinds = {type(value) for value in values if value is not None}
    is_null = pa.array([value is None for value in values], pa.bool_())
    if kinds == {dict} and (names := list(dict.fromkeys(chain(*filter(None, values))))):
        fields = [_as_array([(value or {}).get(name) for value in values]) for name in names]
        return pa.StructArray.from_arrays(fields, names, mask=is_null)
    if kinds == {list}:
        ends = pa.array([0, *accumulate(len(value or ()) for value in values)], pa.int32())
        items = _as_array(list(chain(*filter(None, values))))
        return pa.ListArray.from_arrays(ends, items, mask=is_null)
    if len(kinds) <= 1:
        return pa.array(values)
    return pa.array([None if value is None else _as_text(value) for value in values], pa.string())


def _as_text(value: object) -> str:
    encoded = encode_json(value)
    return str(decode_json(encoded)) if encoded.startswith(b'"') else encoded.decode()


READERS: dict[str, Callable[[IO[bytes], Projection], Iterator[pa.RecordBatch]]] = {
    ".parquet": _parquet,
    ".pq": _parquet,
    ".orc": _orc,
    ".avro": _avro,
}


def as_json(batch: pa.RecordBatch) -> list[bytes]:
    return [encode_json(fields) for fields in batch.to_pylist(maps_as_pydicts="lossy")]


def plain_batch(batch: pa.RecordBatch) -> pa.RecordBatch:
    return pa.record_batch([_plain(column) for column in batch], batch.schema.names)


def _plain(column: pa.Array) -> pa.Array:
    kind = column.type
    if pa.types.is_floating(kind):
        column = column.cast(pa.float64())
        return pc.if_else(pc.is_nan(column), None, column)
    if pa.types.is_timestamp(kind):
        column = _in_the_calendar(column, pa.int64(), _IN_A_DAY[kind.unit])
        return column.cast(pa.timestamp("us", kind.tz and "UTC"), safe=False)
    if pa.types.is_date32(kind):
        return _in_the_calendar(column, pa.int32(), 1)
    if pa.types.is_decimal(kind):
        texts = [None if value is None else decimal_text(value) for value in column.to_pylist()]
        return pa.array(texts, pa.string())
    if pa.types.is_struct(kind) and kind.num_fields:
        inner = [*map(_plain, column.flatten())]
        return pa.StructArray.from_arrays(inner, kind.names, mask=column.is_null())
    return column


def _in_the_calendar(column: pa.Array, count: pa.DataType, in_a_day: float) -> pa.Array:
    """A time that no calendar has, such as the largest long, is a program's word for none."""
    days = np.asarray(column.cast(count).fill_null(0)) / in_a_day
    is_outside = (days < _FIRST_DAY) | (days >= _END_DAY)
    return pc.if_else(is_outside, None, column) if is_outside.any() else column
