from hypothesis import given
from hypothesis import strategies as st

from streamtrain.records.clock import PartitionClock, stream_clock

WALL_CLOCK = 1000


@given(st.lists(st.lists(st.integers(0, 2 * WALL_CLOCK), max_size=8), max_size=10))
def test_partition_time_never_passes_the_wall_clock(batches):
    clock, seen = PartitionClock(), []
    for batch in batches:
        clock = clock.after(batch, WALL_CLOCK)
        seen += [] if clock.time is None else [clock.time]
    assert all(time <= WALL_CLOCK for time in seen)


@given(st.lists(st.integers(0, 100), max_size=12), st.data())
def test_one_stray_record_does_not_move_the_clock(times, data):
    times.insert(data.draw(st.integers(0, len(times))), 900)
    clock = PartitionClock()
    for time in times:
        clock = clock.after([time], WALL_CLOCK)
    assert clock.time is None or clock.time <= 100


def test_stream_clock_is_the_least_active_or_else_the_greatest():
    clocks = {0: PartitionClock(time=10), 1: PartitionClock(time=20), 2: PartitionClock(time=30)}
    assert stream_clock(clocks, {1, 2}) == 20
    assert stream_clock(clocks, ()) == 30
    assert stream_clock(clocks, {2, 3}) is None
