"""The process that reads and parses the newest events for a server."""

import time
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from connectors.errors import StreamtrainError
from connectors.helper_process import Channel, run_as_helper
from connectors.kafka.registry import SchemaRegistry
from connectors.kafka.tail import Tail, Turn
from connectors.kafka.wire_format import HEADER
from connectors.memory import do_without_pandas
from streamtrain.features.aggregates.event_log import conformed, type_of
from streamtrain.features.aggregates.layout import within_reach
from streamtrain.features.aggregates.news import News
from streamtrain.records.batches import parse_records
from streamtrain.records.entities import Entity, distinct_measures
from streamtrain.records.framing import as_json
from streamtrain.records.schema import Schema
from streamtrain.records.schema_variants import stream_schema_of
from streamtrain.records.tables import with_order
from streamtrain.records.times import now
from streamtrain.serving.activity.unpublished import PLACE, Fetched
from streamtrain.serving.kafka.messages import ReadOrder, ReadReply
from streamtrain.store.activity import ActivityLayout, LogLayout
from streamtrain.store.sorted_files import Records

# Each turn that has events costs the server a few milliseconds, however few they are.
_TURN_SECONDS = 0.1


class EventParser(NamedTuple):
    """It gives each record the event that the trainer will log for it."""

    schema: Schema
    layout: LogLayout
    registry: SchemaRegistry | None

    @classmethod
    def of(
        cls, schema: Schema, layout: ActivityLayout, registry: SchemaRegistry | None
    ) -> "EventParser":
        """`schema` is that of the trainer's config. The log also serves older versions."""
        keys = (key for key in layout.log.payments.keys if key not in schema.entity_keys)
        measures = distinct_measures([*schema.definitions.measures, *layout.definitions.measures])
        schema = replace(
            schema,
            entities=(*schema.entities, *(Entity(repr(key), key) for key in keys)),
            definitions=replace(schema.definitions, measures=measures),
        )
        return cls(schema, layout.log, registry)

    def fetched(self, source: str, topic: str, turn: Turn, asked_at: int) -> Fetched:
        records = [record for record in turn.records if record.value is not None]
        events, places = np.empty(0, type_of(self.layout.every_source[source])), np.empty(0, PLACE)
        if records:
            events, places = self._events(source, topic, records)
        return Fetched(source, events, places, turn.reached, turn.ends, asked_at)

    def _events(self, source: str, topic: str, records: list[Any]) -> tuple[Records, Records]:
        schema, layout = self.schema, within_reach(self.layout, self.schema)
        stream = next((each for each in schema.streams if each.source == source), None)
        values = pa.array([record.value for record in records], pa.large_binary())
        headers = pa.array([dict(record.headers).get(HEADER) for record in records], pa.binary())
        payloads, _ = as_json(values, headers, self.registry, topic)
        parsed = parse_records(
            payloads, stream_schema_of(schema, stream) if stream else schema, now()
        )
        places = np.array([(r.partition, r.offset, r.timestamp * 1000) for r in records], PLACE)
        places = places[parsed.positions]
        rows = with_order(parsed.table, places["sent_at"], places["offset"])
        if not rows:
            news = News()
        elif stream:
            news = News.of_stream(rows, stream.name, layout, schema)
        else:
            news = News.of_payments(rows, layout, schema)
        own = layout.every_source[source]
        events = conformed(news.of(own), own, self.layout.every_source[source])
        return events, places[: len(events)]


def _read(order: ReadOrder, channel: Channel) -> None:
    """Until the next order."""
    parser = EventParser.of(order.schema, order.layout, order.kafka.registry())
    starts = {own.topic: own.offsets for own in order.starts.values()}
    with Tail(order.kafka.access(), starts) as tail:
        rest = 0.0
        while not channel.poll(rest):
            began, asked_at = time.monotonic(), now()
            turns = tail.read()
            fetched = [
                parser.fetched(source, own.topic, turns[own.topic], asked_at)
                for source, own in order.starts.items()
            ]
            channel.send(ReadReply(order.number, fetched))
            rest = max(began + _TURN_SECONDS - time.monotonic(), 0)


def _obey(channel: Channel) -> None:
    do_without_pandas()
    while True:
        if (order := channel.recv()) is None:
            continue
        try:
            _read(order, channel)
        except StreamtrainError as error:
            channel.send(ReadReply(order.number, fault=str(error)))
        except Exception as error:  # noqa: BLE001  (its text could quote a record)
            channel.send(ReadReply(order.number, fault=f"reading failed with {type(error)}"))


if __name__ == "__main__":
    run_as_helper(_obey)
