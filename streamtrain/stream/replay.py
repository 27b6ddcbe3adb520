"""Replays a file into the topic, in the order of its event times."""

import math
import os
import tempfile
import time
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO

import numpy as np

from connectors.producer import Producer
from connectors.progress import progress_bar
from connectors.topics import Cluster
from streamtrain.config.settings import KafkaSettings
from streamtrain.records.files import RecordFile
from streamtrain.records.parser import MAX_RECORD_BYTES


@dataclass(frozen=True)
class Replayed:
    sent: int
    unlabelled: int


class _Spool:
    """Keeps payloads on disk, so that sorting a file takes 24 bytes of memory for each row."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._times, self._ends = array("q"), array("q", [0])

    def __len__(self) -> int:
        return len(self._times)

    def add(self, payload: bytes, event_time: int | None) -> None:
        """A payload without a time stays behind the one before it."""
        previous = self._times[-1] if self._times else 0
        self._times.append(previous if event_time is None else event_time)
        self._ends.append(self._ends[-1] + self._file.write(payload))

    def __iter__(self) -> Iterator[bytes]:
        self._file.flush()
        for row in np.argsort(self._times, kind="stable"):
            start, end = self._ends[row], self._ends[row + 1]
            yield os.pread(self._file.fileno(), end - start, start)


def replay(
    records: RecordFile, kafka: KafkaSettings, rate: float | None, partitions: int | None
) -> Replayed:
    """Reads the whole file first, so that one that fails sends nothing.

    Rejected rows are sent too, unless Kafka could not take them, and end as dead letters.
    """
    unlabelled = 0
    with tempfile.TemporaryFile() as file, progress_bar() as progress:
        spool = _Spool(file)
        for payload, record in progress.track(records, description="Checking"):
            if len(payload) <= MAX_RECORD_BYTES:
                spool.add(payload, record.time if record else None)
            unlabelled += record is not None and math.isnan(record.label)
        progress.update(progress.task_ids[0], total=records.rows, completed=records.rows)
        with Cluster(kafka.bootstrap_servers) as cluster:
            cluster.ensure_topic(kafka.topic, partitions)
        with Producer(kafka.bootstrap_servers, kafka.topic) as producer:
            payloads = _paced(spool, rate) if rate else spool
            for payload in progress.track(payloads, len(spool), description="Sending"):
                producer.send(payload)
    return Replayed(len(spool), unlabelled)


def _paced(payloads: Iterable[bytes], rate: float) -> Iterator[bytes]:
    began = time.monotonic()
    for position, payload in enumerate(payloads):
        if (early := began + position / rate - time.monotonic()) > 0:
            time.sleep(early)
        yield payload
