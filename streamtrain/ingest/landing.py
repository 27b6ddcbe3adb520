"""Validates Kafka records and writes them to the store. This runs on the executors."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Self

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from connectors.kafka.registry import SchemaRegistry
from streamtrain.config.settings import Config
from streamtrain.errors import RecordRejected
from streamtrain.labels.join import split_labels
from streamtrain.records import times
from streamtrain.records.batches import Parsed, parse_labels, parse_records
from streamtrain.records.clock import RECORDS_CONSULTED
from streamtrain.records.decisions import DECISIONS, SERVED_COLUMNS, decision_schema
from streamtrain.records.framing import as_json
from streamtrain.records.schema import Schema
from streamtrain.records.schema_variants import label_schema_of, stream_schema_of
from streamtrain.records.tables import TIME, as_stream_events, event_times, with_column, with_order
from streamtrain.store.backends import Store, open_store
from streamtrain.store.catalog import DeadLetterFile, EventFile, LabelFile, RowFile
from streamtrain.store.door import Door, Match
from streamtrain.store.events import outcome_reports
from streamtrain.store.ingest_log import Ingested, TopicRead
from streamtrain.store.logs import StoreLogs

KAFKA_COLUMNS = ("topic", "partition", "offset", "timestamp", "value")
SCHEMA_HEADER = "schema_header"
"""A further column, if any record names its schema in a header."""

_DEAD_LETTER_TYPES = (pa.string(), pa.int32(), pa.int64(), TIME, pa.large_binary())
# A backlog's files are made this large at once, so that compaction need not write them again.
_FILE_BYTES = 4_000_000

Ranges = dict[int, tuple[int, int]]


class PartitionTail(msgspec.Struct, frozen=True):
    topic: str
    partition: int
    offset: int
    times: list[int]
    """The times of the partition's last valid records in a chunk, up to `offset`."""


class LandedChunk(msgspec.Struct, frozen=True):
    """All that the driver learns of a chunk of Kafka records."""

    rows: RowFile | None
    labels: LabelFile | None
    dead_letters: DeadLetterFile | None
    counts: dict[str, int]
    tails: list[PartitionTail]
    traced: list[int]
    events: list[EventFile]


@dataclass
class ParsedChunk:
    rows: list[pa.Table] = field(default_factory=list)
    labels: list[pa.Table] = field(default_factory=list)
    dead_letters: list[pa.Table] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    tails: list[PartitionTail] = field(default_factory=list)
    traced: set[int] = field(default_factory=set)
    events: list[tuple[str, pa.Table]] = field(default_factory=list)
    """Each with its stream's name."""

    def by_stream(self) -> dict[str, pa.Table]:
        names = dict.fromkeys(name for name, events in self.events if events)
        return {n: pa.concat_tables(own for name, own in self.events if name == n) for n in names}

    def tables(self) -> tuple[pa.Table | None, ...]:
        """The rows, the labels and the dead letters."""
        kinds = (self.rows, self.labels, self.dead_letters)
        return tuple(pa.concat_tables(tables) if tables else None for tables in kinds)

    @property
    def nbytes(self) -> int:
        tables = (*self.rows, *self.labels, *self.dead_letters, *(own for _, own in self.events))
        return sum(table.nbytes for table in tables)

    def extend(self, other: "ParsedChunk") -> None:
        self.rows += other.rows
        self.labels += other.labels
        self.dead_letters += other.dead_letters
        self.counts.update(other.counts)
        self.events += other.events
        self.tails += other.tails
        self.traced |= other.traced


@dataclass(frozen=True)
class LandingWriter:
    store: Store
    schema: Schema
    window_size: int
    registry: SchemaRegistry | None
    decision_topic: str | None = None
    door: Door = field(default_factory=Door)

    @classmethod
    def of(cls, config: Config, schema: Schema) -> Self:
        registry = config.kafka.registry() if config.kafka else None
        size = times.micros(config.window.size)
        return cls(open_store(config.store), schema, size, registry, config.decision_topic)

    def through(self, door: Door) -> Self:
        return replace(self, door=door)

    def __call__(self, chunks: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """For `mapInArrow`: one encoded result for each set of files."""
        for parsed in _gathered(map(self.parse, chunks)):
            yield pa.record_batch({"landed": [msgspec.msgpack.encode(self.write(parsed))]})

    def parse(self, chunk: pa.RecordBatch) -> ParsedChunk:
        found = ParsedChunk(counts=Counter(tombstone=chunk["value"].null_count))
        chunk = chunk.filter(pc.is_valid(chunk["value"])) if found.counts["tombstone"] else chunk
        topics = chunk["topic"].unique().to_pylist()
        for topic in topics:
            own = chunk.filter(pc.equal(chunk["topic"], topic)) if len(topics) > 1 else chunk
            schema = self._schema_of(topic)
            parsed, is_labels = self._parse(own, topic, found.traced), not schema.features
            table, rejections, tombstones, _ = parsed
            valid = len(own) - len(rejections) - len(tombstones)
            found.counts["tombstone"] += len(tombstones)
            outcome = "event" if schema.stream else "label" if is_labels else "landed"
            found.counts.update({outcome: valid, "dead_letter": len(rejections)})
            if rejections:
                found.dead_letters.append(_dead_letters(own, rejections))
            if is_labels or valid < len(own):
                own = own.select(KAFKA_COLUMNS[:-1]).take(parsed.positions)
            found.tails += _tails(topic, own, event_times(table))
            if schema.stream:
                events = with_order(table, _sent_at(own), own["offset"])
                are_decisions = schema.stream.name == DECISIONS
                kept = as_stream_events(events, SERVED_COLUMNS if are_decisions else ())
                found.events.append((schema.stream.name, kept))
                table = outcome_reports(events, are_decisions)
            elif not is_labels:
                rows, table = split_labels(table)
                found.rows.append(with_order(rows, _sent_at(own), own["offset"]))
            found.labels.append(table)
        return found

    def write(self, parsed: ParsedChunk) -> LandedChunk:
        """At most one file of each kind, however many partitions the records are from."""
        (rows, labels, letters), now = parsed.tables(), times.now()
        keys = {stream.name: stream.keys for stream in self.schema.streams}
        return LandedChunk(
            rows=RowFile.write(self.store, rows, self.window_size) if rows else None,
            labels=LabelFile.write(self.store, labels) if labels else None,
            dead_letters=DeadLetterFile.write(self.store, letters, now, now) if letters else None,
            counts=dict(parsed.counts),
            tails=parsed.tails,
            traced=sorted(parsed.traced),
            events=[
                EventFile.write(self.store, own, n, keys.get(n, ()))
                for n, own in parsed.by_stream().items()
            ],
        )

    def match_dead_letters(self, letters: pa.Table) -> Match:
        found = Match(np.zeros(len(letters), bool))
        for topic in letters["topic"].unique().to_pylist():
            is_own = np.asarray(pc.equal(letters["topic"], topic))
            [own] = letters.filter(is_own).combine_chunks().to_batches()
            payloads, _ = as_json(own["value"], _headers(own), self.registry, topic)
            match = self._match_rejected(own, payloads, self._schema_of(topic))
            found.is_erased[is_own] = match.is_erased
            found.named |= match.named
            found.traced |= match.traced
        return found

    def _schema_of(self, topic: str) -> Schema:
        if topic == self.decision_topic:
            return decision_schema(self.schema)
        for stream in (each for each in self.schema.streams if each.topic == topic):
            return stream_schema_of(self.schema, stream)
        feed = next((feed for feed in self.schema.feeds if feed.topic == topic), None)
        return label_schema_of(self.schema, feed) if feed else self.schema

    def _parse(self, chunk: pa.RecordBatch, topic: str, traced: set[int]) -> Parsed:
        """What the door turns away counts as a tombstone."""
        schema = self._schema_of(topic)
        payloads, undecoded = as_json(chunk["value"], _headers(chunk), self.registry, topic)
        if schema.stream:
            parsed = parse_records(payloads, schema, times.now())
        elif schema.features:
            fields = self.door.fields_kept_since(int(_sent_at(chunk).min()))
            parsed = parse_records(payloads, schema.keeping(fields), times.now())
        else:
            sent_at, offsets = _sent_at(chunk).tolist(), chunk["offset"].to_pylist()
            parsed = parse_labels(payloads, sent_at, schema, times.now(), offsets)
        parsed = parsed._replace(rejections=parsed.rejections | undecoded)
        if not self.door:
            return parsed
        positions, rejected = parsed.positions, np.array([*parsed.rejections], np.int64)
        sent = with_column(parsed.table, "sent_at", _sent_at(chunk)[positions])
        rows = (
            self.door.match_events(sent, schema.stream.keys)
            if schema.stream
            else self.door.match(sent)
        )
        letters = self._match_rejected(chunk.take(rejected), payloads.take(rejected), schema)
        traced |= rows.traced | letters.traced
        kept = positions[~rows.is_erased]
        gone = [*np.setdiff1d(positions, kept).tolist(), *rejected[letters.is_erased].tolist()]
        rejections = {at: parsed.rejections[at] for at in rejected[~letters.is_erased].tolist()}
        return Parsed(
            parsed.table.filter(~rows.is_erased), rejections, [*parsed.tombstones, *gone], kept
        )

    def _match_rejected(self, chunk: pa.RecordBatch, payloads: pa.Array, schema: Schema) -> Match:
        """One that the registry could not decode is searched as it was sent."""
        pairs = zip(payloads.to_pylist(), chunk["value"].to_pylist(), strict=True)
        texts = [decoded or sent for decoded, sent in pairs]
        return self.door.match_rejected(texts, _sent_at(chunk), schema)


def land_through_the_door(
    logs: StoreLogs, write: Callable[[Door], Ingested], trainer: int | None = None
) -> Ingested | None:
    """None if another writer has taken the entry's offsets or files meanwhile."""
    while True:
        # 1. Write the files. Until an entry lists them, they do not count.
        door, begun_at = logs.door_for_landing()
        entry = msgspec.structs.replace(write(door), begun_at=begun_at)
        # 2. Commit, unless an erasure has begun meanwhile.
        if logs.append(entry, trainer):
            return entry
        logs.store.delete(listed.file.path for listed in entry.landed_files)
        if not logs.ingest.state.is_fenced_off(entry):
            return None


def _sent_at(chunk: pa.RecordBatch) -> NDArray[np.int64]:
    return np.asarray(chunk["timestamp"].cast(pa.int64()))


def _gathered(chunks: Iterable[ParsedChunk]) -> Iterator[ParsedChunk]:
    rest = iter(chunks)
    for first in rest:
        while first.nbytes < _FILE_BYTES and (more := next(rest, None)):
            first.extend(more)
        yield first


def _headers(chunk: pa.RecordBatch) -> pa.Array:
    is_there = SCHEMA_HEADER in chunk.schema.names
    return (chunk[SCHEMA_HEADER] if is_there else pa.nulls(len(chunk))).cast(pa.binary())


def _dead_letters(chunk: pa.RecordBatch, rejections: dict[int, RecordRejected]) -> pa.Table:
    taken, kinds = chunk.take(list(rejections)), zip(KAFKA_COLUMNS, _DEAD_LETTER_TYPES, strict=True)
    columns = {name: taken[name].cast(kind) for name, kind in kinds}
    columns[SCHEMA_HEADER] = _headers(taken)
    columns["reason"] = [str(rejection) for rejection in rejections.values()]
    columns["rule"] = [rejection.rule for rejection in rejections.values()]
    return pa.table(columns)


def _tails(
    topic: str, valid: pa.RecordBatch, instants: NDArray[np.int64]
) -> Iterator[PartitionTail]:
    partitions, offsets = np.asarray(valid["partition"]), np.asarray(valid["offset"])
    for partition in np.unique(partitions).tolist():
        last = np.flatnonzero(partitions == partition)[-RECORDS_CONSULTED:]
        yield PartitionTail(topic, partition, int(offsets[last[-1]]), instants[last].tolist())


def ingest_entry(
    topic: str,
    ids: Mapping[str, str | None],
    ranges: Mapping[str, Ranges],
    chunks: list[LandedChunk],
) -> Ingested:
    latest: dict[str, dict[int, list[int]]] = defaultdict(dict)
    for tail in sorted((t for landed in chunks for t in landed.tails), key=attrgetter("offset")):
        seen = [*latest[tail.topic].get(tail.partition, []), *tail.times]
        latest[tail.topic][tail.partition] = seen[-RECORDS_CONSULTED:]
    counts: Counter[str] = Counter()
    for landed in chunks:
        counts.update(landed.counts)
    return Ingested(
        topic=topic,
        reads={name: TopicRead(ids[name], read, latest[name]) for name, read in ranges.items()},
        row_files=[landed.rows for landed in chunks if landed.rows],
        label_files=[landed.labels for landed in chunks if landed.labels],
        dead_letter_files=[landed.dead_letters for landed in chunks if landed.dead_letters],
        event_files=[listed for landed in chunks for listed in landed.events],
        counts=dict(counts),
        traced=sorted({each for landed in chunks for each in landed.traced}),
    )
