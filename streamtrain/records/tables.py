"""Parsed records and labels as Arrow tables, with a column for each field of their tuples."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamtrain.records.booleans import AS_IN_JSON
from streamtrain.records.label_parser import NO_ROW, Label
from streamtrain.records.parser import Record
from streamtrain.records.schema import Schema, segment_column
from streamtrain.records.values import as_kind

Floats = NDArray[np.float64]

TIME = pa.timestamp("us", "UTC")
_LABELLED = {"time": TIME, "id": pa.string(), "label": pa.float32()}
LABELS = pa.schema(
    _LABELLED
    | dict.fromkeys(("feed", "source"), pa.uint32())
    | dict.fromkeys(("stated", "sent_at", "offset"), pa.int64())
)


@cache
def table_schema(schema: Schema) -> pa.Schema:
    kinds = {n: pa.string() if n in schema.categorical else pa.float32() for n in schema.features}
    others = {
        # Nested, so that no feature's name can clash with a column of ours.
        "features": pa.struct(kinds),
        "label_time": TIME,
        "observed": pa.bool_(),
        "served_score": pa.float32(),
        "amount": pa.float32(),
        "pass_chance": pa.float32(),
        "served_version": pa.float32(),
        "incumbent_score": pa.float32(),
        "record": pa.binary(),
        "outcome_source": pa.uint8(),
    }
    # Parquet cannot hold a struct with no field.
    if schema.key_fields:
        others["keys"] = pa.struct(dict.fromkeys(schema.key_fields, pa.string()))
    return pa.schema(_LABELLED | others)


def to_table(records: Sequence[Record], schema: Schema) -> pa.Table:
    layout = table_schema(schema)
    if not records:
        return layout.empty_table()
    columns: dict[str, object] = dict(zip(layout.names, zip(*records, strict=True), strict=False))
    kinds = layout.field("features").type
    values = zip(*(record.features for record in records), strict=True)
    arrays = [pa.array(column, kind.type) for kind, column in zip(kinds, values, strict=True)]
    columns["features"] = pa.StructArray.from_arrays(arrays, schema.features)
    return pa.table(columns, layout)


def label_table(found: Sequence[Label]) -> pa.Table:
    return pa.Table.from_pylist([label._asdict() for label in found], LABELS)


def plain_labels(told: pa.Table) -> pa.Table:
    """From times, ids and labels that are of no listed feed, and of no table's changes."""
    zeros = np.zeros(len(told), np.int64)
    more = (zeros, zeros + NO_ROW, event_times(told.rename_columns([*_LABELLED])), zeros, zeros)
    return pa.table([*told.columns, *more], schema=LABELS)


def event_times(rows: pa.Table) -> NDArray[np.int64]:
    return np.asarray(rows["time"].cast(pa.int64()), np.int64)


def window_starts(rows: pa.Table, window_size: int) -> NDArray[np.int64]:
    times = event_times(rows)
    return times - times % window_size


def labels(rows: pa.Table) -> NDArray[np.float32]:
    """Each row's label, or NaN where it has none."""
    return np.asarray(rows["label"], np.float32)


def weights_of(rows: pa.Table) -> NDArray[np.float64]:
    """Of rows that labels.weights has weighed, and of samples of them."""
    return np.asarray(rows["weight"])


def feature_columns(rows: pa.Table) -> dict[str, pa.ChunkedArray]:
    names = [field.name for field in rows.schema.field("features").type]
    return dict(zip(names, rows["features"].flatten(), strict=True))


def features_as(rows: pa.Table, schema: Schema) -> list[pa.ChunkedArray]:
    """`schema`'s features, from rows that have their columns and may be of another schema."""
    return _columns_as(rows, schema, schema.stored_names)


def _columns_as(rows: pa.Table, schema: Schema, names: Sequence[str]) -> list[pa.ChunkedArray]:
    found, categorical = feature_columns(rows), set(schema.categorical)
    pairs = zip(schema.features, names, strict=True)
    return [_as_kind(found.get(stored), n in categorical, rows.num_rows) for n, stored in pairs]


def key_columns(rows: pa.Table, fields: Iterable[str]) -> list[pa.ChunkedArray]:
    """Of rows that may have been landed with a field as a feature, or not at all."""
    found = feature_columns(rows) if "features" in rows.column_names else {}
    if "keys" in rows.column_names:
        found |= dict(zip(rows["keys"].type.names, rows["keys"].flatten(), strict=True))
    return [_as_key(found.get(name), rows.num_rows) for name in fields]


def _as_key(column: pa.ChunkedArray | None, length: int) -> pa.ChunkedArray:
    if column is not None and pa.types.is_floating(column.type):
        # A larger number has lost digits as a 32-bit float.
        column = pc.if_else(pc.less(pc.abs(column), 2**24), column, None)
    return _as_kind(column, True, length)


def as_landed(rows: pa.Table, schema: Schema) -> pa.Table:
    """Rows that were landed under any config, in the columns that they would have now."""
    layout = table_schema(schema)
    names = [*layout.names, "sent_at", "offset", "entry"]
    if rows.column_names == names and rows.schema.types[: len(layout)] == layout.types:
        return rows
    if fields := schema.key_fields:
        columns = [column.combine_chunks() for column in key_columns(rows, fields)]
        rows = with_column(rows, "keys", pa.StructArray.from_arrays(columns, fields))
    return conformed(rows, schema).select(names)


def with_segments(rows: pa.Table, schema: Schema) -> pa.Table:
    columns = zip(schema.segments, key_columns(rows, schema.segments), strict=True)
    more = {segment_column(name): _with_json_booleans(column) for name, column in columns}
    return with_features(rows, more) if more else rows


def _with_json_booleans(column: pa.ChunkedArray) -> pa.Array:
    texts = column.combine_chunks()
    places = pc.index_in(texts, pa.array([*AS_IN_JSON]))
    if places.null_count == len(places):
        return texts
    return pc.coalesce(pa.array([*AS_IN_JSON.values()]).take(places), texts)


def with_features(rows: pa.Table, more: Mapping[str, object]) -> pa.Table:
    columns = {name: column.combine_chunks() for name, column in feature_columns(rows).items()}
    columns |= {
        n: v if isinstance(v, pa.Array) else pa.array(v, pa.float32()) for n, v in more.items()
    }
    return with_column(
        rows, "features", pa.StructArray.from_arrays([*columns.values()], [*columns])
    )


def conformed(rows: pa.Table, schema: Schema) -> pa.Table:
    kinds = table_schema(schema).field("features").type
    if rows.schema.field("features").type == kinds:
        return rows
    columns = [column.combine_chunks() for column in _columns_as(rows, schema, schema.features)]
    return with_column(rows, "features", pa.StructArray.from_arrays(columns, schema.features))


def _as_kind(column: pa.ChunkedArray | None, is_category: bool, length: int) -> pa.ChunkedArray:
    kind = pa.string() if is_category else pa.float32()
    if column is None or (column.type != kind and column.null_count == length):
        return pa.chunked_array([pa.nulls(length, kind)])
    if column.type == kind:
        return column
    return pa.chunked_array([[as_kind(value, is_category) for value in column.to_pylist()]], kind)


def with_column(rows: pa.Table, name: str, values: object) -> pa.Table:
    """Replaces the column where it stands, or adds it."""
    column = values if isinstance(values, pa.ChunkedArray) else pa.array(values)
    if name not in rows.column_names:
        return rows.append_column(name, column)
    return rows.set_column(rows.column_names.index(name), name, column)


def with_order(rows: pa.Table, sent_at: object, offsets: object) -> pa.Table:
    """Adds each record's Kafka timestamp and offset, which say which of two copies is later."""
    for name, values in (("sent_at", sent_at), ("offset", offsets)):
        rows = with_column(rows, name, np.broadcast_to(np.asarray(values, np.int64), len(rows)))
    return rows


def with_entry(rows: pa.Table, entry: int) -> pa.Table:
    """Adds the ingest entry that landed the rows. Those of a merged file have their own."""
    if "entry" in rows.column_names:
        return rows
    return rows.append_column("entry", pa.array(np.full(len(rows), entry, np.uint32)))


def as_stream_events(rows: pa.Table, further: Sequence[str] = ()) -> pa.Table:
    """What is kept of a stream's parsed events, which have their order."""
    return rows.select(["time", "id", "features", "record", "sent_at", "offset", *further])
