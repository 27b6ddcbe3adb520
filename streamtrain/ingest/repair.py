"""Lands again, from Kafka, the records of lost entries and of damaged files."""

from collections import Counter
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec.structs import replace
from numpy.typing import NDArray

from connectors.kafka.consumer import read_range
from connectors.kafka.wire_format import HEADER
from streamtrain.config.settings import Config
from streamtrain.ingest.landing import KAFKA_COLUMNS, SCHEMA_HEADER, LandingWriter, ParsedChunk
from streamtrain.ingest.offset_poller import Topics, fetch_topics
from streamtrain.records import times
from streamtrain.records.keys import mix, row_keys
from streamtrain.records.schema import Schema
from streamtrain.records.tables import TIME, event_times, window_starts
from streamtrain.registry.models import ArtifactCache
from streamtrain.store.catalog import Catalog, DeadLetterFile, LabelFile, RowFile
from streamtrain.store.cutoffs import is_taken
from streamtrain.store.ingest_log import IngestState, TopicProgress
from streamtrain.store.origins import OffsetSpans, Unlanded
from streamtrain.store.repair import repair_commits, restate
from streamtrain.store.retention import Retention
from streamtrain.store.verify import Examination
from streamtrain.store.workers import Workers


def repair_store(config: Config, found: Examination) -> list[str]:
    """Says what it has done. Ingest goes first, since the commit log's holes say what it lacks."""
    return [*_Relanding(config, found).run(), *repair_commits(found)]


class _Relanding:
    def __init__(self, config: Config, found: Examination) -> None:
        self._config, self._found, self._store = config, found, found.ingest.log.store
        self._state, commits = found.ingest.state, found.commits.state
        self._retention = Retention(commits, config)
        schema = ArtifactCache(self._store).row_schema(Schema.of(config), commits)
        self._workers = Workers(self._store, times.micros(config.window.size), schema)
        self._rows: list[RowFile] = []
        self._labels: list[LabelFile] = []
        self._letters: list[DeadLetterFile] = []
        self._counts: Counter[str] = Counter()

    def run(self) -> list[str]:
        found, origins = self._found, self._found.origins
        damaged = [listed for listed in self._state.files() if listed.file.path in found.damaged]
        if not (damaged or found.ingest.holes or origins.unlanded or origins.dropped_early):
            return []
        for gap in origins.unlanded:
            self._land_gap(gap)
        for listed in (*damaged, *origins.dropped_early):
            if isinstance(listed, RowFile | LabelFile):
                self._land_file(listed, origins.of_file.get(listed.file.path, {}))
        rows, labels = (sum(listed.rows for listed in each) for each in (self._rows, self._labels))
        notes = [f"{rows:,} records and {labels:,} labels were read again from Kafka"] * bool(
            rows or labels
        )
        notes += [
            f"{self._counts['lost']:,} records that Kafka no longer has are counted as lost"
        ] * bool(self._counts["lost"])
        letters = sum(listed.rows for listed in damaged if isinstance(listed, DeadLetterFile))
        notes += [f"{letters:,} dead letters are dropped"] * bool(letters)
        notes.append("the ingest log is whole, and the next step builds the index again")
        restate(found.ingest, self._mended, "; ".join(notes))
        return notes

    def _land_gap(self, gap: Unlanded) -> None:
        for parsed in self._read(gap.spans, count_lost=True):
            self._counts.update(parsed.counts)
            # A lost entry's files may since have been merged into one that is listed.
            starts = {start for rows in parsed.rows for start in self._starts(rows).tolist()}
            self._write(parsed, gap.entry or 0, self._present_in(starts, []))

    def _land_file(self, listed: RowFile | LabelFile, spans: OffsetSpans) -> None:
        """Its offsets may hold other files' records too. A second copy of a label does no harm."""
        windows, seen = listed.windows if isinstance(listed, RowFile) else {}, Counter[int]()
        present = self._present_in(windows, self._rows)
        for parsed in self._read(spans, count_lost=False):
            rows = [t.filter(np.isin(self._starts(t), [*windows])) for t in parsed.rows]
            seen.update(start for table in rows for start in self._starts(table).tolist())
            self._write(ParsedChunk(rows, [] if windows else parsed.labels), listed.entry, present)
        taken = self._found.commits.state.taken
        waiting = {s: n for s, n in windows.items() if not is_taken(taken, s, listed.entry)}
        lost = sum(max(rows - seen[start], 0) for start, rows in waiting.items())
        self._counts.update(lost=lost, landed=-lost)

    def _read(self, spans: OffsetSpans, count_lost: bool) -> Iterator[ParsedChunk]:
        for (name, partition), (start, end) in spans.items():
            topic = self._topics.get(name)
            first = end
            if (
                topic
                and partition in topic.first_offsets
                and self._state.progress(name).is_of(topic.id)
            ):
                first = max(start, topic.first_offsets[partition])
                end = min(end, topic.end_offsets[partition])
            # From offset 0 nothing is known to be lost: the stream may have begun later.
            self._counts["lost"] += max(min(first, end) - start, 0) * (count_lost and start > 0)
            for records in (
                read_range(self._config.require_kafka().access(), name, partition, first, end)
                if first < end
                else ()
            ):
                yield self._writer.parse(_as_chunk(records))

    def _write(self, parsed: ParsedChunk, entry: int, present: Counter[int]) -> None:
        """Leaves out the rows that other files have, and those that would have been dropped."""
        for at, rows in enumerate(parsed.rows):
            is_new = []
            for key, start in zip(_identities(rows), self._starts(rows).tolist(), strict=True):
                present[key] -= 1
                is_new.append(
                    present[key] < 0 and not (entry and self._retention.is_spent(start, entry))
                )
            parsed.rows[at] = rows.filter(pa.array(is_new, pa.bool_()))
        landed = self._writer.write(parsed)
        self._rows += [replace(landed.rows, entry=entry)] if landed.rows else []
        self._labels += [replace(landed.labels, entry=entry)] if landed.labels else []
        self._letters += [landed.dead_letters] if landed.dead_letters else []

    def _present_in(self, starts: Collection[int], also: list[RowFile]) -> Counter[int]:
        files = {f.file: f for start in starts for f in self._state.catalog.files_in(start)}
        whole = [f for f in files.values() if f.file.path not in self._found.damaged]
        whole += [f for f in also if not f.windows.keys().isdisjoint(starts)]
        return Counter(key for listed in whole for key in _identities(self._workers.read(listed)))

    def _mended(self, state: IngestState) -> IngestState:
        damaged, catalog, topics = self._found.damaged, state.catalog, dict(state.topics)
        files: list[RowFile | LabelFile] = [
            *catalog.rows,
            *catalog.labels,
            *self._rows,
            *self._labels,
        ]
        whole = (
            replace(f, entry=f.entry or state.entries + 1)
            for f in files
            if f.file.path not in damaged
        )
        for (name, partition), (_, end) in (
            s for gap in self._found.origins.unlanded for s in gap.spans.items()
        ):
            known, now = topics.get(name, TopicProgress()), self._topics.get(name)
            offsets = known.offsets | {partition: max(known.offsets.get(partition, 0), end)}
            topics[name] = replace(known, id=known.id or (now.id if now else None), offsets=offsets)
        return replace(
            state,
            topics=topics,
            counts={name: count + self._counts[name] for name, count in state.counts.items()},
            catalog=Catalog(whole),
            dead_letters=[
                f for f in (*state.dead_letters, *self._letters) if f.file.path not in damaged
            ],
        )

    def _starts(self, rows: pa.Table) -> NDArray[np.int64]:
        return window_starts(rows, self._workers.window_size)

    @cached_property
    def _topics(self) -> Topics:
        return fetch_topics(self._config.require_kafka())

    @cached_property
    def _writer(self) -> LandingWriter:
        return LandingWriter.of(self._config, self._workers.schema, self._found.commits.state)


def _identities(rows: pa.Table) -> list[int]:
    """Files of format 1 have no offsets, so a record is known by its id or content and its time."""
    return list(mix(row_keys(rows), event_times(rows).view(np.uint64)).tolist())


def _as_chunk(records: list[Any]) -> pa.RecordBatch:
    kinds = (pa.string(), pa.int32(), pa.int64(), pa.timestamp("ms", "UTC"), pa.large_binary())
    columns = {
        n: pa.array([getattr(r, n) for r in records], k)
        for n, k in zip(KAFKA_COLUMNS, kinds, strict=True)
    }
    columns[SCHEMA_HEADER] = pa.array([dict(r.headers).get(HEADER) for r in records], pa.binary())
    return pa.record_batch(columns | {"timestamp": columns["timestamp"].cast(TIME)})
