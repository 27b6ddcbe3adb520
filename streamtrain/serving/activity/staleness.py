"""How far a server's activity is behind the payments that it scores, and whether clocks agree."""

import threading
import time
from collections import deque
from statistics import median
from typing import NamedTuple

from streamtrain.features.aggregates.watermarks import newest_time
from streamtrain.records.times import EARLIEST, SECOND, now
from streamtrain.store.activity import ReadProgress

# Requests are sampled, about one for each such stretch of their own times.
_SAMPLE_EVERY = SECOND // 2
_MOST_AWAITED = 1200
# The trainer takes a few seconds to say that a partition lags, so requests are kept that long.
_KEPT_FOR = 5 * SECOND
_SKEWS_KEPT = 15
_SKEWS_NEEDED = 3
_SKEW_SECONDS = 60
# On a quiet topic, requests that stop for so long were tests that will never be sent to it.
_FORGET_SECONDS = 30


class _AwaitedPayment(NamedTuple):
    time: int
    arrived: float
    """On the monotonic clock."""


class Staleness:
    """A scored payment is on its way through the topic, so its delay says how far behind we are.

    Any thread may use it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._progress: ReadProgress | None = None
        self._awaited: deque[_AwaitedPayment] = deque()
        """Those that the slowest partition may not have reached, the oldest first."""
        self._reached = EARLIEST
        self._latest = _AwaitedPayment(0, 0)
        self._sampled_time = 0
        self._skews: deque[tuple[float, int]] = deque(maxlen=_SKEWS_KEPT)

    def follow(self, progress: ReadProgress | None) -> None:
        with self._lock:
            self._forget_tests()
            self._progress = progress
            self._drop_reached()

    def note_request(self, event_time: int) -> None:
        if abs(event_time - self._sampled_time) < _SAMPLE_EVERY:
            return
        with self._lock:
            self._sampled_time = event_time
            self._forget_tests()
            wall_time = now()
            self._latest = _AwaitedPayment(
                min(event_time, self._horizon(wall_time)), time.monotonic()
            )
            due = self._awaited[-1].time + _SAMPLE_EVERY if self._awaited else EARLIEST
            if self._latest.time >= due and len(self._awaited) < _MOST_AWAITED:
                self._awaited.append(self._latest)
            self._drop_reached()
            if self._progress:
                skew = _skew(self._progress, event_time, wall_time)
                self._skews.append((self._latest.arrived, skew))

    def seconds_behind(self, lag: int) -> float:
        """Past the lag. Records that are dated ahead count, since a request cannot see them."""
        with self._lock:
            self._forget_tests()
            waited = self._seconds_waited()
        return max(max(waited, self.skew_seconds()) - lag / SECOND, 0)

    def skew_seconds(self) -> float:
        """How far records' times are ahead of requests'. A few odd requests do not move it."""
        since = time.monotonic() - _SKEW_SECONDS
        with self._lock:
            skews = [skew for arrived, skew in self._skews if arrived >= since]
        return median(skews) / SECOND if len(skews) >= _SKEWS_NEEDED else 0

    def _seconds_waited(self) -> float:
        oldest = next((each for each in self._awaited if each.time > self._reached), None)
        if oldest is None:
            return 0
        if self._is_quiet():
            # Kafka has nothing unread, so only further requests show that payments are missing.
            return self._latest.arrived - oldest.arrived
        # A replay's times run faster than the wall clock.
        by_their_times = (self._latest.time - oldest.time) / SECOND
        return max(time.monotonic() - oldest.arrived, by_their_times)

    def _is_quiet(self) -> bool:
        return self._progress is not None and now() < self._progress.quiet_until

    def _forget_tests(self) -> None:
        if self._is_quiet() and time.monotonic() - self._latest.arrived > _FORGET_SECONDS:
            self._awaited.clear()

    def _drop_reached(self) -> None:
        if (progress := self._progress) is None:
            return
        latest = max(self._latest.time, self._awaited[-1].time if self._awaited else EARLIEST)
        reached = newest_time(progress.newest, latest)
        if slowest := progress.slowest:
            reached = min(reached, newest_time(slowest, latest) + slowest.silence)
        self._reached = reached
        while self._awaited and self._awaited[0].time <= reached - _KEPT_FOR:
            self._awaited.popleft()

    def _horizon(self, wall_time: int) -> int:
        """The present on the records' clock. A request that is dated later would never be met."""
        newest = self._progress.newest if self._progress else None
        return wall_time + max(newest.median - newest.landed_at, 0) if newest else wall_time


def _skew(progress: ReadProgress, event_time: int, wall_time: int) -> int:
    newest = progress.newest
    if newest.median > event_time:
        return newest.median - event_time
    if progress.slowest:
        return 0  # a backlog's records are old whatever their clock
    records_now = newest.times[-1] + wall_time - newest.landed_at
    return min(records_now - event_time, 0)
