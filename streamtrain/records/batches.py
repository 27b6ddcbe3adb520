"""Parses many payloads into one table, setting the rejected ones aside."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import pyarrow as pa

from streamtrain.errors import RecordRejected
from streamtrain.records.parser import RecordParser
from streamtrain.records.schema import Schema
from streamtrain.records.tables import label_table, to_table

T = TypeVar("T")


class Parsed(NamedTuple):
    table: pa.Table
    reasons: dict[int, str]
    """By the rejected payload's position."""


def parse_records(payloads: pa.Array, schema: Schema, wall_clock: int) -> Parsed:
    parser = RecordParser(schema)
    records, reasons = _each(payloads, lambda payload, _: parser.record(payload, wall_clock))
    return Parsed(to_table(records, schema), reasons)


def parse_labels(
    payloads: pa.Array, sent_at: Sequence[int], schema: Schema, wall_clock: int
) -> Parsed:
    parser = RecordParser(schema)
    found, reasons = _each(payloads, lambda text, at: parser.label(text, wall_clock, sent_at[at]))
    return Parsed(label_table(found), reasons)


def _each(payloads: pa.Array, parse: Callable[[bytes, int], T]) -> tuple[list[T], dict[int, str]]:
    parsed, reasons = [], {}
    for position, payload in enumerate(payloads.to_pylist()):
        try:
            parsed.append(parse(payload, position))
        except RecordRejected as rejection:
            reasons[position] = str(rejection)
    return parsed, reasons
