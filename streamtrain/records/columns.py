"""The parser's short cut for typed columns. It takes only what the parser would take as it is."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamtrain.records import times
from streamtrain.records.parser import label_reader, time_reader
from streamtrain.records.schema import Schema
from streamtrain.records.tables import TIME, table_schema
from streamtrain.records.values import (
    FLOAT32_MAX,
    MAX_TEXT_LENGTH,
    parse_binary_label,
    parse_category,
)


class _NotPlain(Exception):
    pass


def plain_table(batch: pa.RecordBatch, schema: Schema, wall_clock: int) -> pa.Table | None:
    """The batch as records, or None if any value needs the parser to read or reject it."""

    present = set(batch.schema.names)

    def read(name: str | None, convert: Callable[[pa.Array], pa.Array]) -> pa.Array:
        is_there = name is not None and name in present
        return convert(batch[name] if is_there else pa.nulls(len(batch)))

    def read_times(column: pa.Array) -> pa.Array:
        return _times(column, schema, wall_clock)

    def read_labels(column: pa.Array) -> pa.Array:
        if schema.task == "regression":
            return _numbers(column)
        return _numbers(_by_value(column, label_reader(schema), pa.float64()))

    scores = _probabilities if schema.task == "binary" else _numbers
    try:
        features = [
            read(n, _categories if n in schema.categorical else _numbers) for n in schema.features
        ]
        for name in schema.required:
            column = read(name, _numbers if name in schema.numeric_fields else _categories)
            _require(not pc.any(column.is_null(nan_is_null=True)).as_py())
        if len(names := schema.time_fields) > 1:
            instants = read_times(
                pc.binary_join_element_wise(*(read(n, _texts) for n in names), " ")
            )
        else:
            instants = (
                read(names[0], read_times)
                if names
                else pa.array(np.zeros(len(batch), "M8[us]"), TIME)
            )
        observed = read(
            schema.outcome_observed, partial(_by_value, read=parse_binary_label, kind=pa.float64())
        )
        columns = {
            "time": instants,
            "id": read(schema.id, _texts),
            "label": read(schema.label, read_labels),
            "features": pa.StructArray.from_arrays(features, schema.features),
            "label_time": read(schema.label_time, read_times),
            "observed": pc.not_equal(observed, 0).fill_null(True),
            "served_score": read(schema.served_score, scores),
            "amount": read(schema.amount, _numbers),
            "pass_chance": read(schema.pass_chance, _probabilities),
            "served_version": read(schema.served_version, _numbers),
        }
        if fields := schema.key_fields:
            columns["keys"] = pa.StructArray.from_arrays(
                [read(n, _categories) for n in fields], fields
            )
        _require(not columns["time"].null_count and not (schema.id and columns["id"].null_count))
    except _NotPlain:
        return None
    return pa.table(columns, table_schema(schema))


def has_a_feature(batch: pa.RecordBatch, schema: Schema) -> NDArray[np.bool_]:
    """Columns cannot tell a null feature from an absent one, and a record needs one present."""
    found = np.zeros(len(batch), bool)
    for name in schema.features:
        if name not in schema.retired and not found.all():
            found |= np.asarray(batch[name].is_valid())
    return found


def _require(condition: object) -> None:
    if not condition:
        raise _NotPlain


def _numbers(column: pa.Array) -> pa.Array:
    kinds = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_null)
    _require(any(is_kind(column.type) for is_kind in kinds))
    numbers = np.asarray(column.cast(pa.float64(), safe=False))
    _require(not (np.abs(numbers) > FLOAT32_MAX).any())
    return pa.array(numbers.astype(np.float32))


def _probabilities(column: pa.Array) -> pa.Array:
    numbers = _numbers(column)
    exact = np.asarray(column.cast(pa.float64(), safe=False))
    _require(not ((exact < 0) | (exact > 1)).any())
    return pc.abs(numbers)


def _by_value(column: pa.Array, read: Callable[[object], object], kind: pa.DataType) -> pa.Array:
    """Asks the parser once for each distinct value."""
    kinds = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean)
    if pa.types.is_null(column.type) or not any(is_kind(column.type) for is_kind in kinds):
        column = _texts(column)
    distinct = column.dictionary_encode()
    try:
        return pa.array(map(read, distinct.dictionary.to_pylist()), kind).take(distinct.indices)
    except ValueError:
        raise _NotPlain from None


def _categories(column: pa.Array) -> pa.Array:
    return _by_value(_texts(column), parse_category, pa.string())


def _texts(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    kinds = (pa.types.is_string, pa.types.is_large_string, pa.types.is_integer, pa.types.is_null)
    _require(any(is_kind(column.type) for is_kind in kinds))
    texts = column.cast(pa.string())
    lengths = pc.utf8_length(texts)
    _require((pc.max(lengths).as_py() or 0) <= MAX_TEXT_LENGTH)
    return pc.if_else(pc.equal(lengths, 0), None, texts)


def _times(column: pa.Array, schema: Schema, wall_clock: int) -> pa.Array:
    is_micros = pa.types.is_timestamp(column.type) and column.type.unit == "us"
    if not (is_micros or pa.types.is_null(column.type)):
        column = _parsed_times(column, schema, wall_clock)
    micros = np.asarray(column.cast(pa.int64()).drop_null())
    _require(((micros >= times.EARLIEST) & (micros <= wall_clock + times.CLOCK_SKEW)).all())
    return column.cast(TIME)


def _parsed_times(column: pa.Array, schema: Schema, wall_clock: int) -> pa.Array:
    if pa.types.is_string(column.type) and not schema.time_format:
        for kind in (TIME, pa.timestamp("us")):
            with suppress(pa.ArrowInvalid):
                return column.cast(kind)
    if pa.types.is_integer(column.type) and (unit := schema.time_unit) and not column.null_count:
        numbers = np.asarray(column)
        # Checked as floats, which cannot overflow.
        _require(times.in_micros(float(np.abs(numbers.astype(float)).max(initial=0)), unit) < 2**62)
        _require(numbers.dtype != np.uint64)
        micros = times.in_micros(numbers.astype(np.int64), unit)  # type: ignore[arg-type]
        return pa.array(micros + times.origin_of(schema.time_origin), TIME)
    return _by_value(column, time_reader(schema, wall_clock), TIME)
