"""A row's columns follow from what happened up to its time less the lag, and from nothing else."""

import time
from itertools import count, product
from math import nan

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamtrain.features.aggregates.event_log import record_type
from streamtrain.features.aggregates.reports import spells, timed
from streamtrain.labels.rules import HINDSIGHT, LabelRules
from streamtrain.records.times import iso
from streamtrain.serving.activity import published
from streamtrain.store.backends import MemoryStore
from streamtrain.store.events import COPY, EVENT, REPORTED, as_type
from tests.features.plain import DAY, Following, Paid, plain_columns, stored_columns
from tests.payments import FIRST_HOUR
from tests.rig import Rig

DELAY = 3600
ENTITIES = {"shop": ["shop"], "card": ["card"], "device": ["device"]}


def instant(second):
    return FIRST_HOUR + second * 1_000_000


def activity_rig(folder, **changes):
    return Rig(
        folder,
        store=MemoryStore(),
        kafka={"label_topic": "labels"},
        schema={
            "features": ["amount"],
            "categorical": [],
            "amount": "amount",
            "entities": ENTITIES,
        },
        window={"label_delay": f"{DELAY}s", "label_horizon": "400d"},
        **changes,
    )


def record(name, paid):
    amount = paid.amount if paid.amount == paid.amount else None
    return {"payment_id": str(name), "time": iso(instant(paid.time)), "amount": amount} | paid.keys


def assert_same(found, expected):
    assert found == pytest.approx(expected, rel=1e-4, abs=1e-3, nan_ok=True)


seconds = st.one_of(
    st.integers(0, 20),
    st.integers(0, 3 * DELAY),
    st.integers(0, 140).map(lambda days: days * DAY + 7),
)
keys = st.fixed_dictionaries({name: st.sampled_from(["a", "a", "b", None]) for name in ENTITIES})
amounts = st.sampled_from([5.0, 80.0, nan, -75.0])
labels = st.lists(st.tuples(seconds, st.sampled_from([1, 1, 0])), max_size=3)
lags = st.sampled_from([5, 1, 12, 900, 2 * DELAY])
histories = st.lists(st.builds(Paid, seconds, keys, amounts, labels), min_size=1, max_size=12)


def times_of_forgetting_too_soon(history, landed):
    """The manual's one exception: a late payment does not bring back what the sums have forgotten.

    So they may not pass the time at which they would forget a payment that one to come follows.
    """
    to_come = [paid for name, paid in enumerate(history) if name not in landed]
    for earlier, later in product((history[name] for name in landed), to_come):
        shared = sum(key is not None and key == later.keys[e] for e, key in earlier.keys.items())
        for silence in [90 * DAY, 30 * DAY][:shared]:
            if 0 <= later.time - earlier.time <= silence:
                yield earlier.time + silence


@settings(max_examples=35)
@given(history=histories, asked=st.builds(Paid, seconds, keys, amounts), lag=lags, data=st.data())
def test_no_later_event_changes_a_rows_columns_in_any_order_of_arrival(
    tmp_path_factory, history, asked, lag, data
):
    rig = activity_rig(tmp_path_factory.mktemp("activity"), activity={"lag": f"{lag}s"})
    server, events = Following(rig.store, rig.config), []
    for name, paid in enumerate(history):
        paid.reported = [(paid.time + after, label) for after, label in paid.reported]
        events += [("t", record(name, paid))] * (1 + name % 2)
        told = ({"fraud": y, "reported_at": iso(instant(t))} for t, y in paid.reported)
        events += [("labels", {"payment_id": str(name)} | each) for each in told]
    landed = set()
    for topic, sent in data.draw(st.permutations(events)):
        rig.land(0, [sent], topic)
        if topic == "t":
            landed.add(int(sent["payment_id"]))
        if (then := data.draw(st.sampled_from(["wait", "publish", "settle"]))) == "settle":
            latest = min([asked.time, *times_of_forgetting_too_soon(history, landed)])
            rig.publisher.checkpoint(instant(data.draw(st.integers(0, latest))))
        elif then == "publish":
            rig.publisher.publish()
            server.follower.poll()
    rig.publisher.publish()

    past = [paid for paid in history if paid.time <= asked.time - lag]
    expected = plain_columns(asked, past, lag, DELAY)
    assert_same(server.columns(asked.keys, instant(asked.time), asked.amount), expected)
    assert_same(stored_columns(rig.logs, rig.config, record("asked", asked)), expected)
    # Once all is settled, an old row still gets nothing from its future.
    rig.publisher.checkpoint(instant(200 * DAY))
    assert_same(stored_columns(rig.logs, rig.config, record("asked", asked)), expected)
    last = server.columns(asked.keys, instant(asked.time))["activity.card.seconds_since_last"]
    assert not last < 0


def paid_on(*days):
    return [Paid(day * DAY, dict.fromkeys(ENTITIES, "a"), 5.0 + day) for day in days]


def assert_columns_follow(rig, history):
    [asked] = paid_on(max(paid.time for paid in history) // DAY + 1)
    expected = plain_columns(asked, history, 5, DELAY)
    server = Following(rig.store, rig.config)
    assert_same(server.columns(asked.keys, instant(asked.time), asked.amount), expected)
    assert_same(stored_columns(rig.logs, rig.config, record("asked", asked)), expected)


def test_batch_of_only_a_late_payment_hides_no_ripe_one_from_a_server(tmp_path):
    rig = activity_rig(tmp_path)
    history = paid_on(5, 0)
    for name, paid in enumerate(history):
        rig.land(0, [record(name, paid)])
        rig.publisher.publish()
    assert_columns_follow(rig, history)


@pytest.mark.parametrize(
    ("earlier", "late"),
    [
        ((0, 70), (0,)),
        ((0, 70), (1,)),
        ((0, 40), (20,)),
        ((50,), (0, 25)),
        ((40,), (0, 25, 28, 50)),
        ((5, 70), (0,)),
    ],
)
def test_late_payments_find_their_place_among_a_pairs_silences(tmp_path, earlier, late):
    """They land apart from the others, which a server does not add up again for so few."""
    rig, batches = activity_rig(tmp_path), [paid_on(*earlier * 30), paid_on(*late)]
    server, names = Following(rig.store, rig.config), count()
    for batch in batches:
        rig.land(0, [record(next(names), paid) for paid in batch])
        rig.publisher.publish()
        server.follower.poll()
    history = [*batches[0], *batches[1]]
    for asked in paid_on(*(day + 1 for day in (*earlier, *late))):
        past = [paid for paid in history if paid.time < asked.time]
        expected = plain_columns(asked, past, 5, DELAY)
        found = server.columns(asked.keys, instant(asked.time), asked.amount)
        partners = [name for name in expected if ".new_" in name]
        assert partners
        assert_same(*({name: each[name] for name in partners} for each in (found, expected)))


@pytest.mark.parametrize("days", [(20, 0, 40), (50, 0, 100)], ids=["a pair", "a key"])
def test_very_late_payment_counts_when_it_lands_beside_a_fresh_one(tmp_path, days):
    rig = activity_rig(tmp_path)
    settled, *others = history = paid_on(*days)
    rig.land(0, [record("settled", settled)])
    rig.publisher.checkpoint(instant(settled.time + DAY))
    rig.land(0, [record(name, paid) for name, paid in enumerate(others)])
    rig.publisher.publish()
    assert_columns_follow(rig, history)
    rig.publisher.checkpoint(instant(others[-1].time + DAY // 2))
    assert_columns_follow(rig, history)


@given(st.lists(st.tuples(st.integers(1, 6), st.sampled_from([0, 1]), st.booleans()), max_size=6))
def test_report_stands_exactly_while_the_label_function_says_fraud(told):
    events = np.zeros(len(told), record_type("labels", 1))
    for at, (second, label, is_reported) in enumerate(told):
        own = events[at : at + 1]
        own["time"], own["label"] = second * 10**6, label
        own["stated"] = own["time"]
        own["kind"], own["offset"] = (REPORTED, 0) if is_reported else (COPY, at)
    reports, until = spells(timed(events, 0), ())
    rules = LabelRules(1, 0, 0, False, True, 1)
    for moment in range(0, 7 * 10**6, 10**6):
        known = as_type(events[events["time"] <= moment], EVENT)
        [label] = rules.label_at(np.zeros(1, known.dtype), known, HINDSIGHT)
        assert ((reports["time"] <= moment) & (moment < until)).sum() == (label == 1)


def new_cards(numbers, second):
    alone = {"shop": None, "device": None}
    return [record(f"{second}-{n}", Paid(second, alone | {"card": f"c{n}"}, 1.0)) for n in numbers]


def test_flood_of_new_keys_is_bounded_and_spares_the_regulars(tmp_path):
    rig = activity_rig(tmp_path, retention={"entity_keys": 1000})
    server, regular = Following(rig.store, rig.config), {"card": "c0", "shop": None, "device": None}
    for hour in range(1, 20):
        rig.land(0, new_cards([0, *range(500 * hour, 500 * (hour + 1))], hour * 3600))
        rig.publisher.checkpoint(instant((hour + 1) * 3600))
        count = server.columns(regular, instant((hour + 1) * 3600))["activity.card.count_30d"]
        assert count == pytest.approx(hour, rel=0.02)
        served = server.follower.served.activity.state.checkpoint.runs.values()
        assert max(sum(run.rows for run in runs) for runs in served) <= 1250
    sums = rig.logs.ingest.state.catalog.activity.checkpoint
    assert max(sums.evicted.values()) == 19 * 500 + 1 - 1000


def test_server_falls_behind_and_says_so_when_the_trainer_cannot_settle(tmp_path, monkeypatch):
    monkeypatch.setattr(published, "MOST_PENDING", 150)
    rig = activity_rig(tmp_path)
    server, card = Following(rig.store, rig.config), {"card": "c1", "shop": None, "device": None}

    def count():
        return round(server.columns(card, instant(4 * 3600))["activity.card.count_30d"])

    for hour in (1, 2, 3):
        rig.land(0, new_cards(range(100), hour * 3600))
        rig.publisher.publish()
        assert count() == 1
    following = server.follower.served.activity
    following.note_request(instant(3 * 3600))
    began = time.monotonic()
    monkeypatch.setattr(time, "monotonic", lambda: began + 65)
    assert following.seconds_behind() == pytest.approx(60, abs=1)
    rig.publisher.checkpoint(instant(3 * 3600))
    assert (count(), following.seconds_behind()) == (3, 0)


def test_busy_window_is_settled_in_parts_before_it_closes(tmp_path, monkeypatch):
    monkeypatch.setattr("streamtrain.features.aggregates.publisher.CHECKPOINT_EVENTS", 100)
    rig = activity_rig(tmp_path)
    for second in range(0, 3000, 100):
        rig.land(0, new_cards(range(20), second))
        rig.work()
    assert rig.logs.ingest.state.catalog.activity.checkpoint.through >= instant(2300)
    assert rig.state.progress.last_closed is None


def test_micro_batch_costs_its_own_keys_however_many_there_are(tmp_path, monkeypatch):
    def bytes_moved(cards):
        rig = activity_rig(tmp_path / str(cards))
        server, moved = Following(rig.store, rig.config), []
        rig.land(0, new_cards(range(cards), 0))
        rig.publisher.checkpoint(instant(3 * 3600))
        for second in (4 * 3600, 4 * 3600 + 1):
            moved.clear()
            rig.land(0, new_cards(range(20), second))
            rig.publisher.publish()
            server.follower.poll()
            read, write = rig.store.get, rig.store.create
            rig.store.get = lambda path, read=read: moved.append(len(found := read(path))) or found
            rig.store.create = lambda p, c, write=write: moved.append(len(c)) or write(p, c)
        return sum(moved)

    assert 0 < bytes_moved(20_000) < 1.1 * bytes_moved(200)
