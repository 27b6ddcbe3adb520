"""How far the topics have been read, in event time: what decides that a window is due."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from connectors.kafka.admin import Offsets
from streamtrain.config.kafka import KafkaSettings
from streamtrain.ingest.offset_poller import OffsetPoller
from streamtrain.ingest.offsets import lags
from streamtrain.records.clock import stream_clock
from streamtrain.records.times import EARLIEST
from streamtrain.store.logs import StoreLogs


@dataclass
class IdleTracker:
    """Tells active partitions from idle ones: a backlog holds the clock, and silence does not."""

    idle_after_seconds: float
    _quiet_since: dict[int, tuple[int, float]] = field(default_factory=dict)

    def active(
        self, end_offsets: Mapping[int, int], lags: Mapping[int, int], seen_at: float
    ) -> set[int]:
        """`seen_at` is when the broker gave the offsets, so an outage makes nothing idle."""
        idle = set()
        for partition, end in end_offsets.items():
            if lags[partition]:
                self._quiet_since.pop(partition, None)
                continue
            quiet_at, since = self._quiet_since.get(partition, (None, seen_at))
            since = since if quiet_at == end else seen_at
            self._quiet_since[partition] = (end, since)
            if seen_at - since >= self.idle_after_seconds:
                idle.add(partition)
        return end_offsets.keys() - idle


@dataclass
class StreamClock:
    kafka: KafkaSettings
    logs: StoreLogs
    poller: OffsetPoller
    idleness: IdleTracker
    once: bool
    trusts_gaps: bool = False
    """Whether a few records after a long gap are believed: nothing else can be on its way."""
    _labels_read_to: int = EARLIEST
    _awaited: tuple[int, float] | None = None
    """A stream time, and when the clock was first seen there."""
    _label_ends: Offsets | None = None
    """The label topic's end offsets, as first polled after the clock reached that time."""

    def clock(self, read_everything: bool) -> int | None:
        name, polled = self.kafka.topic, self.poller.latest
        topic = polled.topics[name]
        read = self.logs.ingest.state.progress(name)
        active = self.idleness.active(topic.end_offsets, lags(read, topic), polled.at)
        self.trusts_gaps = self.kafka.label_topic is None and (read_everything or not active)
        return stream_clock(read.clocks, () if read_everything else active)

    def labels_read_to(self, clock: int, read_everything: bool) -> int:
        """The label topic has been caught up since the clock was here, or read past it."""
        name, polled = self.kafka.label_topic, self.poller.latest
        if name is None:
            return clock
        if self.once:
            # Labels may be in any order, and all that are there will soon have been read.
            return clock if read_everything else EARLIEST
        topic, read = polled.topics[name], self.logs.ingest.state.progress(name)
        if clock < max(self._labels_read_to, self._awaited[0] if self._awaited else EARLIEST):
            # What was seen while the clock was ahead says nothing of the labels that are due now.
            self._labels_read_to, self._awaited, self._label_ends = EARLIEST, None, None
        if self._awaited and self._label_ends is None and polled.at >= self._awaited[1]:
            self._label_ends = topic.end_offsets
        if self._awaited and self._label_ends is not None:
            reached = topic.first_offsets | read.offsets
            if all(reached[partition] >= end for partition, end in self._label_ends.items()):
                self._labels_read_to, self._awaited, self._label_ends = self._awaited[0], None, None
        if self._awaited is None and clock > self._labels_read_to:
            self._awaited = (clock, time.monotonic())
            self.poller.poll_now()
        by_label_times = stream_clock(read.clocks, topic.end_offsets.keys())
        return max(self._labels_read_to, (by_label_times or EARLIEST) - 1)
