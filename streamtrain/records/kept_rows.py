"""Reads the kept fields of landed rows back."""

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamtrain.expressions.definition import AMOUNT
from streamtrain.records.fields import Fields
from streamtrain.records.json_text import decode_json, encode_json
from streamtrain.records.kept_fields import Rounded
from streamtrain.records.tables import feature_columns

T = TypeVar("T")


def kept_fields_of(rows: pa.Table, names: Sequence[str]) -> list[dict[str, object]]:
    """A row that landed before a field was kept gives what it has of it, as a key or a feature."""
    texts = rows["record"].to_pylist() if names and "record" in rows.column_names else ()
    records = [_decoded(text) for text in texts or [None] * len(rows)]
    landed = _landed_columns(rows)
    for name in filter(landed.__contains__, names):
        places = [at for at, record in enumerate(records) if name not in record]
        column = landed[name].take(pa.array(places, pa.int64()))
        for at, value in zip(places, _values_of(column, name), strict=True):
            if value is not None:
                records[at][name] = value
    return records


def have_kept(rows: pa.Table, name: str) -> NDArray[np.bool_]:
    """Which rows were landed under a config that kept the field, whether or not they had it."""
    column = _landed_columns(rows).get(name)
    if column is not None and not pc.all(column.is_null(nan_is_null=True)).as_py():
        return np.ones(len(rows), bool)
    is_named = pc.match_substring(rows["record"], encode_json(name) + b":")
    return np.asarray(is_named.fill_null(False))


def each_distinct(
    records: Sequence[Fields], names: Sequence[str], work: Callable[[Fields], T]
) -> list[T]:
    """`work` for each record, done once for all that have the same values of these fields."""
    done: dict[object, T] = {}
    results = []
    for record in records:
        # As text, since 1, 1.0 and true are equal in Python, and a list has no hash.
        values = repr([record.get(name) for name in names])
        if values not in done:
            done[values] = work(record)
        results.append(done[values])
    return results


def _decoded(text: bytes | None) -> dict[str, object]:
    record: dict[str, object] = decode_json(text) if text else {}  # type: ignore[assignment]
    if text and b"null" in text:
        return {name: value for name, value in record.items() if value is not None}
    return record


def _landed_columns(rows: pa.Table) -> dict[str, pa.ChunkedArray]:
    landed = feature_columns(rows) if "features" in rows.column_names else {}
    if "keys" in rows.column_names:
        landed |= dict(zip(rows["keys"].type.names, rows["keys"].flatten(), strict=True))
    if "amount" in rows.column_names:
        landed[AMOUNT] = rows["amount"]
    return landed


def _values_of(column: pa.ChunkedArray, name: str) -> list[object]:
    if not pa.types.is_floating(column.type):
        return list(column.to_pylist())
    kind = float if name == AMOUNT else Rounded
    numbers = as_written(np.asarray(column, np.float32))
    return [None if math.isnan(number) else kind(number) for number in numbers]


def as_written(numbers: NDArray[np.float32]) -> list[float]:
    """The shortest decimals that round to these 32-bit floats: 19.99, and not 19.9899997."""
    return list(pa.array(numbers).cast(pa.string()).cast(pa.float64()).to_pylist())
