"""Validates Kafka records and writes them to the store. This runs on the executors."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Self

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connectors.kafka.access import Tls
from connectors.kafka.avro import MAGIC, AvroDecoder, NotAvro, SchemaRegistry
from streamtrain.config.settings import Config
from streamtrain.errors import RecordRejected
from streamtrain.labels.join import split_labels
from streamtrain.records import times
from streamtrain.records.batches import Parsed, parse_labels, parse_records
from streamtrain.records.clock import RECORDS_CONSULTED
from streamtrain.records.parser import MAX_RECORD_BYTES, encode_json
from streamtrain.records.schema import Schema
from streamtrain.records.tables import TIME, event_times
from streamtrain.store.backends import Store, open_store
from streamtrain.store.catalog import DeadLetterFile, LabelFile, RowFile
from streamtrain.store.ingest_log import Ingested, TopicRead

KAFKA_COLUMNS = ("topic", "partition", "offset", "timestamp", "value")

_DEAD_LETTER_TYPES = (pa.string(), pa.int32(), pa.int64(), TIME, pa.large_binary())

Ranges = dict[int, tuple[int, int]]


class LandedChunk(msgspec.Struct, frozen=True):
    """All that the driver learns of a run of one partition's records."""

    topic: str
    partition: int
    first_offset: int
    rows: RowFile | None
    labels: LabelFile | None
    dead_letters: DeadLetterFile | None
    counts: dict[str, int]
    latest_times: list[int]


@dataclass(frozen=True)
class LandingWriter:
    store: Store
    schema: Schema
    window_size: int
    label_topic: str | None
    registry: SchemaRegistry | None

    @classmethod
    def of(cls, config: Config, schema: Schema) -> Self:
        kafka, registry = config.require_kafka(), None
        if given := kafka.schema_registry:
            registry = SchemaRegistry(given.url, given.login(), Tls(given.ca_file))
        size = times.micros(config.window.size)
        return cls(open_store(config.store), schema, size, kafka.label_topic, registry)

    def __call__(self, chunks: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """For `mapInArrow`, whose every task reads one partition: one encoded result a chunk."""
        for chunk in chunks:
            yield pa.record_batch({"landed": [msgspec.msgpack.encode(self.land(chunk))]})

    def land(self, chunk: pa.RecordBatch) -> LandedChunk:
        topic, partition, offset = (chunk[name][0].as_py() for name in KAFKA_COLUMNS[:3])
        tombstones = chunk["value"].null_count
        chunk = chunk.filter(pc.is_valid(chunk["value"])) if tombstones else chunk
        is_labels = topic == self.label_topic
        parsed = self._parse(chunk, is_labels)
        rows, labels = (None, parsed.table) if is_labels else split_labels(parsed.table)
        counts = {
            "label" if is_labels else "landed": parsed.table.num_rows,
            "dead_letter": len(parsed.rejections),
            "tombstone": tombstones,
        }
        return LandedChunk(
            topic=topic,
            partition=partition,
            first_offset=offset,
            rows=RowFile.write(self.store, rows, self.window_size) if rows else None,
            labels=LabelFile.write(self.store, labels) if labels else None,
            dead_letters=self._write_dead_letters(chunk, parsed.rejections),
            counts=counts,
            latest_times=event_times(parsed.table)[-RECORDS_CONSULTED:].tolist(),
        )

    def _parse(self, chunk: pa.RecordBatch, is_labels: bool) -> Parsed:
        payloads, undecoded = self._as_json(chunk["value"])
        if is_labels:
            sent_at = np.asarray(chunk["timestamp"].cast(pa.int64())).tolist()
            parsed = parse_labels(payloads, sent_at, self.schema, times.now())
        else:
            parsed = parse_records(payloads, self.schema, times.now())
        return Parsed(parsed.table, parsed.rejections | undecoded)

    def _as_json(self, payloads: pa.Array) -> tuple[pa.Array, dict[int, RecordRejected]]:
        """Avro becomes JSON, so that it meets the one parser. No JSON starts as Avro does."""
        positions = np.flatnonzero(pc.equal(pc.binary_slice(payloads, 0, 1), MAGIC)).tolist()
        if not positions:
            return payloads, {}
        if self.registry is None:
            reason = "not JSON; if it is Avro, set kafka.schema_registry"
            return payloads, dict.fromkeys(positions, RecordRejected(reason))
        decoder, texts, undecoded = AvroDecoder(self.registry), payloads.to_pylist(), {}
        for position in positions:
            try:
                if len(texts[position]) <= MAX_RECORD_BYTES:
                    texts[position] = encode_json(decoder.decode(texts[position]))
            except NotAvro as fault:
                undecoded[position] = RecordRejected(str(fault))
        return pa.array(texts, pa.large_binary()), undecoded

    def _write_dead_letters(
        self, chunk: pa.RecordBatch, rejections: dict[int, RecordRejected]
    ) -> DeadLetterFile | None:
        if not rejections:
            return None
        taken = chunk.take(list(rejections))
        kinds = zip(KAFKA_COLUMNS, _DEAD_LETTER_TYPES, strict=True)
        columns = {name: taken[name].cast(kind) for name, kind in kinds}
        columns["reason"] = [str(rejection) for rejection in rejections.values()]
        columns["rule"] = [rejection.rule for rejection in rejections.values()]
        return DeadLetterFile.write(self.store, pa.table(columns), times.now())


def ingest_entry(
    topic: str,
    ids: Mapping[str, str | None],
    ranges: Mapping[str, Ranges],
    chunks: list[LandedChunk],
) -> Ingested:
    latest: dict[str, dict[int, list[int]]] = defaultdict(dict)
    counts: Counter[str] = Counter()
    for landed in sorted(chunks, key=lambda landed: landed.first_offset):
        earlier = latest[landed.topic].get(landed.partition, [])
        seen = [*earlier, *landed.latest_times]
        latest[landed.topic][landed.partition] = seen[-RECORDS_CONSULTED:]
        counts.update(landed.counts)
    return Ingested(
        topic=topic,
        reads={name: TopicRead(ids[name], read, latest[name]) for name, read in ranges.items()},
        row_files=[landed.rows for landed in chunks if landed.rows],
        label_files=[landed.labels for landed in chunks if landed.labels],
        dead_letter_files=[landed.dead_letters for landed in chunks if landed.dead_letters],
        counts=dict(counts),
    )
