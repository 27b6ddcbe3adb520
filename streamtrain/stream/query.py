"""The Structured Streaming query that lands each micro-batch and commits it to the ingest log."""

import json
import threading
from collections.abc import Callable
from pathlib import Path

import msgspec
import structlog
from pyspark.sql import DataFrame, SparkSession

from connectors.errors import StreamtrainError
from connectors.spark import root_cause
from connectors.topics import Offsets
from streamtrain.config.settings import KafkaSettings
from streamtrain.errors import Fenced
from streamtrain.registry.log import Log
from streamtrain.stream.ingest_log import IngestEntry
from streamtrain.stream.landing import KAFKA_COLUMNS, Lander, Ranges, Receipt, ingest_entry

log = structlog.get_logger()


class IngestQuery:
    """Runs on Spark's own thread, so it never waits for a fit.

    The ingest log alone says where to start. `checkpoint` must be a new folder: an old one
    could be ahead of the log, and Spark would then skip records.
    """

    def __init__(
        self,
        kafka: KafkaSettings,
        topic_ids: dict[str, str],
        offsets: dict[str, Offsets],
        lander: Lander,
        ingest: Log[IngestEntry],
        checkpoint: Path,
    ) -> None:
        self._kafka, self._topic_ids, self._offsets = kafka, topic_ids, offsets
        self._lander, self._ingest, self._checkpoint = lander, ingest, checkpoint
        self._in_batch = threading.Lock()
        self._stopping = False
        self._failure: StreamtrainError | None = None

    def start(self, spark: SparkSession, once: bool, on_commit: Callable[[], None]) -> None:
        self._on_commit = on_commit
        options = {
            "kafka.bootstrap.servers": self._kafka.bootstrap_servers,
            "kafka.isolation.level": "read_committed",
            # A batch's first fetch queues behind the idle one that the last batch left open.
            "kafka.fetch.max.wait.ms": "20",
            "subscribe": ",".join(self._kafka.topics),
            "startingOffsets": json.dumps(self._offsets),
            "maxOffsetsPerTrigger": str(self._kafka.max_batch_records),
            "failOnDataLoss": "true",
        }
        records = spark.readStream.format("kafka").options(**options).load()
        writer = records.select(*KAFKA_COLUMNS).writeStream
        writer = writer.foreachBatch(self._on_batch)
        writer = writer.option("checkpointLocation", str(self._checkpoint))
        if once:
            writer = writer.trigger(availableNow=True)
        else:
            interval_ms = round(self._kafka.batch_interval.total_seconds() * 1000)
            writer = writer.trigger(processingTime=f"{interval_ms} milliseconds")
        self._query = writer.start()

    def has_finished(self) -> bool:
        """True once `--once` has read everything. Raises if the query has died."""
        if self._query.isActive:
            return False
        if self._failure:
            raise self._failure
        if error := self._query.exception():
            raise StreamtrainError(f"ingest stopped: {root_cause(error)}")
        return True

    def stop(self) -> None:
        """Lets the batch in hand finish first, which Spark's own stop does not."""
        self._stopping = True
        with self._in_batch:
            pass
        self._query.stop()

    def _on_batch(self, batch: DataFrame, batch_id: int) -> None:
        with self._in_batch:
            if self._stopping:
                return
            try:
                self._land(batch, self._ranges(batch_id))
            except StreamtrainError as error:
                self._failure = error
                raise

    def _land(self, batch: DataFrame, ranges: dict[str, Ranges]) -> None:
        if not ranges:
            return
        # 1. Write the files. Until an entry lists them, they do not count.
        rows = batch.mapInArrow(self._lander, "receipt binary").collect()
        receipts = [msgspec.msgpack.decode(row.receipt, type=Receipt) for row in rows]
        # 2. Commit. Only a later trainer can have taken the entry's number.
        entry = ingest_entry(self._kafka.topic, self._topic_ids, ranges, receipts)
        if self._ingest.append(entry) is None:
            raise Fenced
        for name, read in ranges.items():
            self._offsets[name] |= {partition: end for partition, (_, end) in read.items()}
        if entry.dead_letter_files:
            example = entry.dead_letter_files[0].path
            log.warning("records rejected", count=entry.counts["dead_letter"], see=example)
        self._on_commit()

    def _ranges(self, batch_id: int) -> dict[str, Ranges]:
        """From Spark's plan of the batch, since its rows omit transaction markers."""
        plan = (self._checkpoint / "offsets" / str(batch_id)).read_text("utf-8")
        ranges: dict[str, Ranges] = {}
        for name, ends in json.loads(plan.splitlines()[-1]).items():
            for partition, end in ends.items():
                if end > (start := self._offsets[name].get(int(partition), 0)):
                    ranges.setdefault(name, {})[int(partition)] = (start, end)
        return ranges
