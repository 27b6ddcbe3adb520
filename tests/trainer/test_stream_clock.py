import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamtrain.records.clock import PartitionClock, stream_clock
from streamtrain.trainer.stream_clock import IdleTracker
from tests.payments import FIRST_HOUR, HOUR, PER_HOUR, make_config, payments
from tests.rig import frauds, labelled_rig, truth
from tests.streaming import commits, send, training, wait_until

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


def test_backlog_holds_the_clock_and_silence_does_not():
    activity, ends, lags = IdleTracker(idle_after_seconds=30), {0: 5, 1: 5}, {0: 0, 1: 2}
    assert activity.active(ends, lags, seen_at=0) == {0, 1}
    assert activity.active(ends, lags, seen_at=30) == {1}
    assert activity.active({0: 6, 1: 5}, lags, seen_at=31) == {0, 1}


def feed_with_labels_an_hour_late(rig, hours):
    for hour in hours:
        rig.report(frauds(payments([hour - 1])) if hour else [], 1, hour + 0.5)
        rig.land(0, [record | {"fraud": None} for record in payments([hour])])
        rig.work()


def strays(hours, count):
    return [
        r | {"payment_id": f"stray{n}", "fraud": None} for n, r in enumerate(payments(hours, count))
    ]


@pytest.mark.parametrize(("hours", "count"), [(range(720, 724), 1), ([12], 50), ([720], PER_HOUR)])
def test_burst_of_wrong_times_matures_no_window_before_its_labels(tmp_path, hours, count):
    rig = labelled_rig(tmp_path, {"label_delay": "2h", "label_horizon": None})
    feed_with_labels_an_hour_late(rig, range(5))
    rig.land(0, strays(hours, count))
    rig.work()
    feed_with_labels_an_hour_late(rig, range(5, 11))
    assert rig.learned() == truth(payments(range(8)))
    assert (rig.state.counts.late, rig.state.counts.expired_labels) == (0, 0)


def test_clock_comes_back_from_a_burst_that_was_believed(tmp_path):
    rig = labelled_rig(
        tmp_path, {"label_delay": "2h", "label_horizon": None}, gate={"label_check": False}
    )
    feed_with_labels_an_hour_late(rig, range(5))
    rig.land(0, strays(range(720, 725), PER_HOUR))
    rig.work()
    assert rig.state.last_plan.window.start == FIRST_HOUR + 721 * HOUR
    rig.restart()
    feed_with_labels_an_hour_late(rig, range(5, 13))

    later = truth(payments(range(5, 10)))
    assert {name: rig.learned()[name] for name in later} == later
    assert rig.state.last_closed.window.start == FIRST_HOUR + 11 * HOUR
    assert rig.commits[-1].scored_by == (rig.commits[-4].version.number,)
    feed_with_labels_an_hour_late(rig, range(724, 729))
    assert rig.state.counts.duplicate == 0


def test_real_silence_ends_once_the_records_after_it_add_up(tmp_path):
    rig = labelled_rig(tmp_path, {"label_delay": "2h"})
    feed_with_labels_an_hour_late(rig, [0, 1, 2, 720, 721])
    assert len(rig.commits) == 3


def test_running_trainer_waits_for_labels_after_wrong_times(tmp_path, kafka, spark):
    window = {"label_delay": "2h", "unlabelled": "negative", "idle_after": "0s"}
    labels = kafka["topic"] + "-labels"
    config = make_config(
        tmp_path, kafka=kafka | {"label_topic": labels}, window=window, schema={"label_time": "at"}
    )

    def send_hours(hours, then=()):
        reports = frauds(payments(hour - 1 for hour in hours if hour))
        send(
            config,
            [{"payment_id": r["payment_id"], "fraud": 1, "at": r["time"]} for r in reports],
            topic=labels,
        )
        send(config, [*(record | {"fraud": None} for record in payments(hours)), *then])

    send_hours(range(4), then=strays(range(720, 724), 1))
    with training(config, spark) as running:
        wait_until(lambda: commits(config), running)
        send_hours(range(4, 8))
        wait_until(lambda: len(commits(config)) == 5, running)
    assert sum(commit.label_check.positives for commit in commits(config)) == len(
        frauds(payments(range(5)))
    )
