"""Decodes plain JSON records straight into columns. It leaves any other to the parser."""

import math
import struct
from functools import cache
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamtrain.records.parser import MAX_RECORD_BYTES
from streamtrain.records.schema import Schema

_SHALLOW_BRACKETS = 100


def decode_columns(payloads: pa.Array, schema: Schema) -> tuple[pa.RecordBatch, NDArray[np.int64]]:
    """The schema's fields, and the positions of the payloads that they came from."""
    decode, as_tuple = _decoder(schema).decode, msgspec.structs.astuple
    numeric, others = _split_fields(schema)
    width, is_taken = len(numeric), _is_safe(payloads)
    pack, packed, other_rows = struct.Struct(f"{width}d").pack, bytearray(), []
    for position, payload in zip(
        np.flatnonzero(is_taken).tolist(), payloads.filter(is_taken).to_pylist(), strict=True
    ):
        try:
            row = as_tuple(decode(payload))
        except (msgspec.DecodeError, UnicodeError):
            is_taken[position] = False
            continue
        # Row by row, so that each number is copied out while it is still in the CPU's cache.
        try:
            packed += pack(*row[:width])
        except struct.error:
            packed += np.array(row[:width], float).tobytes()  # which turns a null into NaN
        other_rows.append(row[width:])
    numbers = np.frombuffer(packed).reshape(len(other_rows), width).T.copy()
    cells = zip(*other_rows, strict=True) if other_rows else [()] * len(others)
    columns = [*(pa.array(n, mask=np.isnan(n)) for n in numbers), *map(_texts_or_numbers, cells)]
    return pa.record_batch(columns, [*numeric, *others]), np.flatnonzero(is_taken)


def _split_fields(schema: Schema) -> tuple[list[str], list[str]]:
    """The fields that hold only numbers, and the other fields."""
    as_text = {*schema.categorical, schema.id, schema.time, schema.label_time}
    numeric = {*schema.numeric_fields, schema.outcome_observed} - as_text
    return [n for n in schema.fields if n in numeric], [
        n for n in schema.fields if n not in numeric
    ]


@cache
def _decoder(schema: Schema) -> msgspec.json.Decoder[Any]:
    numeric, others = _split_fields(schema)
    names = {f"field{at}": name for at, name in enumerate([*numeric, *others])}
    fields: list[Any] = [
        (key, float | bool | None, math.nan) if at < len(numeric) else (key, str | int | None, None)
        for at, key in enumerate(names)
    ]
    try:
        return msgspec.json.Decoder(msgspec.defstruct("Row", fields, rename=names, gc=False))
    except ValueError:
        # A name with a quote or a backslash. This type fits no record, so the parser gets them all.
        return msgspec.json.Decoder(msgspec.defstruct("Nothing", [("_", tuple[()])], tag=True))


def _texts_or_numbers(values: tuple[object, ...]) -> pa.Array:
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError):
        return pa.array([value if value is None else str(value) for value in values], pa.string())


def _is_safe(payloads: pa.Array) -> NDArray[np.bool_]:
    """msgspec skips an unknown field without the parser's checks of its depth and encoding."""
    payloads = payloads.cast(pa.large_binary())
    ends = np.frombuffer(payloads.buffers()[1], np.int64)[payloads.offset :][: len(payloads) + 1]
    content = np.frombuffer(payloads.buffers()[2] or b"", np.uint8)[ends[0] : ends[-1]]

    def count_in_each(is_found: NDArray[np.bool_]) -> NDArray[np.int64]:
        return np.diff(np.asarray(np.searchsorted(np.flatnonzero(is_found), ends - ends[0])))

    is_opening = (content | (ord("[") ^ ord("{"))) == ord("{")
    is_safe = (np.diff(ends) <= MAX_RECORD_BYTES) & (count_in_each(is_opening) < _SHALLOW_BRACKETS)
    try:
        payloads.cast(pa.large_string())
    except pa.ArrowInvalid:
        is_safe &= count_in_each(content > 127) == 0
    return np.asarray(is_safe)
