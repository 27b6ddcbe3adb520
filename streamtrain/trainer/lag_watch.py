"""Tells a quiet topic from a late one, by its offsets, for the servers that follow activity."""

from collections import deque
from collections.abc import Callable

from connectors.kafka.admin import Offsets
from streamtrain.features.aggregates.watermarks import HOLD_ENDS, KafkaLag
from streamtrain.ingest.offset_poller import PolledOffsets
from streamtrain.ingest.offsets import lags
from streamtrain.records.times import NEVER, SECOND
from streamtrain.store.ingest_log import TopicProgress

# A record may wait so long for its micro-batch before its partition is said to lag.
_LAGGING_AFTER = 2 * SECOND
# With the time that a payment takes to land, this is within the default activity.lag.
_QUIET_AFTER = 2 * SECOND
# Each word that the topic is quiet costs a log entry, so they come ever more rarely.
_BACKOFF = 3
_GRACE = 5 * SECOND
_POLLS_KEPT = 64


class LagWatch:
    """Its answer changes rarely on an idle topic, since each change is logged.

    It says that the topic is quiet after 2, 6, 18 seconds and so on, each time for a little longer
    than it will take to say so again. After ten minutes a server would take the topic for silent
    anyway, so that word is the last. One thread at a time may call it.
    """

    def __init__(self, topic: str, latest_poll: Callable[[], PolledOffsets]) -> None:
        self._topic = topic
        self._latest_poll = latest_poll
        self._polls: deque[tuple[int, Offsets]] = deque(maxlen=_POLLS_KEPT)
        self._drained_at: dict[int, int] = {}
        """For each partition, the latest poll whose offsets have all been read."""
        self._quiet_at = 0
        self.is_last_word = False
        """For the end of a run with --once, after which nobody will ask Kafka again."""

    def __call__(self, read: TopicProgress) -> KafkaLag:
        polled = self._latest_poll()
        unread = lags(read, polled.topics[self._topic])
        self._follow(read, polled)
        lagging = {
            partition: self._drained_at.get(partition, 0)
            for partition, offsets in unread.items()
            if offsets and polled.wall_time - self._drained_at.get(partition, 0) > _LAGGING_AFTER
        }
        if self.is_last_word and not lagging:
            return KafkaLag({}, quiet_until=NEVER)

        landed_at = max((last.wall_time for last in read.last_valid.values()), default=0)
        if not any(unread.values()) and self._is_due(polled.wall_time, landed_at):
            self._quiet_at = polled.wall_time
        if self._quiet_at <= landed_at:
            return KafkaLag(lagging)
        if lagging:
            return KafkaLag(lagging, self._quiet_at)
        silence = self._quiet_at - landed_at
        until = NEVER if silence >= HOLD_ENDS else self._quiet_at + _BACKOFF * silence + _GRACE
        return KafkaLag(lagging, self._quiet_at, until)

    def _follow(self, read: TopicProgress, polled: PolledOffsets) -> None:
        if not self._polls or self._polls[-1][0] != polled.wall_time:
            self._polls.append((polled.wall_time, polled.topics[self._topic].high_watermarks))
        for wall_time, ends in reversed(self._polls):
            drained = [at for at, end in ends.items() if read.offsets.get(at, 0) >= end]
            for partition in drained:
                self._drained_at[partition] = max(self._drained_at.get(partition, 0), wall_time)
            if len(drained) == len(ends):
                break

    def _is_due(self, wall_time: int, landed_at: int) -> bool:
        said = self._quiet_at - landed_at
        return said < HOLD_ENDS and wall_time - landed_at >= max(_QUIET_AFTER, _BACKOFF * said)
