"""How far the topics have been read, in event time: what decides that a window is due."""

import time
from collections import defaultdict
from dataclasses import dataclass, field

from connectors.kafka.admin import Offsets, Topic
from streamtrain.config.settings import Config
from streamtrain.ingest.offset_poller import OffsetPoller
from streamtrain.ingest.offsets import lags, next_offsets
from streamtrain.records.clock import stream_clock
from streamtrain.records.times import EARLIEST
from streamtrain.store.ingest_log import LastValid, TopicProgress
from streamtrain.store.logs import StoreLogs


@dataclass
class _Watch:
    """One partition since its last valid record. Times are those of polls."""

    last_valid: LastValid | None
    since: float
    awaited: tuple[int, float]
    """An end offset that has yet to be read, and when it was seen."""
    read_to: float | None = None
    """All that had been sent by then has been read."""
    blocked_through: int = 0
    """The end of the records that an open transaction was last seen to hold back."""


@dataclass
class IdleTracker:
    """A partition is idle once it has brought no valid record for a while. A backlog is not."""

    idle_after_seconds: float
    _watches: dict[int, _Watch] = field(default_factory=dict)

    def active(self, read: TopicProgress, topic: Topic, seen_at: float) -> set[int]:
        """`seen_at` is when the broker gave the offsets, so an outage makes nothing idle."""
        active = set()
        ends = topic.high_watermarks
        for partition, offset in next_offsets(read, topic).items():
            end = ends[partition]
            last_valid = read.last_valid.get(partition)
            watch = self._watches.get(partition)
            if watch is None or watch.last_valid != last_valid:
                watch = self._watches[partition] = _Watch(last_valid, seen_at, (end, seen_at))
            if offset >= watch.awaited[0]:
                watch.read_to = seen_at if offset >= end else watch.awaited[1]
                watch.awaited = (end, seen_at)
            is_quiet = (
                watch.read_to is not None and watch.read_to - watch.since >= self.idle_after_seconds
            )
            if topic.end_offsets[partition] <= offset < end:
                watch.blocked_through = end
            # A partition that is busy with rejected records may never be seen without a backlog.
            has_backlog = offset < end and not read.ends_in_no_valid_record(partition)
            if not is_quiet or has_backlog or offset < watch.blocked_through:
                active.add(partition)
        return active


@dataclass
class _FeedWatch:
    caught_up_at: int = EARLIEST
    awaited: tuple[int, float] | None = None
    """A stream time, and when the clock was first seen there."""
    ends: Offsets | None = None
    """The topic's high watermarks, as first polled after the clock reached that time."""

    def read_to(self, clock: int, name: str, read: TopicProgress, poller: OffsetPoller) -> int:
        """The label topic has been caught up since the clock was there, or read past it."""
        polled = poller.latest
        topic = polled.topics[name]
        if clock < max(self.caught_up_at, self.awaited[0] if self.awaited else EARLIEST):
            # What was seen while the clock was ahead says nothing of the labels that are due now.
            self.caught_up_at, self.awaited, self.ends = EARLIEST, None, None
        if self.awaited and self.ends is None and polled.at >= self.awaited[1]:
            self.ends = topic.high_watermarks
        if self.awaited and self.ends is not None:
            reached = next_offsets(read, topic)
            if all(reached[partition] >= end for partition, end in self.ends.items()):
                self.caught_up_at, self.awaited, self.ends = self.awaited[0], None, None
        if self.awaited is None and clock > self.caught_up_at:
            self.awaited = (clock, time.monotonic())
            poller.poll_now()
        return max(self.caught_up_at, _by_label_times(read, topic))


def _by_label_times(read: TopicProgress, topic: Topic) -> int:
    """The time that the labels of every partition have passed."""
    return (stream_clock(read.clocks, topic.end_offsets.keys()) or EARLIEST) - 1


@dataclass
class StreamClock:
    """Build it before ingest starts: a run with `once` must read what Kafka has at that point."""

    config: Config
    logs: StoreLogs
    poller: OffsetPoller
    idleness: IdleTracker
    once: bool
    trusts_gaps: bool = False
    """Whether a few records after a long gap are believed: nothing else can be on its way."""
    _feeds: dict[str, _FeedWatch] = field(default_factory=lambda: defaultdict(_FeedWatch))

    def __post_init__(self) -> None:
        self._at_start = self.poller.latest.topics

    def clock(self, read_everything: bool) -> int | None:
        name, polled = self.config.require_kafka().topic, self.poller.latest
        topic = polled.topics[name]
        read = self.logs.ingest.state.progress(name)
        active = self.idleness.active(read, topic, polled.at)
        if read_everything:
            active = self._left_unread(name)
        self.trusts_gaps = not self.config.has_label_topic and not active
        return stream_clock(read.clocks, active)

    def labels_read_to(self, clock: int, read_everything: bool) -> int:
        """The stream time by which every topic of labels or events has been read."""
        state = self.logs.ingest.state
        if self.once and self.config.further_topics:
            # Labels may be in any order, and all that are there will soon have been read.
            if not read_everything:
                return EARLIEST
            blocked = filter(self._left_unread, self.config.further_topics)
            times = [_by_label_times(state.progress(n), self._at_start[n]) for n in blocked]
            return min([clock, *times])
        times = [
            self._feeds[name].read_to(clock, name, state.progress(name), self.poller)
            for name in self.config.further_topics
        ]
        return min(times, default=clock)

    def _left_unread(self, name: str) -> set[int]:
        """The partitions where an open transaction kept a run with `once` from reading all."""
        unread = lags(self.logs.ingest.state.progress(name), self._at_start[name])
        return {partition for partition, offsets in unread.items() if offsets}
