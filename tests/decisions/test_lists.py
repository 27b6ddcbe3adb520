"""A block lasts as long as it says, in any spelling, and through changes of the config."""

import ipaddress
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from connectors.errors import StreamtrainError, UsageError
from streamtrain.batch import chosen_keys
from streamtrain.batch.chosen_keys import ChosenKeys
from streamtrain.batch.explain import explain_record
from streamtrain.batch.listing import change_list, read_lists
from streamtrain.errors import ConfigError
from streamtrain.maintenance.erase import erase_records
from streamtrain.records.key_spelling import network_text, ranges_around
from streamtrain.records.times import now
from streamtrain.store.backends import Store
from streamtrain.store.commits import listings
from streamtrain.store.commits.actions import Listed
from streamtrain.trainer.status import read_status
from tests.commands import streamtrain
from tests.features.shops import SHOPS, at_shops
from tests.payments import LENIENT, make_config
from tests.replays import register
from tests.rig import Rig
from tests.servers import serving
from tests.traces import Traces

ENTITIES = {"card": ["card"], "email": ["email"], "ip": ["ip"], "terminal": ["terminal"]}
SETTINGS = {"window": {"label_delay": "0s"}, "gate": LENIENT | {"label_check": False}}


def payments(hours):
    return [
        record
        | {
            "card": f"4111 1111 1111 {at % 50:04}",
            "email": f"User{at % 50}@Example.com",
            "ip": f"10.{at % 4}.0.{at % 50}",
            "terminal": ["T-big", "unknown", f"T{at % 40}"][at % 3],
        }
        for at, record in enumerate(at_shops(hours, 150))
    ]


@pytest.fixture
def rig(tmp_path):
    rig = Rig(
        tmp_path, schema=SHOPS | {"entities": ENTITIES, "placeholders": ["GUEST"]}, **SETTINGS
    )
    rig.feed(payments(range(3)))
    return rig


def block(rig, key, *more, **options):
    chosen = key if isinstance(key, ChosenKeys) else ChosenKeys(key)
    return change_list(rig.config, chosen, "block", *more, **options)


def unlist(rig, key, **options):
    return change_list(rig.config, ChosenKeys(key, **options), None)


def deciders(config, *records):
    with serving(config) as client:
        answers = client.post("/predict", [{"amount": 5} | record for record in records])[1]
    return [answer.get("decided_by", "model") for answer in answers]


def key_file(rig, entity, keys):
    (path := rig.folder / "keys.txt").write_text("\n".join(keys))
    return ChosenKeys(entity, file=path)


@pytest.mark.parametrize(
    ("key", "same", "others"),
    [
        ("email=thief@example.com", ["Thief@Example.COM", " THIEF@example.com"], ["thief@x.com"]),
        (
            "email=Zoë@Example.com",
            ["ZOË@example.com", "zoe\u0308@example.com"],
            ["zoe@example.com"],
        ),
        (
            "ip=2001:db8::a",
            ["2001:DB8::A", "2001:db8:0:0:0:0:0:a", "[2001:0db8::a]"],
            ["2001:db8::"],
        ),
        (
            "ip=::ffff:192.0.2.7",
            ["192.0.2.7", "192.000.002.007", "::FFFF:c000:207"],
            ["192.0.2.70"],
        ),
        ("ip=198.51.100.9/24", ["198.51.100.0", "::ffff:198.51.100.255"], ["198.51.101.0", "x"]),
        ("ip=2001:db8:1::/48", ["2001:DB8:1:ffff::1"], ["2001:db8:2::1", "32.1.13.184"]),
        ("ip=192.0.2.7-192.0.2.9", ["192.0.2.7", "192.0.2.9"], ["192.0.2.6", "192.0.2.10"]),
        (
            "card=5555-4444-3333-2222",
            [5555444433332222, "5555 4444 3333 2222"],
            ["5555444433332223"],
        ),
        ("card=378282246310005", ["3782 822463 10005"], ["37-8282246310005"]),
        ("terminal=10.0.0.1-till", ["10.0.0.1-till"], ["10.0.0.1"]),
        ("terminal=Ab7", ["Ab7"], ["ab7"]),
    ],
)
def test_block_holds_in_every_spelling_until_it_is_taken_off(rig, key, same, others):
    entity = key.partition("=")[0]
    records = [{entity: value} for value in (*same, *others)]
    block(rig, key)
    assert deciders(rig.config, *records) == [f"list:{entity}"] * len(same) + ["model"] * len(
        others
    )
    unlist(rig, key)
    assert set(deciders(rig.config, *records)) == {"model"}


def test_address_in_a_range_cannot_be_unlisted_alone_and_a_broken_range_is_refused(rig):
    block(rig, "ip=198.51.100.0/24")
    with pytest.raises(StreamtrainError, match="within a listed range"):
        unlist(rig, "ip=198.51.100.9")
    for key in (
        "ip=198.51.100.0/33",
        "ip=198.51.100.9-198.51.100.1",
        "ip=198.51.100.0-9",
        "ip=198.51.*",
    ):
        with pytest.raises(UsageError, match="write a range as"):
            block(rig, key)


@given(st.ip_addresses(), st.integers(0, 128), st.ip_addresses())
def test_range_has_just_the_addresses_that_the_standard_library_says(first, length, other):
    network = ipaddress.ip_network((first, length % first.max_prefixlen), strict=False)
    prefixes = [(network.version, network.prefixlen)]
    for address in (first, other):
        assert (network_text(network) in ranges_around(address, prefixes)) == (address in network)


def test_activity_and_erasure_know_a_key_in_any_spelling(rig):
    def counts(**keys):
        record = {"amount": 5, "time": payments([3])[0]["time"]} | keys
        with serving(rig.config) as client:
            columns = client.post("/predict?columns=true", record)[1]["columns"]
        return [columns[f"activity.{name}.count_30d"] for name in keys]

    as_sent = counts(card="4111 1111 1111 0007", email="User7@Example.com", ip="10.3.0.7")
    assert min(as_sent) > 4
    assert counts(card=4111111111110007, email="user7@example.com", ip="::ffff:a03:7") == as_sent
    for word in ("unknown", "NULL", "NA", "nan", "None", "0.0.0.0", "::ffff:0.0.0.0", "guest"):
        assert counts(terminal=word) == [None]

    erase_records(rig.config, [], ["email=USER7@example.com"], "")
    rig.work()
    assert counts(email="User7@Example.com") == [0]
    assert Traces(rig.config.store).with_any([b"User7@"]) == []
    with pytest.raises(UsageError, match='a word for "none"'):
        erase_records(rig.config, [], ["terminal=unknown"], "")


def test_new_placeholder_takes_its_activity_away_and_its_removal_brings_it_back(rig):
    def count():
        record = {"amount": 5, "time": payments([3])[0]["time"], "terminal": "T-big"}
        with serving(rig.config) as client:
            answer = client.post("/predict?columns=true", record)[1]
        return answer["columns"]["activity.terminal.count_30d"]

    before = count()
    for placeholders, expected in ((["t-BIG"], None), ([], pytest.approx(before))):
        rig.restart(schema={"placeholders": placeholders})
        rig.work()
        assert count() == expected


def test_word_for_none_is_no_key_to_block(rig):
    for chosen in (ChosenKeys("terminal=GUEST"), ChosenKeys("terminal", record_id="p2-1")):
        with pytest.raises(UsageError, match='a word for "none"'):
            block(rig, chosen, force=True)
    said = block(rig, key_file(rig, "terminal", ["T2", "N/A", "null"]))
    assert 'Keys left out, as placeholders such as "unknown": 2' in said
    assert deciders(rig.config, {"terminal": "T2"}, {"terminal": "N/A"}) == [
        "list:terminal",
        "model",
    ]


@pytest.mark.parametrize(
    ("key", "share"),
    [("terminal=T-big", "33%"), ("ip=10.0.0.0/15", "50%"), ("ip=0.0.0.0/0", "100%")],
)
def test_block_of_much_of_the_traffic_says_its_share_and_needs_force(rig, key, share):
    with pytest.raises(UsageError, match=f"would block {share} of the latest 450 .* --force"):
        block(rig, key)
    assert read_lists(rig.config) == []
    assert f"That is {share} of the latest 450 payments" in block(rig, key, force=True)


def test_share_counts_a_registered_file_and_the_command_takes_force(tmp_path):
    config = make_config(tmp_path, schema=SHOPS | {"entities": ENTITIES})
    register(payments(range(3)), config)
    command = ("block", "-c", tmp_path / "config.yaml", "--entity", "terminal=T-big")
    assert "33%" in streamtrain(*command, exit_code=2).stderr
    assert "blocked for good" in streamtrain(*command, "--force").stdout


def test_short_listing_never_ends_a_longer_one(rig, monkeypatch):
    block(rig, "card=stolen", note="confirmed")
    said = block(rig, key_file(rig, "card", ["suspect", "stolen"]), "1h")
    assert "Keys that are already blocked for longer, and stay so: 1" in said
    monkeypatch.setattr("streamtrain.serving.scoring.scorer.now", lambda: now() + 10**10)
    assert deciders(rig.config, {"card": "stolen"}, {"card": "suspect"}) == ["list:card", "model"]
    assert [(each.keys, each.note) for each in read_lists(rig.config)] == [
        (1, "confirmed"),
        (1, ""),
    ]


changes = st.tuples(
    st.sets(st.integers(1, 6), min_size=1),
    st.sampled_from(["allow", "block", "block", None]),
    st.sampled_from([None, 1, 3, 8]),
)


@given(st.lists(changes, max_size=12))
def test_each_key_is_kept_once_with_all_the_times_that_it_was_listed(history):
    state, listed_at = (), {}
    for step, (keys, action, duration) in enumerate(history):
        moment, hashes = 2 * step, np.array(sorted(keys), "<u8").tobytes()
        state = listings.after_listing(state, Listed("e", ("f",), hashes, action, duration), moment)
        for key in keys:
            for own in [action] if action else ["allow", "block"]:
                times = listed_at.setdefault((key, own), set())
                later = set(range(moment, moment + (duration or 99)))
                listed_at[key, own] = times | later if action else {t for t in times if t < moment}
    held = [((key, each.action), each) for each in state for key in each.keys.tolist()]
    assert len(held) == len(dict(held))
    for own, times in listed_at.items():
        listing = dict(held).get(own)
        assert {t for t in range(40) if listing and listing.covers(t)} == times & set(range(40))


def test_file_of_keys_is_taken_whole_or_refused_and_a_reload_counts_once(rig, monkeypatch):
    monkeypatch.setattr(listings, "MAX_KEYS", 100)
    monkeypatch.setattr(chosen_keys, "_KEYS_AT_A_TIME", 30)
    repeated = key_file(rig, "card", [f"k{at // 3}" for at in range(240)])
    for _ in range(3):
        assert block(rig, repeated, "1d")[0].startswith("80 keys")
    assert sum(len(each.keys) for each in rig.state.controls.listings) == 80
    assert deciders(rig.config, {"card": "k79"}) == ["list:card"]
    for keys in (range(80, 101), range(101)):
        with pytest.raises(UsageError, match="over 100 keys"):
            block(rig, key_file(rig, "card", [f"k{at}" for at in keys]))
    assert sum(each.keys for each in read_lists(rig.config)) == 80


def test_block_follows_its_entity_and_its_field_through_renames(rig):
    block(rig, "card=c9")
    for entities, record in (
        ({"pan": ["card"]}, {"card": "c9"}),
        ({"pan": ["card_hash"]}, {"card_hash": "c9"}),
        ({"instrument": ["card_hash"]}, {"card_hash": "c9"}),
        ({"instrument": ["card_hash", "postcode"]}, {"card_hash": "c9", "postcode": "N1"}),
    ):
        rig.restart(schema={"entities": entities})
        [name] = entities
        # A client that still sends the first name is stopped too.
        assert deciders(rig.config, record, {"card": "c9"}) == [f"list:{name}"] * 2
    rig.feed([payments([3])[0] | {"card": "c9"}])
    assert explain_record(rig.config, "p3-0").decided_by == "list:instrument"


@pytest.mark.parametrize("key", ["card=c9", "card=c9,N1"])
def test_block_from_before_a_key_gained_a_field_can_be_taken_off(rig, key):
    block(rig, "card=c9")
    rig.restart(schema={"entities": {"card": ["card", "postcode"]}})
    unlist(rig, key)
    assert read_lists(rig.config) == []


def test_command_with_a_newer_config_than_the_trainers_takes_a_key_off(rig):
    block(rig, "card=c9")
    newer = replace(rig.config, schema=replace(rig.config.schema, entities={"card": ["card_hash"]}))
    change_list(newer, ChosenKeys("card=c9"), None)
    assert deciders(rig.config, {"card": "c9"}) == ["model"]


def test_change_that_would_stop_a_block_is_refused_by_the_trainer_and_a_new_server(rig):
    block(rig, "card=c9")
    before = rig.config
    with pytest.raises(ConfigError, match=r"list card would stop.*unlist --entity card --all"):
        rig.restart(schema={"entities": {"pan": ["card_hash"]}})
    changed = rig.config
    assert "list:card" in read_status(replace(changed, kafka=None)).unapplied
    with serving(changed) as client:
        assert client.call("GET", "/v2/health/ready")[0] == 503
        assert client.metric("control_unapplied") == 1
    assert deciders(before, {"card": "c9"}) == ["list:card"]
    unlist(rig, "card", every=True)
    rig.restart()


def test_server_that_starts_on_a_damaged_log_is_not_ready_and_a_running_one_goes_on(rig):
    rig.feed(payments([3]))
    hole = rig.logs.commits.path(rig.state.entries)
    block(rig, "card=c9")
    with serving(rig.config) as running:
        (rig.config.store / hole).write_bytes(b"damaged")
        running.follower.poll()
        assert running.post("/predict", {"amount": 5, "card": "c9"})[1]["flagged"]
    with serving(rig.config) as started:
        assert started.call("GET", "/v2/health/ready")[0] == 503
        assert started.post("/predict", {"amount": 5, "card": "c9"})[0] == 503


def test_idle_poll_does_not_download_the_last_entry(rig, monkeypatch):
    block(rig, key_file(rig, "card", [f"k{at}" for at in range(5000)]))
    read = []

    def find(store, path, whole=Store.find):
        read.append(content := whole(store, path))
        return content

    with serving(rig.config) as client:
        monkeypatch.setattr(Store, "find", find)
        assert client.follower.poll()
    assert set(read) == {None}
