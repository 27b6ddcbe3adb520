"""Reads again, from Kafka, the batches that fed damaged files and those whose entries are lost."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import groupby
from operator import attrgetter
from typing import Any

import pyarrow as pa

from connectors.kafka.consumer import read_range
from connectors.kafka.wire_format import HEADER
from streamtrain.ingest.dead_letters import places_of
from streamtrain.ingest.landing import KAFKA_COLUMNS, SCHEMA_HEADER, LandingWriter
from streamtrain.ingest.offset_poller import Topics, fetch_topics
from streamtrain.ingest.origins import Origins, Place, Stretch, may_have_fed
from streamtrain.records.tables import TIME
from streamtrain.store.catalog import DeadLetterFile, EventFile, LabelFile, RowFile
from streamtrain.store.holes import read_entries
from streamtrain.store.ingest_log import Ingested, IngestLog
from streamtrain.store.parts import Draft, Losses, ReadAgain

# Reading past so many records is quicker than starting another consumer.
_NEAR_OFFSETS = 10_000


class Rereading:
    """Each record comes at most once, with the entry that first landed it."""

    def __init__(self, draft: Draft, origins: Origins, losses: Losses) -> None:
        self._draft, self._origins, self._losses = draft, origins, losses
        self.traced: set[int] = set()
        self.never_landed = 0
        """The records of lost entries that Kafka no longer has."""
        self._batches: list[Stretch] = []
        self._replays: list[Stretch] = []
        self._rejected: set[tuple[str, int, int]] = set()
        """Where the records are that whole files have as dead letters, or that were replayed."""

    def __iter__(self) -> Iterator[ReadAgain]:
        if any(
            isinstance(f, RowFile | LabelFile | EventFile | DeadLetterFile)
            for f in self._losses.files
        ):
            self._batches += self._origins.unlogged
            self._losses.not_in_kafka += sum(end - start for _, start, end, _ in self._batches)
        elif not self._origins.unlanded:
            return
        self._follow_the_log()
        for gap in self._origins.unlanded:
            # From offset 0 nothing is known to be lost: the stream may have begun later.
            self.never_landed += gap.end - gap.start - len(self._held(*gap[:3])) if gap.start else 0
        yield from self._read(self._origins.unlanded, self._rejected, is_counted=False)
        yield from self._read(self._batches, self._rejected, is_counted=True)
        yield from self._read(self._replays, set(), is_counted=True)
        self._losses.not_in_kafka = max(self._losses.not_in_kafka, 0)

    @cached_property
    def topics(self) -> Topics:
        return fetch_topics(self._draft.config)

    def _follow_the_log(self) -> None:
        draft, log = self._draft, IngestLog(self._draft.store)
        for listed in draft.ingest.dead_letters:
            if letters := draft.table(listed.file):
                self._rejected.update(places_of(letters))
        for number, logged in read_entries(log, range(1, draft.ingest.entries + 1)):
            entry = None if isinstance(logged, str) else logged.entry
            if isinstance(entry, Ingested) and entry.reads:
                self._follow(entry, number)

    def _follow(self, entry: Ingested, number: int) -> None:
        is_replay = not any(read.ranges for read in entry.reads.values())
        # A replay leaves dead letters where they were in Kafka.
        sought = (
            f for f in self._losses.files if not (is_replay and isinstance(f, DeadLetterFile))
        )
        is_sought = any(may_have_fed(entry, number, lost) for lost in sought)
        if is_sought:
            self._losses.not_in_kafka += sum(count for count in entry.counts.values() if count > 0)
        for name, read in entry.reads.items():
            if not self._draft.ingest.progress(name).is_of(read.id):
                continue
            for at, offsets in read.replayed.items():
                self._rejected.update((name, at, offset) for offset in offsets)
                self._replays += (
                    Stretch((name, at), n, n + 1, number) for n in offsets if is_sought
                )
            if is_sought:
                self._batches += (
                    Stretch((name, at), *span, number) for at, span in read.ranges.items()
                )

    def _read(
        self, stretches: list[Stretch], skipped: set[tuple[str, int, int]], is_counted: bool
    ) -> Iterator[ReadAgain]:
        draft = self._draft
        writer = LandingWriter.of(draft.config, draft.workers.schema).through(draft.door)
        for entry, records in self._records(stretches):
            wanted = [r for r in records if (r.topic, r.partition, r.offset) not in skipped]
            parsed = writer.parse(_as_chunk(wanted))
            self.traced |= parsed.traced
            if is_counted:
                self._losses.not_in_kafka -= len(records)
            else:
                draft.counts.update(parsed.counts, dead_letter=len(records) - len(wanted))
            rows, labels, letters = parsed.tables()
            yield ReadAgain(
                entry, is_counted, records[0].topic, rows, labels, letters, parsed.by_stream()
            )

    def _records(self, stretches: list[Stretch]) -> Iterator[tuple[int, list[Any]]]:
        for run in _runs(stretches):
            if not (held := self._held(run[0].place, run[0].start, run[-1].end)):
                continue
            access = self._draft.config.require_kafka().access()
            for records in read_range(access, *run[0].place, held.start, held.stop):
                places = (bisect_right(run, r.offset, key=attrgetter("start")) - 1 for r in records)
                pairs = zip(map(run.__getitem__, places), records, strict=True)
                within = ((own.entry, record) for own, record in pairs if record.offset < own.end)
                for entry, group in groupby(within, lambda pair: pair[0]):
                    yield entry, [record for _, record in group]

    def _held(self, place: Place, start: int, end: int) -> range:
        """Those of the offsets that Kafka still has."""
        name, partition = place
        topic = self.topics.get(name)
        if not (topic and partition in topic.first_offsets):
            return range(0)
        if not self._draft.ingest.progress(name).is_of(topic.id):
            return range(0)
        first, last = topic.first_offsets[partition], topic.end_offsets[partition]
        return range(max(start, first), min(end, last))


def _runs(stretches: Iterable[Stretch]) -> list[list[Stretch]]:
    """In order, and together if one consumer can read them."""
    runs: list[list[Stretch]] = []
    for stretch in sorted(stretches):
        last = runs[-1][-1] if runs else None
        if last and last.place == stretch.place and stretch.start <= last.end + _NEAR_OFFSETS:
            runs[-1].append(stretch)
        else:
            runs.append([stretch])
    return runs


def _as_chunk(records: list[Any]) -> pa.RecordBatch:
    kinds = (pa.string(), pa.int32(), pa.int64(), pa.timestamp("ms", "UTC"), pa.large_binary())
    columns = {
        n: pa.array([getattr(r, n) for r in records], k)
        for n, k in zip(KAFKA_COLUMNS, kinds, strict=True)
    }
    columns[SCHEMA_HEADER] = pa.array([dict(r.headers).get(HEADER) for r in records], pa.binary())
    return pa.record_batch(columns | {"timestamp": columns["timestamp"].cast(TIME)})
