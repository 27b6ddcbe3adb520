"""Parses many payloads into one table, setting the rejected ones aside."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamtrain.errors import RecordRejected
from streamtrain.records.columns import has_a_feature, plain_table
from streamtrain.records.decoder import decode_columns
from streamtrain.records.parser import RecordParser
from streamtrain.records.schema import Schema
from streamtrain.records.tables import label_table, to_table

T = TypeVar("T")
Positions = NDArray[np.int64]

# Below this many, parsing each row is quicker than looking for the plain ones among them.
_FEW_ROWS = 64


class Parsed(NamedTuple):
    table: pa.Table
    rejections: dict[int, RecordRejected]
    """Why each rejected payload was, by its position."""


def parse_records(payloads: pa.Array, schema: Schema, wall_clock: int) -> Parsed:
    parts = []
    if len(payloads) >= _FEW_ROWS:
        batch, positions = decode_columns(payloads, schema)
        if not (is_filled := has_a_feature(batch, schema)).all():
            batch, positions = batch.filter(is_filled), positions[is_filled]
        parts = list(_plain_parts(batch, positions, schema, wall_clock))
    is_left = np.ones(len(payloads), bool)
    for _, positions in parts:
        is_left[positions] = False
    if len(parts) == 1 and not is_left.any():
        return Parsed(parts[0][0], {})
    parser, left = RecordParser(schema), np.flatnonzero(is_left)
    records, rejections = _each(payloads, left, lambda text, _: parser.record(text, wall_clock))
    parts.append((to_table(records, schema), left[~np.isin(left, list(rejections))]))
    order = np.argsort(np.concatenate([positions for _, positions in parts]))
    return Parsed(pa.concat_tables(table for table, _ in parts).take(order), rejections)


def parse_labels(
    payloads: pa.Array, sent_at: Sequence[int], schema: Schema, wall_clock: int
) -> Parsed:
    parser = RecordParser(schema)
    found, rejections = _each(
        payloads,
        np.arange(len(payloads)),
        lambda text, at: parser.label(text, wall_clock, sent_at[at]),
    )
    return Parsed(label_table(found), rejections)


def _plain_parts(
    batch: pa.RecordBatch, positions: Positions, schema: Schema, wall_clock: int
) -> Iterator[tuple[pa.Table, Positions]]:
    """Halves a batch that is not all plain, so that one odd record does not slow the rest."""
    if len(batch) < _FEW_ROWS:
        return
    if (table := plain_table(batch, schema, wall_clock)) is not None:
        yield table, positions
        return
    for half in (slice(len(batch) // 2), slice(len(batch) // 2, None)):
        yield from _plain_parts(batch[half], positions[half], schema, wall_clock)


def _each(
    payloads: pa.Array, positions: Positions, parse: Callable[[bytes, int], T]
) -> tuple[list[T], dict[int, RecordRejected]]:
    parsed, rejections = [], {}
    for at, payload in zip(positions.tolist(), payloads.take(positions).to_pylist(), strict=True):
        try:
            parsed.append(parse(payload, at))
        except RecordRejected as rejection:
            rejections[at] = rejection.with_traceback(None)
    return parsed, rejections
