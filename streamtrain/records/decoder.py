"""Decodes plain JSON records straight into columns. It leaves any other to the parser."""

import math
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
    rows, is_taken = [], _is_safe(payloads)
    for position, payload in zip(
        np.flatnonzero(is_taken).tolist(), payloads.filter(is_taken).to_pylist(), strict=True
    ):
        try:
            rows.append(as_tuple(decode(payload)))
        except (msgspec.DecodeError, UnicodeError):
            is_taken[position] = False
    cells = zip(*rows, strict=True) if rows else [()] * len(schema.fields)
    numeric = _numeric_fields(schema)
    columns = [
        pa.array(np.fromiter(values, float, len(rows)), from_pandas=True)
        if name in numeric
        else _texts_or_numbers(values)
        for name, values in zip(schema.fields, cells, strict=True)
    ]
    return pa.record_batch(columns, schema.fields), np.flatnonzero(is_taken)


def _numeric_fields(schema: Schema) -> set[str | None]:
    as_text = {*schema.categorical, schema.id, schema.time, schema.label_time}
    return {*schema.numeric_fields, schema.outcome_observed} - as_text


@cache
def _decoder(schema: Schema) -> msgspec.json.Decoder[Any]:
    numeric = _numeric_fields(schema)
    fields: list[Any] = [
        (f"field{at}", float | bool | None, math.nan)
        if name in numeric
        else (f"field{at}", str | int | None, None)
        for at, name in enumerate(schema.fields)
    ]
    names = {f"field{at}": name for at, name in enumerate(schema.fields)}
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
