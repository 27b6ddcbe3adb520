"""The Open Inference Protocol's tensors, as JSON and as raw bytes."""

import math
import struct
from contextlib import suppress
from itertools import chain
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamtrain.errors import RecordRejected
from streamtrain.records.kept_rows import as_written
from streamtrain.records.values import parse_number

_TYPES = {
    "BOOL": "?",
    **{f"FP{8 * size}": f"<f{size}" for size in (2, 4, 8)},
    **{f"INT{8 * size}": f"<i{size}" for size in (1, 2, 4, 8)},
    **{f"UINT{8 * size}": f"<u{size}" for size in (1, 2, 4, 8)},
}
_LENGTH_BYTES = 4

Size = Annotated[int, msgspec.Meta(ge=0, le=2**40)]


class TensorOptions(msgspec.Struct):
    binary_data_size: Size | None = None
    binary_data: bool | None = None


class Tensor(msgspec.Struct):
    name: str
    shape: Annotated[list[Size], msgspec.Meta(min_length=1, max_length=2)]
    datatype: str
    data: list[Any] | None = None
    parameters: TensorOptions | None = None

    @property
    def binary_size(self) -> int | None:
        return self.parameters.binary_data_size if self.parameters else None

    def values(self, raw: bytes) -> list[Any] | NDArray[Any]:
        """The values, flattened. `raw` is this tensor's part of the bytes after the JSON."""
        if self.datatype != "BYTES" and self.datatype not in _TYPES:
            raise self.fault(f"datatype must be BYTES or one of {', '.join(_TYPES)}")
        found = self._from_json() if self.binary_size is None else self._from_bytes(raw)
        if len(found) != math.prod(self.shape):
            raise self.fault(f"{len(found):,} values do not fill the shape {self.shape}")
        return found

    def fault(self, reason: str) -> RecordRejected:
        return RecordRejected(f"input {self.name[:100]}: {reason}")

    def _from_json(self) -> list[Any]:
        data = self.data or []
        if not data or not isinstance(data[0], list):
            return data
        width = math.prod(self.shape[1:])
        if any(not isinstance(row, list) or len(row) != width for row in data):
            raise self.fault(f"its rows do not all fit the shape {self.shape}")
        return list(chain.from_iterable(data))

    def _from_bytes(self, raw: bytes) -> list[str] | NDArray[Any]:
        try:
            return (
                _texts(raw)
                if self.datatype == "BYTES"
                else np.frombuffer(raw, _TYPES[self.datatype])
            )
        except ValueError:
            raise self.fault(f"its bytes are not whole {self.datatype} values") from None


def _texts(raw: bytes) -> list[str]:
    texts, at = [], 0
    while at < len(raw):
        start = at + _LENGTH_BYTES
        at = start + int.from_bytes(raw[at:start], "little")
        if at > len(raw):
            raise ValueError
        texts.append(raw[start:at].decode())
    return texts


def as_cells(values: list[Any] | NDArray[Any], must_be_exact: bool) -> list[Any]:
    """To a rule, a 32-bit 19.99 must be 19.99. A model takes either for the same."""
    if not isinstance(values, np.ndarray):
        return values
    if must_be_exact and values.dtype == np.float32:
        return as_written(values)
    return list(values.tolist())


def as_numbers(values: list[Any] | NDArray[Any], columns: tuple[str, ...]) -> NDArray[np.float32]:
    """Rows of the model's columns, in which each value means what it would in a record."""
    if isinstance(values, np.ndarray):
        with np.errstate(all="ignore"):
            numbers = values.astype(np.float32)
        if not np.isinf(numbers).any():
            return numbers.reshape(-1, len(columns))
    else:
        # Several times quicker than numpy for one row.
        with suppress(struct.error, OverflowError):
            packed = bytearray(struct.pack(f"<{len(values)}f", *values))
            if not any(map(math.isinf, values)):
                return np.ndarray((len(values) // len(columns), len(columns)), "<f4", packed)
    parsed = []
    for position, value in enumerate(values.tolist() if isinstance(values, np.ndarray) else values):
        try:
            parsed.append(parse_number(value))
        except ValueError as error:
            row, column = divmod(position, len(columns))
            raise RecordRejected(f"record {row}: {columns[column]} {error}") from None
    return np.array(parsed, np.float32).reshape(-1, len(columns))
