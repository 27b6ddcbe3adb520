"""Reads a label record. A change to a table takes back the row as it was, and adds it as it is."""

import math
import zlib
from contextlib import suppress
from typing import NamedTuple

from streamtrain.errors import RecordRejected
from streamtrain.records import values
from streamtrain.records.envelopes import Change
from streamtrain.records.fields import FieldFinder, Fields
from streamtrain.records.json_text import encode_json
from streamtrain.records.parser import (
    decoded_record,
    label_reader,
    label_time_reader,
    read_field,
    read_optional,
    read_required,
    record_object,
)
from streamtrain.records.reasons import no_label_id_reason
from streamtrain.records.schema import Schema
from streamtrain.records.times import CLOCK_SKEW, EARLIEST

UNTIMED = EARLIEST
"""The time of a label that does not say when it became known. It counts from its record's."""
AT_ONCE = 1000
"""A file's such labels follow their record by a microsecond each, to keep their order."""
NO_ROW, UNKNOWN_ROW, KEYED = 0, 1, 2**31
"""A label's `source` is one of the first two, or a hash: with `KEYED` set, of the row's key."""

_PLACEHOLDERS = (None, "", 0, "0", "1970-01-01T00:00:00Z")


class Label(NamedTuple):
    time: int
    """When it became known."""
    id: str
    label: float
    """NaN takes its `source` back."""
    feed: int
    source: int
    """Which row of a table it is."""
    stated: int
    """The time that the row gives. Of a feed's labels that stand, the latest by this wins."""
    sent_at: int = 0
    offset: int = 0
    """With `sent_at`, the order of a table's changes."""


class LabelParser:
    """Takes a schema from `label_schema_of`. Its RecordRejected names the field at fault."""

    def __init__(self, schema: Schema, wall_clock: int) -> None:
        [self._feed], self._finder = schema.feeds, FieldFinder(schema)
        self._read_label = label_reader(schema)
        self._read_time = label_time_reader(schema, wall_clock)

    def labels(self, change: Change, sent_at: int, offset: int) -> list[Label]:
        """None for a word that the feed ignores. One without a time takes `sent_at`."""
        record = record_object(decoded_record(change.row or b"{}"))
        if self._lacks_id(record, is_old=change.is_deleted):
            raise RecordRejected(no_label_id_reason(record, self._feed, change.is_deleted))
        fields, feed = self._finder.flat(record), self._feed
        record_id = read_required(fields, feed.id or "", values.parse_text)
        label, given = math.nan, self._old_time(record)
        if not change.is_deleted:
            label = self._label(fields)
            given = read_optional(fields, feed.time, self._read_time, None)
        if change.operation is None:
            time = sent_at if given is None else given
            found = [Label(time, record_id, label, feed.number, NO_ROW, time)]
            return found * (not math.isnan(label))

        time = self._known_at(change, given, sent_at)
        stated, order = time if given is None else given, (change.time or sent_at, offset)
        now = Label(time, record_id, label, feed.number, self._source(record), stated, *order)
        if change.is_deleted:
            return [now] * (not self._is_ignored(record))
        replaces = change.operation in ("update", "upsert")
        gone = (
            [self._taken_back(change, now)]
            if replaces and not self._is_ignored(self._before(change))
            else []
        )
        return gone + [now] * (not math.isnan(label))

    def timed(self, change: Change, given: int) -> int:
        """When a changed row's label became known. An edit may have left its own time alone."""
        if change.operation not in ("update", "delete"):
            return given
        old = self._old_time(self._before(change))
        if old is not None and old < given:
            return given
        return max(given + 1, (old or given) + 1, change.time or EARLIEST)

    def _known_at(self, change: Change, given: int | None, sent_at: int) -> int:
        if given is not None:
            return self.timed(change, given)
        # A snapshot's own time says nothing of when its rows were written.
        return UNTIMED if change.operation == "snapshot" else change.time or sent_at

    def _label(self, fields: Fields) -> float:
        feed = self._feed
        label = read_field(fields, feed.field, self._read_label) if feed.field else math.nan
        if not math.isnan(label) or (
            feed.values and not values.is_blank(fields.get(feed.field or ""))
        ):
            return label
        if feed.default is None:
            raise RecordRejected(
                f"{feed.field}: missing, and every label record needs it; "
                f"if each one reports a fraud, set {feed.setting('default')} to 1"
            )
        return float(feed.default)

    def _is_ignored(self, old_row: Fields) -> bool:
        """Such a row never gave a label, so there is none to take back."""
        with suppress(RecordRejected):
            return math.isnan(self._label(self._finder.flat(old_row)))
        return False

    def _taken_back(self, change: Change, now: Label) -> Label:
        before = self._before(change)
        if self._lacks_id(before, is_old=True):
            source = now.source if now.source & KEYED else UNKNOWN_ROW
            return now._replace(label=math.nan, source=source)
        old_id = read_required(self._finder.flat(before), self._feed.id or "", values.parse_text)
        stated = self._old_time(before) or now.stated
        return now._replace(id=old_id, label=math.nan, source=self._source(before), stated=stated)

    def _before(self, change: Change) -> Fields:
        return record_object(decoded_record(change.before or b"{}"))

    def _old_time(self, row: Fields) -> int | None:
        with suppress(RecordRejected):
            return read_optional(self._finder.flat(row), self._feed.time, self._read_time, None)
        return None

    def _lacks_id(self, row: Fields, is_old: bool) -> bool:
        """Of an old row PostgreSQL logs only the key by default, and Debezium fills in zeros."""
        found = self._finder.flat(row).get(self._feed.id or "")
        if found in (None, "") or not (is_old and found in _PLACEHOLDERS):
            return found in (None, "")
        if self._feed.time:
            return abs(self._old_time(row) or 0) < CLOCK_SKEW
        return sum(value not in _PLACEHOLDERS for _, value in _columns(row)) <= 1

    def _source(self, row: Fields) -> int:
        """Without a key, a row is known by all that it holds, which has its key among it."""
        name = self._feed.key
        if name and (key := read_field(self._finder.flat(row), name, values.parse_text)):
            return zlib.crc32(key.encode()) | KEYED
        return max(zlib.crc32(encode_json(_columns(row))) % KEYED, UNKNOWN_ROW + 1)


def _columns(row: Fields) -> list[tuple[str, object]]:
    """Without the connector's marks, and without nulls, which a new column starts as."""
    return sorted((k, v) for k, v in row.items() if v is not None and not k.startswith("__"))
