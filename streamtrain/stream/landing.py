"""Validates Kafka records and writes them to the store. This runs on the executors."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import msgspec
import pyarrow as pa

from connectors.storage import Store
from streamtrain.errors import RecordRejected
from streamtrain.records import times
from streamtrain.records.parser import Record, RecordParser
from streamtrain.records.schema import Schema
from streamtrain.records.tables import to_table
from streamtrain.registry.formats import StoredFile
from streamtrain.registry.tables import write_table
from streamtrain.stream.clock import RECORDS_CONSULTED
from streamtrain.stream.ingest_log import OUTCOMES, BatchLanded, LandedFile


class Receipt(msgspec.Struct, frozen=True):
    """All that the driver learns of a chunk of records."""

    landed: LandedFile | None
    dead_letters: StoredFile | None
    counts: dict[str, int]
    latest: list[tuple[int, int, int]]
    """The partition, offset and event time of each partition's last valid records."""


@dataclass(frozen=True)
class Lander:
    store: Store
    schema: Schema
    window_size: int

    def __call__(self, chunks: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """For `mapInArrow`: one row with an encoded receipt for each chunk."""
        for chunk in chunks:
            yield pa.record_batch({"receipt": [msgspec.msgpack.encode(self.land(chunk))]})

    def land(self, chunk: pa.RecordBatch) -> Receipt:
        """`chunk` has the columns partition, offset and value."""
        parser, wall_clock = RecordParser(self.schema), times.now()
        records: dict[int, Record] = {}
        reasons: dict[int, str] = {}
        for row, payload in enumerate(chunk["value"].to_pylist()):
            if payload is not None:
                try:
                    records[row] = parser.record(payload, wall_clock)
                except RecordRejected as rejection:
                    reasons[row] = str(rejection)
        partitions, offsets = chunk["partition"].to_pylist(), chunk["offset"].to_pylist()
        placed = ((partitions[row], offsets[row], record.time) for row, record in records.items())
        counts = (len(records), len(reasons), chunk["value"].null_count)
        return Receipt(
            landed=self._write_landed(chunk, records) if records else None,
            dead_letters=self._write_dead_letters(chunk, reasons) if reasons else None,
            counts=dict(zip(OUTCOMES, counts, strict=True)),
            latest=[place for last in _last_of_each_partition(placed).values() for place in last],
        )

    def _write_landed(self, chunk: pa.RecordBatch, records: dict[int, Record]) -> LandedFile:
        table = to_table(list(records.values()), self.schema)
        for name in ("partition", "offset"):
            table = table.append_column(name, chunk[name].take(list(records)))
        starts = Counter(
            record.time - record.time % self.window_size for record in records.values()
        )
        return LandedFile(write_table(self.store, _stem("landed", chunk), table), dict(starts))

    def _write_dead_letters(self, chunk: pa.RecordBatch, reasons: dict[int, str]) -> StoredFile:
        table = pa.table(chunk.take(list(reasons))).append_column(
            "reason", [list(reasons.values())]
        )
        return write_table(self.store, _stem("dead-letters", chunk), table)


def ingest_entry(
    topic: str, topic_id: str, ranges: dict[int, tuple[int, int]], receipts: list[Receipt]
) -> BatchLanded:
    latest = _last_of_each_partition(place for receipt in receipts for place in receipt.latest)
    return BatchLanded(
        topic=topic,
        topic_id=topic_id,
        ranges=ranges,
        files=[receipt.landed for receipt in receipts if receipt.landed],
        dead_letter_files=[receipt.dead_letters for receipt in receipts if receipt.dead_letters],
        counts={name: sum(receipt.counts[name] for receipt in receipts) for name in OUTCOMES},
        latest_times={p: [time for _, _, time in places] for p, places in latest.items()},
    )


def _stem(folder: str, chunk: pa.RecordBatch) -> str:
    return f"{folder}/{chunk['partition'][0].as_py()}/{chunk['offset'][0].as_py():015}"


def _last_of_each_partition(
    places: Iterable[tuple[int, int, int]],
) -> dict[int, list[tuple[int, int, int]]]:
    by_partition = defaultdict(list)
    for place in sorted(places):
        by_partition[place[0]].append(place)
    return {partition: found[-RECORDS_CONSULTED:] for partition, found in by_partition.items()}
