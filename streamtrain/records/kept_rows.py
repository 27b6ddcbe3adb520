"""Reads the kept fields of landed rows back."""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamtrain.expressions.definition import AMOUNT
from streamtrain.records.json_text import decode_json
from streamtrain.records.kept_fields import Rounded
from streamtrain.records.tables import feature_columns


def kept_fields_of(rows: pa.Table, names: Sequence[str]) -> list[dict[str, object]]:
    """A row that landed before a field was kept gives what it has of it, as a key or a feature."""
    texts = rows["record"].to_pylist() if names and "record" in rows.column_names else ()
    records: list[dict[str, object]] = [
        decode_json(text) if text else {}  # type: ignore[misc]
        for text in texts or [None] * len(rows)
    ]
    landed = feature_columns(rows)
    if "keys" in rows.column_names:
        landed |= dict(zip(rows["keys"].type.names, rows["keys"].flatten(), strict=True))
    if "amount" in rows.column_names:
        landed[AMOUNT] = rows["amount"]
    for name in filter(landed.__contains__, names):
        places = [at for at, record in enumerate(records) if name not in record]
        column = landed[name].take(pa.array(places, pa.int64()))
        for at, value in zip(places, _values_of(column, name), strict=True):
            if value is not None:
                records[at][name] = value
    return records


def _values_of(column: pa.ChunkedArray, name: str) -> list[object]:
    if not pa.types.is_floating(column.type):
        return list(column.to_pylist())
    kind = float if name == AMOUNT else Rounded
    numbers = as_written(np.asarray(column, np.float32))
    return [None if math.isnan(number) else kind(number) for number in numbers]


def as_written(numbers: NDArray[np.float32]) -> list[float]:
    """The shortest decimals that round to these 32-bit floats: 19.99, and not 19.9899997."""
    return list(pa.array(numbers).cast(pa.string()).cast(pa.float64()).to_pylist())
