"""Finds the landed row behind an event. The event log has only hashes of ids and keys."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamtrain.features.aggregates.news import News, payments_of
from streamtrain.investigation.view import StoreView, at_once
from streamtrain.records.aggregates import PAYMENTS, KeyFields
from streamtrain.records.fields import Fields
from streamtrain.records.kept_fields import key_value
from streamtrain.records.kept_rows import kept_fields_of
from streamtrain.records.key_sets import is_among
from streamtrain.records.keys import Keys, id_keys
from streamtrain.records.schema_variants import stream_schema_of
from streamtrain.records.streams import Stream
from streamtrain.records.tables import event_times
from streamtrain.store.activity import Source
from streamtrain.store.catalog import EventFile


class LoggedEvent(NamedTuple):
    source: Source
    record: Any
    """One record of the event log."""

    @property
    def time(self) -> int:
        # A label with no time of its own counts from its payment's.
        return max(int(self.record["time"]), self.paid_at or -(2**63))

    @property
    def paid_at(self) -> int | None:
        """The time of the payment that it is, or that it follows."""
        if self.source.follows:
            return int(self.record["paid_at"])
        return int(self.record["time"]) if self.source.name == PAYMENTS else None


class Originals:
    """Of some events. One whose row has passed out of retention has no id and no fields."""

    def __init__(self, view: StoreView, events: Sequence[LoggedEvent]) -> None:
        self._view = view
        self._places: dict[int, int] = {}
        self.payments = self._payments([each for each in events if each.paid_at is not None])
        """The rows of the payments that the events are, or follow."""
        self._ids = self.payments["id"].to_pylist()
        self._payment_fields = kept_fields_of(self.payments, view.schema.key_fields)
        self._stream_fields: dict[Hashable, Fields] = {}
        for stream in view.schema.streams:
            if own := [each for each in events if each.source.name == stream.source]:
                self._stream_fields |= dict(self._of_a_stream(stream, own))

    def place_of(self, event: LoggedEvent) -> int | None:
        """Of its payment, in `payments`."""
        return None if event.paid_at is None else self._places.get(int(event.record["key"]))

    def payment_id(self, event: LoggedEvent) -> str | None:
        place = self.place_of(event)
        return None if place is None else self._ids[place]

    def stream_fields(self, event: LoggedEvent) -> Fields:
        """Those of a stream's event that the config reads."""
        return self._stream_fields.get(_identity(event), {})

    def key_values(self, event: LoggedEvent, key: KeyFields) -> tuple[str, ...] | None:
        place = self.place_of(event)
        fields = self.stream_fields(event) if event.paid_at is None else {}
        if place is not None:
            fields = self._payment_fields[place]
        values = tuple(filter(None, (key_value(fields.get(name)) for name in key)))
        return values if len(values) == len(key) else None

    def _payments(self, events: Sequence[LoggedEvent]) -> pa.Table:
        view = self._view
        if not events or view.layout is None:
            return view.workers.no_rows()
        rows = view.rows_at(sorted({each.paid_at or 0 for each in events}))
        keys = payments_of(rows, view.layout.log)["key"]
        is_wanted = is_among(keys, _keys_of(events))
        for place, key in enumerate(keys[is_wanted].tolist()):
            self._places.setdefault(key, place)
        return rows.filter(is_wanted)

    def _of_a_stream(
        self, stream: Stream, events: Sequence[LoggedEvent]
    ) -> Iterator[tuple[Hashable, Fields]]:
        view, source = self._view, events[0].source
        assert view.layout is not None
        times = sorted({each.time for each in events})
        for rows in landed_events(view, stream, times, _keys_of(events)):
            records = News.of_stream(rows, stream.name, view.layout.log, view.schema).of(source)
            identities = (_identity(LoggedEvent(source, record)) for record in records)
            yield from zip(identities, event_fields(view, stream, rows), strict=True)


def landed_events(
    view: StoreView, stream: Stream, times: Sequence[int], payments: Keys
) -> list[pa.Table]:
    """Those of these times. If the stream follows payments, these payments' from about then."""

    def may_have_one(listed: EventFile) -> bool:
        first, end = np.searchsorted(times, [listed.earliest, listed.latest + 1])
        return listed.stream == stream.name and bool(first < end)

    def read(listed: EventFile) -> pa.Table:
        rows = listed.read_at(view.store, times)
        if stream.payment:
            rows = rows.filter(is_among(id_keys(rows), payments))
        else:
            rows = rows.filter(np.isin(event_times(rows), times))
        return rows.filter(~view.door.match_events(rows, listed.keys).is_erased)

    return [rows for rows in at_once(read, filter(may_have_one, view.catalog.events)) if rows]


def event_fields(view: StoreView, stream: Stream, rows: pa.Table) -> list[dict[str, object]]:
    """Without the id of the payment that they follow."""
    events = kept_fields_of(rows, stream_schema_of(view.schema, stream).features)
    return [{name: own[name] for name in own if name != stream.payment} for own in events]


def _keys_of(events: Sequence[LoggedEvent]) -> Keys:
    return np.array([each.record["key"] for each in events], np.uint64)


def _identity(event: LoggedEvent) -> Hashable:
    source, record = event
    if "identity" in record.dtype.names and source.follows:
        return source.name, int(record["identity"])
    return source.name, int(record["key"]), int(record["time"]), record["keys"].tobytes()
