"""Validates Kafka records and writes them to the store. This runs on the executors."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connectors.storage import Store
from streamtrain.learning.inventory import LabelFile, RowFile
from streamtrain.learning.labels import split_labels
from streamtrain.records import times
from streamtrain.records.batches import Parsed, parse_labels, parse_records
from streamtrain.records.clock import RECORDS_CONSULTED
from streamtrain.records.schema import Schema
from streamtrain.records.tables import event_times
from streamtrain.registry.formats import StoredFile
from streamtrain.registry.tables import write_table
from streamtrain.stream.ingest_log import OUTCOMES, BatchLanded, TopicRead

KAFKA_COLUMNS = ("topic", "partition", "offset", "timestamp", "value")

Ranges = dict[int, tuple[int, int]]


class Receipt(msgspec.Struct, frozen=True):
    """All that the driver learns of a run of one partition's records."""

    topic: str
    partition: int
    first_offset: int
    rows: RowFile | None
    labels: LabelFile | None
    dead_letters: StoredFile | None
    counts: dict[str, int]
    latest_times: list[int]


@dataclass(frozen=True)
class Lander:
    store: Store
    schema: Schema
    window_size: int
    label_topic: str | None

    def __call__(self, chunks: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """For `mapInArrow`, whose every task reads one partition: an encoded receipt a chunk."""
        for chunk in chunks:
            yield pa.record_batch({"receipt": [msgspec.msgpack.encode(self.land(chunk))]})

    def land(self, chunk: pa.RecordBatch) -> Receipt:
        topic, partition, offset = (chunk[name][0].as_py() for name in KAFKA_COLUMNS[:3])
        place = f"{topic}/{partition}/{offset:015}"
        tombstones = chunk["value"].null_count
        chunk = chunk.filter(pc.is_valid(chunk["value"])) if tombstones else chunk
        is_labels = topic == self.label_topic
        parsed = self._parse(chunk, is_labels)
        rows, labels = (None, parsed.table) if is_labels else split_labels(parsed.table)
        counts = {
            "label" if is_labels else "landed": parsed.table.num_rows,
            "dead_letter": len(parsed.reasons),
            "tombstone": tombstones,
        }
        return Receipt(
            topic=topic,
            partition=partition,
            first_offset=offset,
            rows=self._write_rows(place, rows) if rows else None,
            labels=self._write_labels(place, labels) if labels else None,
            dead_letters=self._write_dead_letters(place, chunk, parsed.reasons),
            counts=counts,
            latest_times=event_times(parsed.table)[-RECORDS_CONSULTED:].tolist(),
        )

    def _parse(self, chunk: pa.RecordBatch, is_labels: bool) -> Parsed:
        if is_labels:
            sent_at = np.asarray(chunk["timestamp"].cast(pa.int64())).tolist()
            return parse_labels(chunk["value"], sent_at, self.schema, times.now())
        return parse_records(chunk["value"], self.schema, times.now())

    def _write_rows(self, place: str, rows: pa.Table) -> RowFile:
        return RowFile.of(write_table(self.store, f"landed/{place}", rows), rows, self.window_size)

    def _write_labels(self, place: str, labels: pa.Table) -> LabelFile:
        return LabelFile.of(write_table(self.store, f"labels/{place}", labels), labels)

    def _write_dead_letters(
        self, place: str, chunk: pa.RecordBatch, reasons: dict[int, str]
    ) -> StoredFile | None:
        if not reasons:
            return None
        table = pa.table(chunk.take(list(reasons))).append_column("reason", [[*reasons.values()]])
        return write_table(self.store, f"dead-letters/{place}", table)


def ingest_entry(
    topic: str, ids: Mapping[str, str], ranges: Mapping[str, Ranges], receipts: list[Receipt]
) -> BatchLanded:
    latest: dict[str, dict[int, list[int]]] = defaultdict(dict)
    counts: Counter[str] = Counter()
    for receipt in sorted(receipts, key=lambda receipt: receipt.first_offset):
        earlier = latest[receipt.topic].get(receipt.partition, [])
        seen = [*earlier, *receipt.latest_times]
        latest[receipt.topic][receipt.partition] = seen[-RECORDS_CONSULTED:]
        counts.update(receipt.counts)
    return BatchLanded(
        topic=topic,
        reads={name: TopicRead(ids[name], read, latest[name]) for name, read in ranges.items()},
        row_files=[receipt.rows for receipt in receipts if receipt.rows],
        label_files=[receipt.labels for receipt in receipts if receipt.labels],
        dead_letter_files=[receipt.dead_letters for receipt in receipts if receipt.dead_letters],
        counts={name: counts[name] for name in OUTCOMES},
    )
