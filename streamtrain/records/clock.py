"""The stream clock: how far event time has come, whatever a stray record claims."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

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
        # It may go back, or a burst of wrong times would move it for good.
        return PartitionClock(latest, min(sorted(latest)[-_MAJORITY], wall_clock))


def stream_clock(clocks: Mapping[int, PartitionClock], active: Collection[int]) -> int | None:
    """The least time of the active partitions, or with none active the greatest of all."""
    times = {partition: clock.time for partition, clock in clocks.items() if clock.time is not None}
    if not active:
        return max(times.values(), default=None)
    if any(partition not in times for partition in active):
        return None
    return min(times[partition] for partition in active)
