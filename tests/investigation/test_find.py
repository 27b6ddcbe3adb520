"""What is said of a key, against what its records plainly say."""

import random
from collections import Counter

import pytest

from streamtrain.batch.chosen_keys import ChosenKeys
from streamtrain.batch.listing import change_list
from streamtrain.investigation.key_aggregates import aggregates_of
from streamtrain.investigation.key_report import find_key, identities_of
from streamtrain.investigation.key_traffic import stopped_by_blocks
from streamtrain.investigation.keys import EntityKey
from streamtrain.investigation.originals import Originals
from streamtrain.investigation.timeline import Cursor, page_of_events
from streamtrain.investigation.view import StoreView
from streamtrain.investigation.wording import meaning_of, value_text
from streamtrain.records.times import MINUTE, iso
from streamtrain.store import sorted_files
from tests.commands import streamtrain, streamtrain_json
from tests.console import world
from tests.payments import FIRST_HOUR, HOUR, LENIENT
from tests.rig import Rig
from tests.servers import serving

TOPICS = [*map(world.hour_of, range(world.HOURS)), world.burst()]


def sent_to(topic):
    return [record for topics in TOPICS for record in topics.get(topic, ())]


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    return world.filled_rig(tmp_path_factory.mktemp("find"))


def found(rig, named, limit=10_000):
    return find_key(rig.config, ChosenKeys(named), limit)


def test_find_prints_a_keys_events_of_every_stream_newest_first(rig):
    report = streamtrain_json("find", "-c", rig.folder / "config.yaml", "--entity", "account=a0")
    own = {p["payment_id"]: p for p in sent_to("t") if p["account"] == "a0"}
    expected = [
        *(("payments", p["time"], p["payment_id"]) for p in own.values()),
        *(("logins", e["at"], e["id"]) for e in sent_to("logins") if e["user"] == "a0"),
        *(("answers", e["at"], e["payment"]) for e in sent_to("answers") if e["payment"] in own),
        *(
            ("labels", d["reported_at"], d["payment_id"])
            for d in sent_to("disputes")
            if d["payment_id"] in own
        ),
    ]
    events = [(e["stream"], e["time"], e.get("id") or e["payment"]) for e in report["events"]]
    assert sorted(events) == sorted(expected)
    assert {stream for stream, _, _ in events} == {"payments", "logins", "answers", "labels"}
    seconds = [time[:19] for _, time, _ in events]
    assert seconds == sorted(seconds, reverse=True)
    statuses = {e["payment"]: e["status"] for e in sent_to("answers")}
    answers = (e for e in report["events"] if e["stream"] == "answers")
    assert all(e["fields"] == {"status": statuses[e["payment"]]} for e in answers)


@pytest.mark.parametrize(("entity", "key"), [("device", world.DEVICE), ("shop", "s2")])
def test_links_count_what_two_keys_share_and_all_the_others_frauds(rig, entity, key):
    frauds = {dispute["payment_id"] for dispute in sent_to("disputes")}
    shared, shared_frauds, all_frauds = Counter(), Counter(), Counter()
    for payment in sent_to("t"):
        for name in {"account", "device", "shop"} - {entity}:
            link, is_fraud = (name, payment[name]), payment["payment_id"] in frauds
            all_frauds[link] += is_fraud
            if payment[entity] == key:
                shared[link] += 1
                shared_frauds[link] += is_fraud
    links = found(rig, f"{entity}={key}").links
    assert {
        (link.entity, link.key): (link.events, link.shared_frauds, link.frauds)
        for link in links
        if link.entity != "card"
    } == {link: (shared[link], shared_frauds[link], all_frauds[link]) for link in shared}
    assert links == sorted(links, key=lambda link: (-link.shared_frauds, -link.events))


def test_find_takes_any_spelling_masks_cards_and_follows_a_payment(rig):
    config = rig.folder / "config.yaml"
    said = streamtrain("find", "-c", config, "--entity", "card=4111 1111 0000 0900").stdout
    assert "Frauds reported on that card: 1" in said
    assert "burst-0" in said
    by_payment = ("find", "-c", config, "--entity", "device", "--of", "burst-3", "--limit", 30)
    said = streamtrain(*by_payment).stdout
    assert "411111••••••0900" in said
    assert world.card(900) not in said
    assert "raise --limit" in said


def test_key_that_was_never_seen_has_nothing_but_its_listing(rig):
    change_list(rig.config, ChosenKeys("device=10.1.0.0/16"), "block")
    report = found(rig, "device=10.1.2.3")
    assert (report.events, report.links, report.listed) == ([], [], "block")
    assert found(rig, "device=10.2.2.3").listed is None


def test_aggregates_are_those_that_a_server_gives_the_next_payment(rig):
    view = StoreView(rig.config, rig.logs)
    [identity] = identities_of(view, [EntityKey.of(view, f"shop={world.SHOP}")])
    as_of, values = aggregates_of(view, identity)
    with serving(rig.config) as client:
        served = client.columns(world.asking(shop=world.SHOP, time=iso(as_of + 10**6)))
    known = {name: value for name, value in values.items() if value is not None}
    assert known == pytest.approx({name: served[name] for name in known}, rel=1e-4)
    assert values["activity.shop.count_10m"] > 30
    assert values["activity.shop.declines_2h"] > 0


def test_every_column_has_words(rig):
    for name, column in StoreView(rig.config, rig.logs).schema.activity.items():
        meaning = meaning_of(name, column, rig.config)
        assert column.entities[0] in meaning
        assert "_" not in meaning
    since = StoreView(rig.config, rig.logs).schema.activity["activity.card.seconds_since_last"]
    assert [value_text(v, since) for v in (1.0, 5400.0, None)] == ["1 second", "1.5 hours", "none"]


def test_block_preview_counts_the_good_payments_of_each_span(rig):
    view, end = StoreView(rig.config, rig.logs), FIRST_HOUR + 3 * HOUR
    frauds = {dispute["payment_id"] for dispute in sent_to("disputes")}
    for stopped in stopped_by_blocks(view, EntityKey.of(view, "shop=s2"), [HOUR, 9 * HOUR], end):
        own = [p for p in sent_to("t") if p["shop"] == "s2"]
        own = [p for p in own if iso(end - stopped.span) < p["time"] <= iso(end)]
        goods = [p["amount"] for p in own if p["payment_id"] not in frauds]
        assert stopped[1:] == (len(goods), sum(goods), len(own) - len(goods), True)
        assert goods


@pytest.mark.parametrize("seed", range(3))
def test_pages_have_each_event_once_whatever_the_files_ties_roles_and_lateness(
    tmp_path, monkeypatch, seed
):
    monkeypatch.setattr(sorted_files, "SHARD_RECORDS", 37)
    draw = random.Random(seed)
    schema = {"features": ["amount"], "categorical": []}
    schema["entities"] = {"party": {"sender": ["sender"], "receiver": ["receiver"]}}
    rig, sent = Rig(tmp_path, schema=schema, gate=LENIENT, retention={"records": "9d"}), []
    for hour in range(4):
        batch = [
            {
                "payment_id": f"{hour}-{at}",
                "time": iso(FIRST_HOUR + max(hour * HOUR + draw.randrange(-2, 5) * 10 * MINUTE, 0)),
                "amount": at,
                "fraud": at % 9 == 0,
                "sender": draw.choice("aaabc"),
                "receiver": draw.choice("abcdef"),
            }
            for at in range(60)
        ]
        rig.feed(batch + draw.sample(batch, 5))
        sent += batch
    view = StoreView(rig.config, rig.logs)
    for party in "af":
        key, cursor, size, seen = EntityKey.of(view, f"party={party}"), Cursor(), 7 + seed, []
        while cursor:
            events, cursor = page_of_events(view, key, size, cursor)
            originals = Originals(view, events)
            seen += [(iso(event.time), originals.payment_id(event)) for event in events]
        own = [p for p in sent if party in (p["sender"], p["receiver"])]
        assert sorted(seen) == sorted((p["time"], p["payment_id"]) for p in own)
        assert seen == sorted(seen, key=lambda each: each[0], reverse=True)
        assert found(rig, f"receiver={party}").frauds == sum(p["fraud"] for p in own)


def test_payment_whose_row_has_passed_out_of_retention_is_listed_without_its_id(tmp_path):
    rig = world.filled_rig(tmp_path, window={"label_horizon": "1h"})
    payments = [event for event in found(rig, "shop=s2").events if event.stream == "payments"]
    own = [p for p in sent_to("t") if p["shop"] == "s2"][::-1]
    assert sorted((e.time, e.amount) for e in payments) == sorted(
        (p["time"], p["amount"]) for p in own
    )
    assert payments[0].id == own[0]["payment_id"]
    assert payments[-1].id is None
