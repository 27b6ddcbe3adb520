"""Replays a file into the topics, in time order."""

import math
import os
import tempfile
import time
from array import array
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import compress
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connectors.kafka.admin import ensure_topics
from connectors.kafka.producer import Producer
from connectors.progress import progress_bar
from streamtrain.config.settings import Config
from streamtrain.errors import ConfigError
from streamtrain.labels.files import LabelCounts, LabelFiles
from streamtrain.labels.standing import timeline
from streamtrain.learning.schedule import Schedule
from streamtrain.records.envelopes import CHANGED_AT, OPERATION, unwrap
from streamtrain.records.feeds import Feed
from streamtrain.records.fields import parents_of
from streamtrain.records.files.reader import FileChunk, RecordFile
from streamtrain.records.json_text import MAX_RECORD_BYTES, decode_json, encode_json
from streamtrain.records.key_sets import is_among
from streamtrain.records.label_parser import NO_ROW
from streamtrain.records.schema import Schema
from streamtrain.records.tables import LABELS, event_times, labels, plain_labels, with_column
from streamtrain.store.events import events_of

_RECORDS = 0
"""The place of the records' topic among the config's."""


@dataclass(frozen=True)
class Produced:
    sent: int
    unlabelled: int
    labels: dict[str, int]
    """By topic."""
    label_file: LabelCounts | None = None
    events: dict[str, int] = field(default_factory=dict)
    """By topic."""


class _Message(NamedTuple):
    time: int
    topic: int
    payload: bytes


class _DiskSorter:
    """Keeps payloads on disk, so that sorting a file takes 25 bytes of memory for each."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._times, self._ends, self.topics = array("q"), array("q", [0]), array("b")

    def __len__(self) -> int:
        return len(self._times)

    def add(self, payload: bytes, instant: int | None, topic: int = _RECORDS) -> None:
        """A payload without a time stays behind the one before it."""
        previous = self._times[-1] if self._times else 0
        self._times.append(previous if instant is None else instant)
        self.topics.append(topic)
        self._ends.append(self._ends[-1] + self._file.write(payload))

    def __iter__(self) -> Iterator[_Message]:
        self._file.flush()
        for row in np.argsort(self._times, kind="stable"):
            start, end = self._ends[row], self._ends[row + 1]
            payload = os.pread(self._file.fileno(), end - start, start)
            yield _Message(self._times[row], self.topics[row], payload)


def produce_file(
    records: RecordFile, config: Config, rate: float | None, partitions: int | None
) -> Produced:
    """Reads the whole file first, so that one that fails sends nothing.

    Rejected rows are sent too, unless Kafka could not take them, and end as dead letters.
    """
    kafka, unlabelled = config.require_kafka(), 0
    _check_feeds(records)
    files = LabelFiles(records.labels, config) if records.labels else None
    with tempfile.TemporaryFile() as file, progress_bar() as progress, ExitStack() as stack:
        sorter = _DiskSorter(file)
        checking = progress.add_task("Checking", total=None)
        for chunk in records.chunks(with_all_columns=True):
            _add_records(sorter, chunk, records.schema, config)
            known = ~np.isnan(labels(chunk.table))
            unlabelled += int((~(known | files.meet(chunk.table) if files else known)).sum())
            progress.advance(checking, len(chunk.rows))
        progress.update(checking, total=records.rows)
        counts = files.counts() if files else None
        reports = files.reports(with_unmatched=True) if files else LABELS.empty_table()
        for feed in records.schema.feeds:
            _add_labels(sorter, reports.filter(pc.field("feed") == feed.number), feed, config)
        for stream_file in records.events:
            _add_events(sorter, stream_file, config)

        ensure_topics(kafka.access(), config.topics, partitions)
        producers = [stack.enter_context(Producer(kafka.access(), t)) for t in config.topics]
        messages = progress.track(sorter, len(sorter), description="Sending")
        _send(_paced(messages, rate) if rate else messages, producers, Schedule.of(config.window))
    sent = {topic: sorter.topics.count(at) for at, topic in enumerate(config.topics)}
    of_labels = {topic: sent[topic] for topic in config.label_topics}
    of_events = {topic: sent[topic] for topic in config.stream_topics}
    return Produced(sent[kafka.topic], unlabelled, of_labels, counts, of_events)


def _add_events(sorter: _DiskSorter, events: RecordFile, config: Config) -> None:
    stream = events.schema.stream
    assert stream is not None
    if not stream.topic:
        raise ConfigError(f"streams: name the topic that the events of {stream.name} are sent to")
    topic = config.topics.index(stream.topic)
    for chunk in events.chunks(with_all_columns=True):
        table = chunk.table
        instants = dict(zip(table["row"].to_pylist(), event_times(table).tolist(), strict=True))
        for row, payload in zip(chunk.rows, chunk.payloads(), strict=True):
            if len(payload) <= MAX_RECORD_BYTES:
                sorter.add(payload, instants.get(row), topic)


def _check_feeds(records: RecordFile) -> None:
    given = [feed for file in records.labels for feed in file.schema.feeds]
    for feed in given + [feed for feed in records.schema.feeds if not feed.name]:
        if feed.topic and not feed.time:
            raise ConfigError(
                f"{feed.setting('time')}: name a field for it, even one that the file lacks; "
                "without one, replayed labels would be timed now, long after their windows"
            )
        if feed in given and not feed.topic:
            raise ConfigError(f"{feed.setting('topic')}: name the topic that --labels are sent to")


def _add_records(sorter: _DiskSorter, chunk: FileChunk, schema: Schema, config: Config) -> None:
    """With `kafka.label_topic`, labels leave their records and go there."""
    table, kafka = chunk.table, config.require_kafka()
    rows, is_same = table["row"].to_pylist(), schema.envelope == kafka.envelope
    instants = dict(zip(rows, event_times(table).tolist(), strict=True))
    is_apart = ~np.isnan(labels(table)) & bool(kafka.label_topic)
    apart = set(compress(rows, is_apart))
    for row, payload in zip(chunk.rows, chunk.payloads(), strict=True):
        if row in instants and (row in apart or not is_same):
            payload = unwrap(payload, schema.envelope).row or payload
        if row in apart:
            payload = _without_label(payload, schema)
        if len(payload) <= MAX_RECORD_BYTES:
            sorter.add(payload, instants.get(row))
    known_at = pc.coalesce(table["label_time"], table["time"])
    told = with_column(table, "time", known_at).select(["time", "id", "label"]).filter(is_apart)
    _add_labels(sorter, plain_labels(told), schema.feeds[0], config)


def _without_label(payload: bytes, schema: Schema) -> bytes:
    fields = decode_json(payload)
    assert isinstance(fields, dict)
    for name in filter(None, (schema.label, schema.label_time)):
        fields.pop(name, None)
        if parents_of(name):
            fields[name] = None  # a flat key wins over a nested one
    return encode_json(fields)


def _add_labels(sorter: _DiskSorter, reports: pa.Table, feed: Feed, config: Config) -> None:
    """As flat records. A table's changes go as what they make of each record's label."""
    if not reports:
        return
    events = events_of(reports)
    is_changed = is_among(events["key"], events["key"][events["source"] != NO_ROW])
    places, after = timeline(events[is_changed], ())
    events["label"][places := np.flatnonzero(is_changed)[places]] = after
    ids, topic = reports["id"].to_pylist(), config.topics.index(feed.topic or "")
    for at in [*np.flatnonzero(~is_changed).tolist(), *places.tolist()]:
        due, label = int(events["time"][at]), float(events["label"][at])
        fields = feed.record(ids[at], label, due, config)
        if is_changed[at]:
            fields |= {OPERATION: "d" if math.isnan(label) else "u", CHANGED_AT: due // 1000}
        # Just ahead of the records of its own instant, one of which may mature its window.
        sorter.add(encode_json(fields), due - 1, topic)


def _send(messages: Iterable[_Message], producers: list[Producer], schedule: Schedule) -> None:
    matured = None
    for instant, topic, payload in messages:
        # A record that matures a window must not overtake the labels that are due by then.
        latest = (instant - schedule.label_delay) // schedule.size
        if topic == _RECORDS and matured != latest:
            matured = latest
            for of_labels in producers[1:]:
                of_labels.flush()
        producers[topic].send(payload)


def _paced(messages: Iterable[_Message], rate: float) -> Iterator[_Message]:
    began, records = time.monotonic(), 0
    for message in messages:
        if (early := began + records / rate - time.monotonic()) > 0:
            time.sleep(early)
        records += message.topic == _RECORDS
        yield message
