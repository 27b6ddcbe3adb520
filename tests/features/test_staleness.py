"""A server that is behind reads activity as of what it has seen, and says how far that is."""

import time
from itertools import count, pairwise
from math import exp, nan
from types import SimpleNamespace

import pytest

from connectors.kafka.admin import Topic
from streamtrain.features.aggregates.publisher import Publisher
from streamtrain.ingest.offset_poller import PolledOffsets
from streamtrain.records.times import SECOND, iso
from streamtrain.serving.activity import staleness
from streamtrain.trainer.lag_watch import LagWatch
from tests.features.plain import Paid, plain_columns
from tests.features.shops import SHOPS, at_shops
from tests.payments import FIRST_HOUR, HOUR, LENIENT
from tests.rig import Rig
from tests.servers import serving

START = (FIRST_HOUR + 4 * HOUR) // SECOND
LAG = 5


class Pipeline:
    """A trainer and a server on a clock that the test moves. Times are seconds after START."""

    def __init__(self, folder, patch, partitions):
        self.second = 0
        patch.setattr(time, "time_ns", lambda: round((START + self.second) * 1e9))
        patch.setattr(staleness, "time", SimpleNamespace(monotonic=lambda: 1000 + self.second))
        self.rig = Rig(folder, schema=SHOPS, window={"label_delay": "0s"}, gate=LENIENT)
        self.rig.feed(at_shops(range(3)))
        self.unread = {partition: [] for partition in range(partitions)}
        self.stuck = set()
        self.is_trainer_up = True
        self.landed = []
        self._ids = count()
        workers = self.rig.scheduler.learner.workers
        watch = LagWatch("t", self._poll)
        self._publisher = Publisher(self.rig.config, self.rig.logs, workers, kafka_lag=watch)

    def payment(self, shop, ahead=0):
        when = iso(round((START + self.second + ahead) * SECOND))
        return {"payment_id": f"n{next(self._ids)}", "time": when, "shop": shop, "amount": 20}

    def send(self, shop, partition=0, ahead=0):
        paid = Paid(START + self.second + ahead, {"shop": shop}, 20)
        self.unread[partition].append((self.payment(shop, ahead), paid))

    def run(self, seconds, each_second=lambda: None):
        for _ in range(seconds):
            self.second += 1
            each_second()
            if self.is_trainer_up:
                self._ingest()

    def ask(self, shop, ahead=0):
        self.client.follower.poll()
        answer = self.client.post("/predict?columns=true", self.payment(shop, ahead))[1]
        columns = {name: nan if n is None else n for name, n in answer["columns"].items()}
        return answer | {"columns": columns}

    def columns_at(self, shop, moment):
        """As the manual defines them, of what has landed."""
        asked = Paid(START + moment + LAG, {"shop": shop}, 20)
        columns = plain_columns(asked, self.landed, LAG, 0)
        return pytest.approx(columns, rel=1e-4, abs=1e-3, nan_ok=True)

    def behind(self):
        self.client.follower.poll()
        return self.client.metric("activity_behind_seconds")

    def _ingest(self):
        for partition in self.unread.keys() - self.stuck:
            self.rig.land(partition, [record for record, _ in self.unread[partition]])
            self.landed += [paid for _, paid in self.unread[partition]]
            self.unread[partition] = []
        self._publisher.publish()

    def _poll(self):
        read = self.rig.logs.ingest.state.progress("t").offsets
        ends = {at: read.get(at, 0) + len(unread) for at, unread in self.unread.items()}
        topic = Topic(None, dict.fromkeys(ends, 0), ends)
        return PolledOffsets({"t": topic}, self.second, (START + self.second) * SECOND)


@pytest.fixture
def pipeline(tmp_path, monkeypatch):
    pipeline = Pipeline(tmp_path, monkeypatch, partitions=3)
    with serving(pipeline.rig.config) as pipeline.client:
        yield pipeline


def as_of(second):
    return iso((START + second) * SECOND)


@pytest.mark.parametrize("delay", [8, 15, 60, 300])
@pytest.mark.parametrize("fault", ["trainer down", "backlog"])
def test_late_pipeline_gives_the_columns_of_the_newest_moment_seen(pipeline, delay, fault):
    pipeline.run(30, lambda: pipeline.send("burst"))
    pipeline.is_trainer_up = fault != "trainer down"
    pipeline.stuck = {0}
    pipeline.run(delay, lambda: pipeline.send("burst"))
    answer = pipeline.ask("burst")
    assert answer["columns"] == pipeline.columns_at("burst", 30)
    assert answer["activity_as_of"] == as_of(30)

    pipeline.is_trainer_up = True
    pipeline.stuck = set()
    pipeline.run(1)
    answer = pipeline.ask("burst")
    assert answer["columns"] == pipeline.columns_at("burst", pipeline.second - LAG)
    assert "activity_as_of" not in answer


def test_quiet_topic_gives_exact_columns_for_a_few_log_entries(pipeline):
    pipeline.run(30, lambda: pipeline.send("burst"))
    entries = pipeline.rig.logs.ingest.state.entries
    for seconds in [1] * 70 + [25] * 60:
        pipeline.run(seconds)
        answer = pipeline.ask("burst")
        assert answer["columns"] == pipeline.columns_at("burst", pipeline.second - LAG)
        assert "activity_as_of" not in answer
    assert pipeline.rig.logs.ingest.state.entries - entries == 7
    pipeline.run(1800)
    assert pipeline.rig.logs.ingest.state.entries - entries == 7


def test_silence_counts_only_as_far_as_a_dead_trainer_saw_it(pipeline):
    pipeline.run(30, lambda: pipeline.send("burst"))
    pipeline.run(6)
    pipeline.is_trainer_up = False
    pipeline.run(60)
    assert pipeline.ask("burst")["columns"] == pipeline.columns_at("burst", 36)


def test_long_outage_lets_a_busy_key_cool_gradually(pipeline):
    pipeline.run(30, lambda: pipeline.send("burst"))
    pipeline.is_trainer_up = False
    counts = []
    for _ in range(20):
        pipeline.run(60)
        counts.append(pipeline.ask("burst")["columns"]["activity.shop.count_10m"])
    assert counts[:5] == [counts[0]] * 5
    assert all(1 > later / earlier >= exp(-0.201) for earlier, later in pairwise(counts[4:]))
    pipeline.run(3 * 3600)
    assert pipeline.ask("burst")["columns"] == pipeline.columns_at("burst", pipeline.second - LAG)


def test_stuck_partition_holds_back_its_own_keys_and_hides_no_others_burst(pipeline):
    pipeline.run(30, lambda: pipeline.send("stuck", 0))
    pipeline.stuck = {0}

    def both():
        pipeline.send("stuck", 0)
        pipeline.send("flowing", 1)

    pipeline.run(20, both)
    pipeline.send("once", 1)
    pipeline.run(40, both)
    assert pipeline.ask("stuck")["columns"] == pipeline.columns_at("stuck", 30)
    for shop in ("flowing", "once"):
        assert pipeline.ask(shop)["columns"] == pipeline.columns_at(shop, 90 - LAG)


def test_payment_dated_ahead_does_not_pass_for_progress(pipeline):
    pipeline.run(30, lambda: pipeline.send("burst"))
    pipeline.send("other", ahead=8 * 3600)
    pipeline.run(1)
    pipeline.is_trainer_up = False
    pipeline.run(20, lambda: pipeline.ask("burst"))
    assert pipeline.ask("burst")["columns"] == pipeline.columns_at("burst", 30)
    assert pipeline.behind() == pytest.approx(20 - LAG, abs=1)


@pytest.mark.parametrize("has_had_payments", [True, False])
def test_metric_follows_the_slowest_partition_and_not_an_idle_one(pipeline, has_had_payments):
    def pay(*partitions):
        pipeline.ask("shop")
        for partition in partitions:
            pipeline.send("shop", partition)

    if has_had_payments:
        pipeline.run(5, lambda: pay(0, 1))
    pipeline.run(40, lambda: pay(0))
    assert pipeline.behind() == 0
    pipeline.stuck = {1}
    pipeline.run(40, lambda: pay(0, 1))
    assert pipeline.behind() == pytest.approx(40 - LAG, abs=1)
    pipeline.stuck = set()
    pipeline.run(1)
    assert pipeline.behind() == 0


def test_metric_holds_steady_while_payments_reach_kafka_late(pipeline):
    def pay():
        pipeline.ask("shop")
        pipeline.send("shop", ahead=-15)

    pipeline.run(20, pay)
    for _ in range(20):
        pipeline.run(1, pay)
        assert pipeline.behind() == pytest.approx(15 - LAG, abs=1)
    assert pipeline.ask("shop")["columns"]["activity.shop.seconds_since_last"] == 0


def test_quiet_topic_is_behind_only_while_scored_payments_keep_missing_it(pipeline):
    pipeline.run(5, lambda: pipeline.send("shop"))
    pipeline.run(10)
    pipeline.ask("a test")
    for _ in range(6):
        pipeline.run(10)
        assert pipeline.behind() == 0
    pipeline.run(40, lambda: pipeline.ask("never sent"))
    assert pipeline.behind() == pytest.approx(40 - LAG, abs=1)


@pytest.mark.parametrize(
    ("records", "requests"), [(3600, 0), (-3600, 0), (0, 3600), (0, -3600), (3600, 3600), (0, 0)]
)
def test_skew_between_the_clocks_of_records_and_requests_shows(pipeline, records, requests):
    def pay():
        pipeline.send("shop", ahead=records)
        pipeline.ask("shop", ahead=requests)

    pipeline.run(30, pay)
    pipeline.ask("an old retry", ahead=-9000)
    skew = pipeline.client.metric("activity_clock_skew_seconds")
    assert skew == pytest.approx(records - requests, abs=5)
    if records >= requests:
        assert pipeline.behind() == pytest.approx(records - requests, abs=10)


def test_outage_shows_when_records_and_requests_are_both_dated_ahead(pipeline):
    pipeline.run(10, lambda: pipeline.send("shop", ahead=3600))
    pipeline.is_trainer_up = False
    pipeline.run(40, lambda: pipeline.ask("shop", ahead=3600))
    assert pipeline.behind() == pytest.approx(40 - LAG, abs=3)
