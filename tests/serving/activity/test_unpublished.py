"""However a server's reading and the trainer's work fall, each event counts once.

The topics are lists here. tests/serving/kafka has a real broker.
"""

from collections import defaultdict
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from connectors.kafka.tail import Turn
from streamtrain.maintenance.erase import erase_records
from streamtrain.records.json_text import encode_json
from streamtrain.records.times import MINUTE, SECOND, iso, now
from streamtrain.serving.activity import published, served
from streamtrain.serving.kafka.event_reader import EventParser
from streamtrain.store.backends import MemoryStore
from tests.features.plain import Following
from tests.features.story import DECLINES, FAILURES, LOGINS, SETTINGS, story_rig
from tests.payments import FIRST_HOUR, HOUR

START = FIRST_HOUR + 5 * HOUR
DECLINED = DECLINES | {"over": "1d"}
ACTIVITY = {"aggregates": [DECLINED, FAILURES | {"over": "1d"}]}


class System:
    def __init__(self, folder, store=None, **changes):
        self.rig = story_rig(folder, store=store or MemoryStore(), activity=ACTIVITY, **changes)
        self.sent, self.order = defaultdict(list), None
        self.send("t", payment("first", -200))
        self.send("answers", answer("first", -200))
        self.send("logins", login("first", -200))
        self.train()
        self.rig.publisher.checkpoint(START - 100 * MINUTE)
        self.server = Following(self.rig.store, self.rig.config)
        self.server.follower.poll()

    def send(self, topic, record, partition=0):
        self.sent[topic, partition].append(record)

    def train(self, most=None):
        for (topic, partition), records in self.sent.items():
            done = self.rig.logs.ingest.state.progress(topic).offsets.get(partition, 0)
            self.rig.land(partition, records[done:][:most], topic)
        self.rig.publisher.publish()

    def read(self, most=None):
        activity = self.server.follower.served.activity
        if (order := activity.assignment(self.order)) is not self.order and order:
            self.reached = {name: dict(own.offsets) for name, own in order.starts.items()}
        self.order = order
        if order is None:
            return
        parser, fetched = EventParser.of(order.schema, order.layout, None), []
        for source, own in order.starts.items():
            records, reached, ends = [], self.reached[source], {}
            for partition in (at for topic, at in self.sent if topic == own.topic):
                sent, first = self.sent[own.topic, partition], reached.get(partition, 0)
                place = {"partition": partition, "timestamp": now() // 1000, "headers": []}
                new = sent[first:][:most]
                records += (
                    SimpleNamespace(offset=first + at, value=as_value(record), **place)
                    for at, record in enumerate(new)
                )
                reached[partition], ends[partition] = first + len(new), len(sent)
            turn = Turn(records, dict(reached), ends)
            fetched.append(parser.fetched(source, own.topic, turn, now()))
        activity.add(order, fetched)

    def columns(self, account, shop="s0", server=None, minute=90):
        keys = {"account": account, "shop": shop}
        return (server or self.server).columns(keys, START + minute * MINUTE, 10.0)


def as_value(record):
    return record if record is None or isinstance(record, bytes) else encode_json(record)


def payment(name, minute, account="a0", shop="s0"):
    time = iso(START + round(minute * MINUTE))
    return {"payment_id": name, "time": time, "account": account, "shop": shop, "amount": 7}


def answer(name, minute):
    return {"payment": name, "at": iso(START + minute * MINUTE + SECOND), "status": "declined"}


def login(name, minute, account="a0"):
    return {"id": name, "user": account, "kind": "failed", "at": iso(START + minute * MINUTE)}


numbers = st.integers(0, 11)
steps = st.one_of(
    st.tuples(st.sampled_from(["pay", "pay", "answer", "login", "junk"]), numbers),
    st.tuples(st.sampled_from(["train", "read", "read"]), st.sampled_from([1, 2, None])),
    st.tuples(st.sampled_from(["poll", "checkpoint"]), st.none()),
)


@settings(max_examples=40)
@given(steps=st.lists(steps, min_size=10, max_size=40), logins_have_ids=st.booleans())
def test_server_has_what_the_trainer_will_publish(tmp_path_factory, steps, logins_have_ids):
    logins = LOGINS if logins_have_ids else LOGINS | {"id": None}
    changes = {"streams": [SETTINGS["streams"][0], logins]}
    system, through = System(tmp_path_factory.mktemp("s"), **changes), START
    for step, n in steps:
        match step:
            case "pay":
                system.send("t", payment(f"p{n}", n, f"a{n % 2}", f"s{n % 3}"), n % 2)
            case "answer":
                system.send("answers", answer(f"p{n}", n))
            case "login":
                system.send("logins", login(f"l{n}", n, f"a{n % 2}"))
            case "junk":
                system.send("t", None if n % 2 else b"{not json")
            case "poll":
                system.server.follower.poll()
            case "checkpoint":
                # It stops ten minutes short, and so just before these events.
                system.rig.publisher.checkpoint(through := through + SECOND)
            case _:
                getattr(system, step)(n)
    system.read()
    asked = [(f"a{a}", f"s{s}") for a in range(2) for s in range(3)]
    early = [system.columns(*keys) for keys in asked]
    system.train()
    reference = Following(system.rig.store, system.rig.config)
    for keys, columns in zip(asked, early, strict=True):
        expected = system.columns(*keys, server=reference)
        assert columns == pytest.approx(expected, rel=1e-4, abs=1e-3, nan_ok=True)
    system.rig.publisher.checkpoint(START + HOUR)
    for keys, columns in zip(asked, early, strict=True):
        assert system.columns(*keys) == pytest.approx(columns, rel=1e-4, abs=1e-3, nan_ok=True)


def count(system, account="a1", minute=90):
    return round(system.columns(account, minute=minute)["activity.account.count_30d"])


def test_duplicate_of_a_payment_in_the_checkpoint_counts_once(tmp_path):
    system = System(tmp_path)
    system.send("t", payment("p", 0, "a1"))
    system.train()
    system.rig.publisher.checkpoint(START + HOUR)
    assert count(system) == 1
    system.send("t", payment("p", 0, "a1"))
    system.read()
    assert count(system) == 1


def test_erased_key_stays_out_with_no_trainer(tmp_path, monkeypatch):
    system = System(tmp_path)
    monkeypatch.setattr("streamtrain.maintenance.erase.open_store", lambda _: system.rig.store)
    system.send("t", payment("before", 1, "a1"))
    system.send("t", payment("other", 1, "a2"))
    system.read()
    assert count(system) == 1
    erase_records(system.rig.config, [], ["account=a1"], "")
    assert count(system) == 0
    system.send("t", payment("sent again", 2, "a1"))
    system.send("logins", login("l", 2, "a1"))
    system.read()
    assert system.columns("a1")["activity.account.failures_10m"] == 0
    assert (count(system), count(system, "a2")) == (0, 1)


def test_new_aggregate_is_read_from_kafka_as_the_trainer_defines_it(tmp_path):
    system = System(tmp_path)
    web = {"name": "web", "by": "account", "op": "count", "over": "1d"}
    web |= {"where": 'record.channel == "web"'}
    system.send("t", payment("p1", 1, "a1") | {"channel": "web"})
    system.read()
    system.rig.restart(activity={"aggregates": [*ACTIVITY["aggregates"], web]})
    system.rig.work()
    system.server.schema = system.rig.writer.schema
    system.send("t", payment("p2", 2, "a1") | {"channel": "web"})
    system.server.follower.poll()
    system.read()
    assert system.columns("a1")["activity.account.web"] == 2


def test_server_stops_reading_at_its_limit_and_goes_on_after_a_checkpoint(tmp_path, monkeypatch):
    system = System(tmp_path)
    monkeypatch.setattr(served, "MOST_HELD_BYTES", 20_000)
    for minute in (1, 80):
        for number in range(200 if minute == 1 else 1):
            system.send("t", payment(f"p{minute}-{number}", minute, "a1"))
        system.read()
    assert count(system) == 200
    system.train(most=200)
    system.rig.publisher.checkpoint(START + HOUR)
    system.server.follower.poll()
    system.read()
    assert count(system) == 201


def test_payments_go_on_maturing_with_no_trainer(tmp_path, monkeypatch):
    monkeypatch.setattr(published, "_MATURING_AHEAD", 1)
    system = System(tmp_path, window={"label_delay": "1h"})
    for minute in range(0, 50, 10):
        system.send("t", payment(f"p{minute}", minute, "a1") | {"amount": 1 + minute})
        system.train()
    system.server.follower.poll()
    for number in range(5):
        system.send("t", payment(f"later-{number}", 120, "a2"))
    system.read()
    early = system.columns("a1", minute=120)
    system.train()
    reference = Following(system.rig.store, system.rig.config)
    assert early == pytest.approx(system.columns("a1", server=reference, minute=120), nan_ok=True)
    assert early["activity.account.amount_over_usual"] == pytest.approx(10 / 21, rel=0.01)
