"""Turns landed rows, labels and streams' events into the event log's narrow records."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pyarrow as pa

from streamtrain.features.aggregates.event_log import WITH_ID, WITHOUT_ID, content_key, type_of
from streamtrain.features.aggregates.measures import measured
from streamtrain.features.aggregates.stored_columns import signatures
from streamtrain.records.aggregates import LABELS, PAYMENTS
from streamtrain.records.decisions import DECISIONS
from streamtrain.records.keys import id_keys, mix, text_keys
from streamtrain.records.schema import Schema
from streamtrain.records.schema_variants import stream_schema_of
from streamtrain.records.tables import event_times, key_columns
from streamtrain.store.activity import History, LogLayout, Source
from streamtrain.store.catalog import EventFile, Fact, LabelFile, RowFile
from streamtrain.store.events import EVENT, REPORTED, Events, events_of, without_outcomes
from streamtrain.store.key_ranges import by_range
from streamtrain.store.sorted_files import Records, concatenated
from streamtrain.store.workers import Workers

CONTENT_BITS = np.uint64(24)
"""The low bits of an `identity`, which tell apart a payment's events of one instant."""
UNJOINED_LABELS = "unjoined labels"


def payments_of(rows: pa.Table, layout: LogLayout) -> Records:
    """With no measures."""
    payments = _events_of(rows, layout.payments, layout)
    payments["amount"] = rows["amount"]
    _identify(payments, rows["id"])
    return payments


def _events_of(rows: pa.Table, source: Source, layout: LogLayout) -> Records:
    events = np.zeros(len(rows), type_of(source))
    events["time"], events["amount"], events["measures"] = event_times(rows), np.nan, np.nan
    hasher = layout.hasher
    for at, fields in enumerate(source.keys if rows and not source.follows else ()):
        events["keys"][:, at] = hasher.of_rows(rows, fields)
    return events


def _identify(events: Records, ids: pa.ChunkedArray) -> None:
    has_id = np.asarray(ids.is_valid())
    events["kind"] = np.where(has_id, WITH_ID, WITHOUT_ID)
    by_content = content_key(events["time"], events["amount"])
    events["key"] = np.where(has_id, id_keys(pa.table({"id": ids})), by_content)


def joined_labels(labels: Events, payments: Records, layout: LogLayout) -> Records:
    """Each with the keys of the payment in its place."""
    joined = np.zeros(len(labels), type_of(layout.labels))
    for name in EVENT.names or ():
        joined[name] = labels[name]
    joined["paid_at"], joined["amount"] = payments["time"], payments["amount"]
    joined["keys"] = payments["keys"]
    return joined


@dataclass(frozen=True)
class News:
    events: dict[str, Records] = field(default_factory=dict)
    """By source. `LABELS` has those of payments without ids, and `UNJOINED_LABELS` the others."""
    history: History = field(default_factory=History)

    @classmethod
    def of_payments(cls, rows: pa.Table, layout: LogLayout, schema: Schema) -> Self:
        payments = payments_of(rows, layout)
        payments["measures"], history = measured(
            rows, layout.payments.measures, schema, layout.hasher
        )
        named = rows.set_column(rows.column_names.index("id"), "id", rows["id"].fill_null(""))
        copies = events_of(named)
        told = np.asarray(rows["label_time"].cast(pa.int64()).fill_null(0))
        is_timed = np.asarray(rows["label_time"].is_valid())
        copies["time"][is_timed], copies["kind"][is_timed] = told[is_timed], REPORTED
        copies["stated"] = copies["time"]
        has_id = payments["kind"] == WITH_ID
        is_alone = ~has_id & (copies["label"] == 1)
        alone = joined_labels(copies[is_alone], payments[is_alone], layout)
        offsets = alone["offset"].astype(np.uint64)
        alone["key"] = mix(signatures(payments[is_alone], layout.payments), offsets)
        unjoined = copies.compress(has_id & ~np.isnan(copies["label"]))
        events = {PAYMENTS: payments, LABELS: alone, UNJOINED_LABELS: unjoined}
        return cls(events, history + _beginning(PAYMENTS, payments))

    @classmethod
    def of_labels(cls, labels: Events) -> Self:
        return cls({UNJOINED_LABELS: without_outcomes(labels)})

    @classmethod
    def of_stream(cls, rows: pa.Table, name: str, layout: LogLayout, schema: Schema) -> Self:
        """Nothing, for a stream that has left the config. `schema` is that of the payments."""
        stream = next((each for each in schema.streams if each.name == name), None)
        if stream is None or (source := layout.every_source.get(stream.source)) is None:
            return cls()
        events = _events_of(rows, source, layout)
        [own_ids] = key_columns(rows, [stream.id or ""])
        _identify(events, own_ids)
        if source.follows:
            payments = id_keys(rows)
            # Without an id, one that repeats another's payment, time and fields is its duplicate.
            content = text_keys(rows["record"].cast(pa.string())) * (events["kind"] == WITHOUT_ID)
            named = mix(payments, events["key"]) >> CONTENT_BITS << CONTENT_BITS
            events["identity"] = named | content >> (np.uint64(64) - CONTENT_BITS)
            events["key"], events["paid_at"] = payments, events["time"]
        own = stream_schema_of(schema, stream)
        events["measures"], history = measured(rows, source.measures, own, layout.hasher)
        return cls({source.name: events}, history + _beginning(source.name, events))

    @classmethod
    def of_file(cls, listed: Fact, workers: Workers, layout: LogLayout, after: int = 0) -> "News":
        """A merged file may have rows from before that ingest entry, which are left out."""
        if isinstance(listed, LabelFile):
            return cls() if listed.has_only_outcomes else cls.of_labels(workers.events(listed))
        if not isinstance(listed, RowFile | EventFile):
            return cls()
        if isinstance(listed, EventFile) and listed.stream == DECISIONS:
            return cls()
        rows = (
            workers.read(listed) if isinstance(listed, RowFile) else workers.stream_events(listed)
        )
        rows = rows.filter(np.asarray(rows["entry"]) > after)
        if isinstance(listed, RowFile):
            return cls.of_payments(rows, layout, workers.schema)
        return cls.of_stream(rows, listed.stream, layout, workers.schema)

    @classmethod
    def together(cls, parts: Iterable["News"]) -> Self:
        by_source: dict[str, list[Records]] = {}
        history = History()
        for part in parts:
            history += part.history
            for name, events in part.events.items():
                by_source.setdefault(name, []).append(events)
        return cls({n: concatenated(own, own[0].dtype) for n, own in by_source.items()}, history)

    def of(self, source: Source) -> Records:
        return self.events.get(source.name, np.empty(0, type_of(source)))

    @property
    def unjoined_labels(self) -> Events:
        return self.events.get(UNJOINED_LABELS, np.empty(0, EVENT))

    def by_id_range(self, count: int) -> Iterator[tuple[int, "News"]]:
        """A payment, its duplicates and all that follows it are in one."""
        yield 0, News(history=self.history)
        for name, events in self.events.items():
            for number, places in by_range(events["key"], count):
                yield number, News({name: events[places]})

    def without_unnamed(self, before: int) -> "News":
        """Drops payments without ids from before this time.

        `fit --register` has loaded that period already, and they cannot be deduplicated.
        """
        events = dict(self.events)
        if (payments := events.get(PAYMENTS)) is not None:
            is_kept = (payments["kind"] == WITH_ID) | (payments["time"] >= before)
            events[PAYMENTS] = payments.compress(is_kept)
        if (labels := events.get(LABELS)) is not None:
            events[LABELS] = labels[labels["paid_at"] >= before]
        return replace(self, events=events)


def _beginning(source: str, events: Records) -> History:
    return History({source: int(events["time"].min())} if len(events) else {})
