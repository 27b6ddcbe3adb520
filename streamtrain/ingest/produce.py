"""Replays a file into the topics, in time order."""

import os
import tempfile
import time
from array import array
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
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
from streamtrain.labels.feed import LabelCounts, LabelFeed
from streamtrain.learning.schedule import Schedule
from streamtrain.records.batches import opened
from streamtrain.records.fields import parents_of
from streamtrain.records.files.reader import FileChunk, RecordFile
from streamtrain.records.json_text import MAX_RECORD_BYTES, decode_json, encode_json
from streamtrain.records.schema import Schema
from streamtrain.records.tables import event_times, labels, with_column
from streamtrain.records.times import iso


@dataclass(frozen=True)
class Produced:
    sent: int
    unlabelled: int
    labels: int
    label_file: LabelCounts | None = None


class _Message(NamedTuple):
    time: int
    is_label: bool
    payload: bytes


class _DiskSorter:
    """Keeps payloads on disk, so that sorting a file takes 25 bytes of memory for each."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._times, self._ends, self.is_label = array("q"), array("q", [0]), array("b")

    def __len__(self) -> int:
        return len(self._times)

    def add(self, payload: bytes, instant: int | None, is_label: bool = False) -> None:
        """A payload without a time stays behind the one before it."""
        previous = self._times[-1] if self._times else 0
        self._times.append(previous if instant is None else instant)
        self.is_label.append(is_label)
        self._ends.append(self._ends[-1] + self._file.write(payload))

    def __iter__(self) -> Iterator[_Message]:
        self._file.flush()
        for row in np.argsort(self._times, kind="stable"):
            start, end = self._ends[row], self._ends[row + 1]
            payload = os.pread(self._file.fileno(), end - start, start)
            yield _Message(self._times[row], bool(self.is_label[row]), payload)


def produce_file(
    records: RecordFile, config: Config, rate: float | None, partitions: int | None
) -> Produced:
    """Reads the whole file first, so that one that fails sends nothing.

    Rejected rows are sent too, unless Kafka could not take them, and end as dead letters.
    """
    kafka, unlabelled = config.require_kafka(), 0
    if kafka.label_topic and not config.schema.label_time:
        raise ConfigError(
            "schema.label_time: name a field for it, even one that the file lacks; "
            "without one, replayed labels would be timed now, long after their windows"
        )
    if records.labels and not kafka.label_topic:
        raise ConfigError("kafka.label_topic: name the topic that --labels are sent to")
    feed = LabelFeed(records.labels, config) if records.labels else None
    with tempfile.TemporaryFile() as file, progress_bar() as progress, ExitStack() as stack:
        sorter = _DiskSorter(file)
        checking = progress.add_task("Checking", total=None)
        for chunk in records.chunks():
            _add_records(sorter, chunk, records.schema, config)
            known = ~np.isnan(labels(chunk.table))
            unlabelled += int((~(known | feed.meet(chunk.table) if feed else known)).sum())
            progress.advance(checking, len(chunk.rows))
        progress.update(checking, total=records.rows)
        counts = feed.counts() if feed else None
        if feed:
            _add_labels(sorter, feed.reports(with_unmatched=True), records.schema)

        ensure_topics(kafka.access(), kafka.topics, partitions)
        producers = [stack.enter_context(Producer(kafka.access(), t)) for t in kafka.topics]
        messages = progress.track(sorter, len(sorter), description="Sending")
        _send(_paced(messages, rate) if rate else messages, producers, Schedule.of(config.window))
    sent_labels = sum(sorter.is_label)
    return Produced(len(sorter) - sent_labels, unlabelled, sent_labels, counts)


def _add_records(sorter: _DiskSorter, chunk: FileChunk, schema: Schema, config: Config) -> None:
    """With a label topic, labels leave their records and go there."""
    table, is_same = chunk.table, schema.envelope == config.require_kafka().envelope
    rows = table["row"].to_pylist()
    instants = dict(zip(rows, event_times(table).tolist(), strict=True))
    is_apart = ~np.isnan(labels(table)) & config.has_label_topic
    apart = set(compress(rows, is_apart))
    for row, payload in zip(chunk.rows, chunk.payloads(), strict=True):
        if row in instants and (row in apart or not is_same):
            payload = opened(payload, schema).row or payload
        if row in apart:
            payload = _without_label(payload, schema)
        if len(payload) <= MAX_RECORD_BYTES:
            sorter.add(payload, instants.get(row))
    known_at = pc.coalesce(table["label_time"], table["time"])
    _add_labels(sorter, with_column(table, "time", known_at).filter(is_apart), schema)


def _without_label(payload: bytes, schema: Schema) -> bytes:
    fields = decode_json(payload)
    assert isinstance(fields, dict)
    for name in filter(None, (schema.label, schema.label_time)):
        fields.pop(name, None)
        if parents_of(name):
            fields[name] = None  # a flat key wins over a nested one
    return encode_json(fields)


def _add_labels(sorter: _DiskSorter, reports: pa.Table, schema: Schema) -> None:
    names = (schema.label_id or schema.id, schema.label, schema.label_time)
    columns = (reports["id"].to_pylist(), labels(reports).tolist(), event_times(reports).tolist())
    for record_id, label, due in zip(*columns, strict=True):
        written = schema.classes[int(label)] if schema.classes else label
        written = int(label) if schema.task == "binary" else written
        fields = dict(zip(names, (record_id, written, iso(due)), strict=True))
        # Just ahead of the records of its own instant, one of which may mature its window.
        sorter.add(encode_json(fields), due - 1, is_label=True)


def _send(messages: Iterable[_Message], producers: list[Producer], schedule: Schedule) -> None:
    matured = None
    for instant, is_label, payload in messages:
        # A record that matures a window must not overtake the labels that are due by then.
        if not is_label and matured != (
            latest := (instant - schedule.label_delay) // schedule.size
        ):
            matured = latest
            for of_labels in producers[1:]:
                of_labels.flush()
        producers[is_label].send(payload)


def _paced(messages: Iterable[_Message], rate: float) -> Iterator[_Message]:
    began, records = time.monotonic(), 0
    for message in messages:
        if (early := began + records / rate - time.monotonic()) > 0:
            time.sleep(early)
        records += not message.is_label
        yield message
