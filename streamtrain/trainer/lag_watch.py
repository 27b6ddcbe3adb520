"""Tells a quiet topic from a late one, by its offsets, for the servers that follow activity."""

from collections.abc import Callable

from streamtrain.features.aggregates.watermarks import HOLD_ENDS, QUIET_AFTER, Backlogs, KafkaLag
from streamtrain.ingest.offset_poller import PolledOffsets
from streamtrain.ingest.offsets import lags
from streamtrain.records.times import NEVER, SECOND
from streamtrain.store.ingest_log import TopicProgress

# Each word that the topic is quiet costs a log entry, so they come ever more rarely.
_BACKOFF = 3
_GRACE = 5 * SECOND


class LagWatch:
    """Its answer changes rarely on an idle topic, since each change is logged.

    It says that the topic is quiet after 2, 6, 18 seconds and so on, each time for a little longer
    than it will take to say so again. After ten minutes a server would take the topic for silent
    anyway, so that word is the last. One thread at a time may call it.
    """

    def __init__(self, topic: str, latest_poll: Callable[[], PolledOffsets]) -> None:
        self._topic = topic
        self._latest_poll = latest_poll
        self._backlogs = Backlogs()
        self._quiet_at = 0
        self.is_last_word = False
        """For the end of a run with --once, after which nobody will ask Kafka again."""

    def __call__(self, read: TopicProgress) -> KafkaLag:
        polled = self._latest_poll()
        topic = polled.topics[self._topic]
        unread = lags(read, topic)
        self._backlogs.follow(polled.wall_time, topic.high_watermarks, read.offsets)
        lagging = self._backlogs.lagging(filter(unread.get, unread), polled.wall_time)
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

    def _is_due(self, wall_time: int, landed_at: int) -> bool:
        said = self._quiet_at - landed_at
        return said < HOLD_ENDS and wall_time - landed_at >= max(QUIET_AFTER, _BACKOFF * said)
