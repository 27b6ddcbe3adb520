"""Verdicts, on a real broker."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from connectors.kafka.admin import Cluster, ensure_topics
from connectors.kafka.consumer import read_range
from streamtrain.errors import ConfigError, Overtaken
from streamtrain.investigation.payment_report import payment_report
from streamtrain.investigation.review_queue import ReviewQueue, queued_payments
from streamtrain.investigation.verdicts import give_verdict, verdict_feed
from streamtrain.investigation.view import StoreView
from streamtrain.records.times import iso, now
from streamtrain.store import verdicts
from streamtrain.store.logs import StoreLogs
from streamtrain.store.verdicts import VerdictGiven, VerdictLog
from tests.console import world
from tests.console.browsing import send_to_review
from tests.payments import COSTS, HOUR, LENIENT, make_config, payments
from tests.rig import Rig

KAFKA = {"bootstrap_servers": "127.0.0.1:1", "topic": "t"}


def view_of(rig):
    return StoreView(rig.config, StoreLogs(rig.store))


def verdict_rig(folder, kafka, records=None, **feed):
    reviews = {"name": "reviews", "topic": f"{kafka['topic']}-reviews"} | feed
    rig = Rig(folder, kafka=kafka | {"topic": "t"}, labels=[reviews], gate=LENIENT)
    ensure_topics(rig.config.kafka.access(), [reviews["topic"]])
    rig.feed([each | {"fraud": None} for each in records or payments([0], 20)])
    return rig


def sent(rig):
    access, [topic] = rig.config.kafka.access(), rig.config.label_topics
    with Cluster(access) as cluster:
        end = cluster.describe(topic).end_offsets[0]
    return [json.loads(r.value) for chunk in read_range(access, topic, 0, 0, end) for r in chunk]


def test_of_consoles_that_race_only_one_side_is_taken(tmp_path, kafka):
    rig, record_id = verdict_rig(tmp_path, kafka), payments([0], 20)[3]["payment_id"]

    def give(number):
        try:
            return give_verdict(view_of(rig), VerdictLog(rig.store), record_id, number % 2 == 1, 0)
        except Overtaken:
            return None

    with ThreadPoolExecutor(6) as consoles:
        taken = [verdict.is_fraud for verdict in consoles.map(give, range(6)) if verdict]
    assert taken in ([True] * 3, [False] * 3)
    assert {record["fraud"] for record in sent(rig)} == {int(taken[0])}


@pytest.mark.parametrize(
    "feed",
    [
        {"id": "case.payment", "field": "case.verdict", "values": {"stolen": 1, "ok": 0}},
        {"time": "at", "time_unit": "ms"},
        {"time": "on", "time_format": "%d/%m/%Y", "time_zone": "Asia/Tokyo"},
        {"default": 1},
    ],
)
def test_each_change_of_mind_is_read_back_whatever_the_feeds_spelling(tmp_path, kafka, feed):
    rig, record_id = verdict_rig(tmp_path, kafka, **feed), payments([0], 20)[-1]["payment_id"]
    log, seen = VerdictLog(rig.store), 0
    for word in ("good", "fraud", "good"):
        seen = give_verdict(view_of(rig), log, record_id, word == "fraud", seen).number
        rig.land(0, sent(rig)[-1:], *rig.config.label_topics)
        assert payment_report(view_of(rig), record_id).event.outcome == word
    assert give_verdict(view_of(rig), log, record_id, False, 0).number == seen
    assert len(sent(rig)) == 3


def test_verdict_on_a_live_stream_is_timed_now_though_the_trainer_is_behind(tmp_path, kafka):
    record = payments([0], 1)[0] | {"time": iso(now() - HOUR)}
    rig, began = verdict_rig(tmp_path, kafka, [record]), now()
    verdict = give_verdict(view_of(rig), VerdictLog(rig.store), record["payment_id"], True, 0)
    assert began <= verdict.time <= now()


def test_verdicts_go_to_the_reviewers_feed_and_never_to_one_that_cannot_say_good(tmp_path):
    def feed_of(labels, **console):
        window = {"unlabelled": "negative", "label_horizon": "1d"}
        config = make_config(tmp_path, kafka=KAFKA, window=window, labels=labels, console=console)
        return verdict_feed(config).name

    assert feed_of([world.DISPUTES, world.REVIEWS]) == "reviews"
    assert feed_of([world.DISPUTES, world.REVIEWS], verdict_feed="disputes") == "disputes"
    for unfit in ({"values": {"stolen": 1}}, {"envelope": "debezium"}, {"topic": "~"}):
        with pytest.raises(ConfigError, match="can say both"):
            feed_of([world.REVIEWS | unfit])
    with pytest.raises(ConfigError, match="did you mean reviews"):
        feed_of([world.REVIEWS], verdict_feed="review")


def test_queue_has_the_unlabelled_reviews_and_takes_an_unknown_amount_for_a_large_one(tmp_path):
    rig = Rig(tmp_path, schema={"amount": "amount"}, decision={"costs": COSTS}, gate=LENIENT)
    rig.feed(payments(range(3)))
    send_to_review(rig, 'merchant == "odd"')
    usual = payments([3], 1)[0] | {"merchant": "odd", "fraud": None}
    amounts = {"free": 0, "small": 30, "unknown": None, "disputed": 30}
    held = [usual | {"payment_id": name, "amount": amount} for name, amount in amounts.items()]
    rig.feed([*held, held[1], held[3] | {"fraud": 1, "reported_at": usual["time"]}])
    view, nothing = view_of(rig), VerdictLog(rig.store).refresh()
    queue = queued_payments(view, ReviewQueue().waiting(view, nothing), nothing)
    assert [each.id for each in queue] == ["unknown", "small", "free"]
    assert queue[1].expected_loss == pytest.approx(queue[1].score * (15 + 30))


def test_state_keeps_only_the_latest_verdicts(tmp_path, monkeypatch):
    monkeypatch.setattr(verdicts, "VERDICTS_KEPT", 3)
    log = VerdictLog(Rig(tmp_path).store)
    for payment in (1, 2, 3, 1, 2**64 - 1):
        assert log.try_append(VerdictGiven(payment, True, 0, "ana"))
    log.save_snapshot(every=1)
    assert list(VerdictLog(log.store).latest_snapshot().standing) == [3, 1, 2**64 - 1]
