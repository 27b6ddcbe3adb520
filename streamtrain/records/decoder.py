"""Decodes plain JSON records straight into columns. It leaves any other to the parser."""

import struct

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamtrain.errors import RecordRejected
from streamtrain.records.fields import as_object
from streamtrain.records.json_text import MAX_RECORD_BYTES, decode_json
from streamtrain.records.schema import Schema
from streamtrain.records.shapes import Row, Shape, row_decoder, split_fields
from streamtrain.records.values import parse_number

_SHALLOW_BRACKETS = 100
# For each batch. It bounds the work on records whose keys are data, and never repeat.
_SHAPE_CHANGES = 64


def decode_columns(payloads: pa.Array, schema: Schema) -> tuple[pa.RecordBatch, NDArray[np.int64]]:
    """The schema's fields, and the positions of the payloads that they came from."""
    decoder, (numeric, others) = _Decoder(schema), split_fields(schema)
    width, end, is_taken = len(numeric), len(numeric) + len(others), _is_safe(payloads)
    pack, packed, other_cells = struct.Struct(f"{width}d").pack, bytearray(), list[object]()
    for position, payload in zip(
        np.flatnonzero(is_taken).tolist(), payloads.filter(is_taken).to_pylist(), strict=True
    ):
        try:
            try:
                row = decoder.decode(payload)
            except msgspec.ValidationError as error:
                row = decoder.retry(payload, error)
        except (ValueError, RecordRejected):
            is_taken[position] = False
            continue
        # Row by row, so that each number is copied out while it is still in the CPU's cache.
        try:
            packed += pack(*row[:width])
        except struct.error:
            packed += np.array(row[:width], float).tobytes()  # which turns a null into NaN
        other_cells += row[width:end]
    numbers = np.frombuffer(packed).reshape(int(is_taken.sum()), width).T.copy()
    cells = (other_cells[at :: len(others)] for at in range(len(others)))
    columns = [*(pa.array(n, mask=np.isnan(n)) for n in numbers), *map(_texts_or_numbers, cells)]
    return pa.record_batch(columns, [*numeric, *others]), np.flatnonzero(is_taken)


class _Decoder:
    """Learns the records' shape from those that have a key which it has not seen."""

    def __init__(self, schema: Schema) -> None:
        self._changes_left, self._width = _SHAPE_CHANGES, len(split_fields(schema)[0])
        self._use(Shape.flat(schema))

    def retry(self, payload: bytes, error: msgspec.ValidationError) -> Row:
        if self._changes_left and "unknown field" in str(error):
            self._changes_left -= 1
            self._use(self._shape.also_of(as_object(decode_json(payload)) or {}))
        row, width = self._keeping_text(payload), self._width
        return (*[parse_number(v) if type(v) is str else v for v in row[:width]], *row[width:])

    def _use(self, shape: Shape) -> None:
        self._shape, self.decode = shape, row_decoder(shape, keeps_text=False)
        self._keeping_text = row_decoder(shape, keeps_text=True)


def _texts_or_numbers(values: list[object]) -> pa.Array:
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
