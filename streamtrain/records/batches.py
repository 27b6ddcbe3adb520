"""Parses many payloads into one table, setting the rejected ones aside."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamtrain.errors import RecordRejected
from streamtrain.records.columns import has_a_feature, plain_part
from streamtrain.records.decoder import decode_columns
from streamtrain.records.envelopes import Change, may_be_flattened, unwrap
from streamtrain.records.feeds import Feed
from streamtrain.records.label_parser import LabelParser
from streamtrain.records.outcomes import with_outcomes
from streamtrain.records.parser import RecordParser
from streamtrain.records.schema import Schema
from streamtrain.records.schema_variants import label_schema_of
from streamtrain.records.tables import TIME, label_table, to_table, with_column

T = TypeVar("T")
U = TypeVar("U")
Positions = NDArray[np.int64]

# Below this many, parsing each row is quicker than looking for the plain ones among them.
_FEW_ROWS = 64


class Parsed(NamedTuple):
    table: pa.Table
    rejections: dict[int, RecordRejected]
    """Why each rejected payload was, by its position."""
    tombstones: Sequence[int] = ()
    """The positions of envelopes that hold no record, such as a delete's."""
    sources: Positions | None = None
    """Only for labels, of which a change to a table may give two."""

    @property
    def positions(self) -> Positions:
        """Where each of the table's rows was among the payloads."""
        if self.sources is not None:
            return self.sources
        others = [*self.rejections, *self.tombstones]
        return np.delete(np.arange(len(self.table) + len(others)), others)


def parse_records(payloads: pa.Array, schema: Schema, wall_clock: int) -> Parsed:
    parsed = _parse_records(payloads, schema, wall_clock)
    if not (schema.outcome_test or schema.served_action):
        return parsed
    table, unreadable = with_outcomes(parsed.table, schema)
    if not unreadable:
        return parsed._replace(table=table)
    positions = parsed.positions
    rejections = parsed.rejections | {int(positions[at]): why for at, why in unreadable.items()}
    kept = np.delete(np.arange(len(table)), [*unreadable])
    return Parsed(table.take(kept), rejections, parsed.tombstones)


def _parse_records(payloads: pa.Array, schema: Schema, wall_clock: int) -> Parsed:
    if schema.envelope == "none" and not _may_have_changes(payloads):
        return _parse_bare(payloads, schema, wall_clock)
    changes, rejections = _unwrapped(payloads, schema)
    gone = [at for at, change in changes.items() if change.row is None or change.is_deleted]
    for at in gone:
        del changes[at]
    rows, positions = [change.row for change in changes.values()], list(changes)
    table, rejected, *_ = _parse_bare(pa.array(rows, pa.large_binary()), schema, wall_clock)
    parsed = Parsed(table, rejections | {positions[at]: r for at, r in rejected.items()}, gone)
    if table["label_time"].null_count == len(table):
        return parsed
    own = Feed(
        time=schema.label_time,
        spelling=(schema.time_unit, schema.time_origin, schema.time_format),
        zone=schema.time_zone,
    )
    timed = LabelParser(label_schema_of(schema, own), wall_clock).timed
    given = table["label_time"].cast(pa.int64()).to_pylist()
    pairs = zip(parsed.positions.tolist(), given, strict=True)
    known = [time if time is None else timed(changes[at], time) for at, time in pairs]
    return parsed._replace(table=with_column(table, "label_time", pa.array(known, TIME)))


def parse_labels(
    payloads: pa.Array,
    sent_at: Sequence[int],
    schema: Schema,
    wall_clock: int,
    offsets: Sequence[int] | None = None,
) -> Parsed:
    """`schema` comes from `label_schema_of`. A record that says nothing counts as a tombstone."""
    parser, (changes, rejections) = LabelParser(schema, wall_clock), _unwrapped(payloads, schema)
    order = range(len(payloads)) if offsets is None else offsets
    found, rejected = _each(
        ((at, change) for at, change in changes.items() if change.row or change.is_deleted),
        lambda change, at: parser.labels(change, sent_at[at], order[at]),
    )
    silent = [at for at in changes if not found.get(at) and at not in rejected]
    sources = np.array([at for at, own in found.items() for _ in own], np.int64)
    return Parsed(label_table([*chain(*found.values())]), rejections | rejected, silent, sources)


def _may_have_changes(payloads: pa.Array) -> bool:
    """It looks at their neighbours too. NumPy is the quicker at ruling a batch out."""
    content = np.frombuffer(payloads.buffers()[-1] or b"", np.uint8)
    is_underscore = content == ord("_")
    return bool((is_underscore[1:] & is_underscore[:-1]).any()) and may_be_flattened(
        bytes(content.data)
    )


def _unwrapped(
    payloads: pa.Array, schema: Schema
) -> tuple[dict[int, Change], dict[int, RecordRejected]]:
    return _each(enumerate(payloads.to_pylist()), lambda text, _: unwrap(text, schema.envelope))


def _parse_bare(payloads: pa.Array, schema: Schema, wall_clock: int) -> Parsed:
    parts = []
    if len(payloads) >= _FEW_ROWS:
        batch, positions = decode_columns(payloads, schema)
        if not (is_filled := has_a_feature(batch, schema)).all():
            batch, positions = batch.filter(is_filled), positions[is_filled]
        table, is_odd = plain_part(batch, schema, wall_clock)
        if schema.kept_fields:
            kept = map(
                RecordParser(schema).kept_text, payloads.take(positions[~is_odd]).to_pylist()
            )
            table = with_column(table, "record", pa.array(kept, pa.binary()))
        parts = [(table, positions[~is_odd])]
    is_left = np.ones(len(payloads), bool)
    for _, positions in parts:
        is_left[positions] = False
    if len(parts) == 1 and not is_left.any():
        return Parsed(parts[0][0], {})

    parser, left = RecordParser(schema), np.flatnonzero(is_left)
    texts = zip(left.tolist(), payloads.take(left).to_pylist(), strict=True)
    records, rejections = _each(texts, lambda text, _: parser.record(text, wall_clock))
    parts.append((to_table([*records.values()], schema), np.array([*records], np.int64)))
    order = np.argsort(np.concatenate([positions for _, positions in parts]))
    return Parsed(pa.concat_tables(table for table, _ in parts).take(order), rejections)


def _each(
    items: Iterable[tuple[int, U]], parse: Callable[[U, int], T]
) -> tuple[dict[int, T], dict[int, RecordRejected]]:
    parsed, rejections = {}, {}
    for at, item in items:
        try:
            parsed[at] = parse(item, at)
        except RecordRejected as rejection:
            rejections[at] = rejection.with_traceback(None)
    return parsed, rejections
