"""The parser's short cut for typed columns. It takes only what the parser would take as it is."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamtrain.records import times
from streamtrain.records.schema import Schema
from streamtrain.records.tables import TIME, table_schema
from streamtrain.records.values import FLOAT32_MAX, MAX_TEXT_LENGTH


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

    labels = {
        "binary": _zeros_and_ones,
        "multiclass": lambda column: _classes(column, schema.classes),
        "regression": _numbers,
    }
    scores = _probabilities if schema.task == "binary" else _numbers
    try:
        features = [
            read(n, _texts if n in schema.categorical else _numbers) for n in schema.features
        ]
        columns = {
            "time": read(schema.time, read_times),
            "id": read(schema.id, _texts),
            "label": read(schema.label, labels[schema.task]),
            "features": pa.StructArray.from_arrays(features, schema.features),
            "label_time": read(schema.label_time, read_times),
            "observed": pc.not_equal(read(schema.outcome_observed, _zeros_and_ones), 0),
            "served_score": read(schema.served_score, scores),
            "amount": read(schema.amount, _numbers),
        }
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


def _zeros_and_ones(column: pa.Array) -> pa.Array:
    numbers = _probabilities(column)
    _require(not (np.asarray(column.cast(pa.float64())) % 1 > 0).any())
    return numbers


def _texts(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    kinds = (pa.types.is_string, pa.types.is_large_string, pa.types.is_integer, pa.types.is_null)
    _require(any(is_kind(column.type) for is_kind in kinds))
    texts = column.cast(pa.string())
    lengths = pc.utf8_length(texts)
    _require((pc.max(lengths).as_py() or 0) <= MAX_TEXT_LENGTH)
    return pc.if_else(pc.equal(lengths, 0), None, texts)


def _classes(column: pa.Array, classes: tuple[str, ...]) -> pa.Array:
    texts = _texts(column)
    positions = pc.index_in(texts, pa.array(classes))
    _require(positions.null_count == texts.null_count)
    return _numbers(positions)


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
    _require(pa.types.is_string(column.type) or pa.types.is_integer(column.type))
    read = partial(
        times.parse_time, unit=schema.time_unit, pattern=schema.time_format, wall_clock=wall_clock
    )
    try:
        return pa.array([None if cell is None else read(cell) for cell in column.to_pylist()], TIME)
    except ValueError:
        raise _NotPlain from None
