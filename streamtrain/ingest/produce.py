"""Replays a file into the topics, in time order."""

import math
import os
import tempfile
import time
from array import array
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import IO, NamedTuple

import numpy as np

from connectors.kafka.admin import ensure_topics
from connectors.kafka.producer import Producer
from connectors.progress import progress_bar
from streamtrain.config.settings import Config
from streamtrain.errors import ConfigError
from streamtrain.learning.schedule import Schedule
from streamtrain.records.files.reader import RecordFile
from streamtrain.records.parser import MAX_RECORD_BYTES, Record, decode_json, encode_json
from streamtrain.records.schema import Schema


@dataclass(frozen=True)
class Produced:
    sent: int
    unlabelled: int
    labels: int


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
    with tempfile.TemporaryFile() as file, progress_bar() as progress, ExitStack() as stack:
        sorter = _DiskSorter(file)
        for payload, record in progress.track(records, description="Checking"):
            if record and kafka.label_topic and not math.isnan(record.label):
                _add_apart(sorter, payload, record, records.schema)
            elif len(payload) <= MAX_RECORD_BYTES:
                sorter.add(payload, record.time if record else None)
            unlabelled += record is not None and math.isnan(record.label)
        progress.update(progress.task_ids[0], total=records.rows, completed=records.rows)
        ensure_topics(kafka.access(), kafka.topics, partitions)
        producers = [stack.enter_context(Producer(kafka.access(), t)) for t in kafka.topics]
        messages = progress.track(sorter, len(sorter), description="Sending")
        _send(_paced(messages, rate) if rate else messages, producers, Schedule.of(config.window))
    labels = sum(sorter.is_label)
    return Produced(len(sorter) - labels, unlabelled, labels)


def _add_apart(sorter: _DiskSorter, payload: bytes, record: Record, schema: Schema) -> None:
    fields = decode_json(payload)
    assert isinstance(fields, dict)
    reported = fields.pop(schema.label_time, None)
    label = {
        schema.id: fields[schema.id],
        schema.label: fields.pop(schema.label),
        schema.label_time: fields[schema.time] if record.label_time is None else reported,
    }
    sorter.add(encode_json(fields), record.time)
    # Just ahead of the records of its own instant, one of which may mature its window.
    due = record.label_time or record.time
    sorter.add(encode_json(label), due - (due > record.time), is_label=True)


def _send(messages: Iterable[_Message], producers: list[Producer], schedule: Schedule) -> None:
    matured = None
    for instant, is_label, payload in messages:
        # A record that matures a window must not overtake the labels that are due by then.
        if not is_label and matured != (
            latest := (instant - schedule.label_delay) // schedule.size
        ):
            matured = latest
            for labels in producers[1:]:
                labels.flush()
        producers[is_label].send(payload)


def _paced(messages: Iterable[_Message], rate: float) -> Iterator[_Message]:
    began, records = time.monotonic(), 0
    for message in messages:
        if (early := began + records / rate - time.monotonic()) > 0:
            time.sleep(early)
        records += not message.is_label
        yield message
