"""How far activity has seen the stream, and so the moment at which a server may read it.

Time that has not been seen is not silence. A burst that went on unseen would look as if it had
ended, so a server that is behind stops its clock where its payments end. Only Kafka's offsets
tell a quiet topic from a late one. Until they say that it is quiet, a topic is late.
"""

from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from statistics import median_low

from streamtrain.records.clock import RECORDS_CONSULTED
from streamtrain.records.times import MINUTE, SECOND, now
from streamtrain.store.activity import ReadProgress, Watermark
from streamtrain.store.ingest_log import LastValid, TopicProgress

LONGEST_HOLD = 5 * MINUTE
"""A server's clock stands still for so long, and then catches up in as long again.

So an outage of hours does not keep blocking the keys that were busy as it began.
"""
HOLD_ENDS = 2 * LONGEST_HOLD

LAGGING_AFTER = 2 * SECOND
"""A record may wait so long to be read before its partition is said to lag."""
QUIET_AFTER = 2 * SECOND
"""With the time that a payment takes to land, this is within the default activity.lag."""

_POLLS_KEPT = 64
# Clocks that are set right differ by less.
_CLOCK_TOLERANCE = 5 * SECOND
# A partition that has been idle for longer may end in wrong times, which nothing would replace.
_RECENT = MINUTE


@dataclass(frozen=True)
class KafkaLag:
    """What the broker's offsets show. Times are the reader's wall clock's."""

    lagging: Mapping[int, int]
    """The partitions with a backlog, each with when it last had none, or 0."""
    quiet_at: int = 0
    """When everything had been read, if no payment has come since."""
    quiet_until: int = 0


class Backlogs:
    """When each of a topic's partitions was last known to have no backlog."""

    def __init__(self) -> None:
        self.drained_at: dict[int, int] = {}
        """For each partition, the wall time of the latest poll whose offsets have all been read."""
        self._polls: deque[tuple[int, Mapping[int, int]]] = deque(maxlen=_POLLS_KEPT)

    def follow(self, polled_at: int, ends: Mapping[int, int], reached: Mapping[int, int]) -> None:
        if not self._polls or self._polls[-1][0] != polled_at:
            self._polls.append((polled_at, ends))
        for wall_time, own in reversed(self._polls):
            drained = [at for at, end in own.items() if reached.get(at, 0) >= end]
            for partition in drained:
                self.drained_at[partition] = max(self.drained_at.get(partition, 0), wall_time)
            if len(drained) == len(own):
                break

    def lagging(self, partitions: Iterable[int], polled_at: int) -> dict[int, int]:
        """As `KafkaLag` has them."""
        times = {partition: self.drained_at.get(partition, 0) for partition in partitions}
        return {at: time for at, time in times.items() if polled_at - time > LAGGING_AFTER}


def progress_of(read: TopicProgress, kafka: KafkaLag | None) -> ReadProgress | None:
    """Without word from Kafka, any partition may have a backlog. None before the first payment."""
    marks = {partition: _watermark(read, partition) for partition in read.clocks}
    marks = {partition: mark for partition, mark in marks.items() if mark.times}
    if not marks:
        return None
    kafka = kafka or KafkaLag(lagging=dict.fromkeys(marks, 0))
    newest = _merged(marks.values())
    lagging = [
        _silent_until(marks.get(partition) or _as_it_was(newest, drained_at), drained_at)
        for partition, drained_at in kafka.lagging.items()
    ]
    return ReadProgress(
        newest=_silent_until(newest, kafka.quiet_at),
        slowest=min(lagging, key=lambda mark: mark.median + mark.silence, default=None),
        quiet_until=kafka.quiet_until,
    )


def newest_time(mark: Watermark, request_time: int) -> int:
    """Its latest payment's time. A few that are dated after the request are not believed."""
    limit = request_time + _CLOCK_TOLERANCE
    for time in reversed(mark.times):
        if time <= limit or time == mark.median:
            break
    return time


def latest_believed(mark: Watermark | None) -> int:
    """A request that is dated later is read as of this time, or it could outrun any count."""
    return max(now(), newest_time(mark, mark.median) if mark else 0) + _CLOCK_TOLERANCE


def readable_moment(mark: Watermark, request_time: int, lag: int) -> int:
    """The request's own moment, or an earlier one if the watermark is short of it."""
    moment = request_time - lag
    if moment <= mark.median:
        return moment
    newest = newest_time(mark, request_time)
    seen = newest + mark.silence
    # Within the usual gap between payments, none is overdue.
    if moment <= max(seen, newest + _usual_gap(mark)):
        return moment
    unseen = moment - seen
    held = max(min(unseen, HOLD_ENDS - unseen), 0)
    return moment - held


def _usual_gap(mark: Watermark) -> int:
    gaps = [later - earlier for earlier, later in pairwise(mark.times)]
    return median_low(gaps) if gaps else 0


def _watermark(read: TopicProgress, partition: int) -> Watermark:
    """Without the few times that were ahead of the wall clock when they landed."""
    landed_at = read.last_valid.get(partition, LastValid()).wall_time
    times = sorted(read.clocks[partition].latest)
    limit = max(landed_at + _CLOCK_TOLERANCE, median_low(times or [0]))
    return Watermark(tuple(time for time in times if time <= limit), landed_at)


def _merged(marks: Iterable[Watermark]) -> Watermark:
    marks = list(marks)
    landed_at = max(mark.landed_at for mark in marks)
    recent = (mark for mark in marks if mark.landed_at >= landed_at - _RECENT)
    times = sorted(time for mark in recent for time in mark.times)
    return Watermark(tuple(times[-RECORDS_CONSULTED:]), landed_at)


def _as_it_was(newest: Watermark, wall_time: int) -> Watermark:
    """Stands in for a partition that has had no payment: about where the others were by then."""
    since = max(newest.landed_at - wall_time, 0)
    return Watermark(tuple(time - since for time in newest.times), newest.landed_at - since)


def _silent_until(mark: Watermark, wall_time: int) -> Watermark:
    return Watermark(mark.times, mark.landed_at, max(wall_time - mark.landed_at, 0))
