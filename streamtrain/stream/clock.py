"""The stream clock: how far event time has come, whatever a stray record claims."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

RECORDS_CONSULTED = 5
_MAJORITY = RECORDS_CONSULTED // 2 + 1


@dataclass(frozen=True)
class PartitionClock:
    latest: tuple[int, ...] = ()
    time: int | None = None
    """The median of the last five times. None until three records agree that it is so late."""

    def after(self, times: Sequence[int], wall_clock: int) -> "PartitionClock":
        latest = (*self.latest, *times)[-RECORDS_CONSULTED:]
        if len(latest) < _MAJORITY:
            return PartitionClock(latest)
        median = min(sorted(latest)[-_MAJORITY], wall_clock)
        return PartitionClock(latest, median if self.time is None else max(self.time, median))


def stream_clock(clocks: Mapping[int, PartitionClock], active: Collection[int]) -> int | None:
    """The least time of the active partitions, or with none active the greatest of all."""
    times = {partition: clock.time for partition, clock in clocks.items() if clock.time is not None}
    if not active:
        return max(times.values(), default=None)
    if any(partition not in times for partition in active):
        return None
    return min(times[partition] for partition in active)


@dataclass
class Activity:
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
