"""A rule applies, or says that it does not. And who applied it is on record."""

import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

import streamtrain
from streamtrain.batch.chosen_keys import ChosenKeys
from streamtrain.batch.explain import explain_record
from streamtrain.batch.listing import change_list
from streamtrain.errors import ConfigError
from streamtrain.store.commits import actions
from streamtrain.trainer.rules import apply_rules, rules_in_force
from streamtrain.trainer.status import read_status
from tests import commands
from tests.features.shops import SHOPS, at_shops
from tests.payments import COSTS, LENIENT
from tests.replays import register
from tests.rig import Rig
from tests.servers import serving
from tests.traces import Traces

SCHEMA = SHOPS | {"features": ["amount", "km", "country"], "categorical": ["country"]}
SETTINGS = {"window": {"label_delay": "0s"}, "gate": LENIENT | {"label_check": False}}


def payments(hours, **more):
    return [r | {"km": r["amount"] / 3, "country": "GB"} | more for r in at_shops(hours, 100)]


@pytest.fixture
def rig(tmp_path):
    rig = Rig(tmp_path, schema=SCHEMA, **SETTINGS)
    rig.feed(payments(range(3)))
    return rig


def rule_file(folder, then="block", **whens):
    rules = [{"name": name, "when": when, "then": then} for name, when in whens.items()]
    (folder / "rules.yaml").write_text(json.dumps(rules))
    return folder / "rules.yaml"


def apply(rig, then="block", **whens):
    apply_rules(rig.config, rule_file(rig.folder, then, **whens))


def status(rig):
    return read_status(replace(rig.config, kafka=None))


def decided_by(client, **fields):
    return client.post("/predict", payments([3])[0] | fields)[1].get("decided_by", "model")


def test_error_is_counted_for_its_rule_and_shown_and_stops_no_other(rig, capsys):
    apply(rig, odd="int(record.code) > 5", absent="record.coupon == 'x'", large="amount > 0")
    records = payments([3], code="s3cret")
    with serving(rig.config) as client:
        assert {answer["decided_by"] for answer in client.post("/predict", records)[1]} == {
            "rule:large"
        }
        metrics = client.call("GET", "/metrics")[1].decode()
    assert 'rule_errors_total{model="payments",rule="odd"} 100.0' in metrics
    assert 'rule_missing_fields_total{model="payments",rule="absent"} 100.0' in metrics
    rig.feed(records)
    counts = [(each.matched, each.errors, each.missing) for each in rules_in_force(rig.config)]
    assert counts == [(0, 100, 0), (0, 0, 100), (100, 0, 0)]
    assert status(rig).rule_errors == {"odd": 100}
    assert "the rule odd had an error" in str(explain_record(rig.config, "p3-0").notes)
    assert "s3cret" not in metrics + str(capsys.readouterr())


def test_field_is_kept_only_while_a_rule_reads_it_even_in_a_backlog(rig):
    def files_with(text):
        return Traces(rig.config.store).with_any([text.encode()])

    rig.feed(payments([3], coupon="before-the-rule"))
    # It is applied while a batch is on its way, and the trainer has not looked at the log since.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rig.logs, "refresh", lambda: None)
        apply(rig, coupon="record.coupon.startsWith('under')")
        rig.land(0, payments([4], coupon="under-the-rule"))
    apply(rig)
    rig.feed(payments([5], coupon="after-the-rule"))
    assert [bool(files_with(f"{when}-the-rule")) for when in ("before", "under", "after")] == [
        False,
        True,
        False,
    ]
    assert explain_record(rig.config, "p4-0").decided_by == "rule:coupon"
    since = rig.state.controls.rule_sets[0].since
    assert rig.logs.door()[0].fields_kept_since(since) == ["coupon"]


@pytest.mark.parametrize("when", ["country && amount > 5", "country == true", "!km"])
def test_field_that_holds_no_flags_is_refused_as_one(rig, when):
    with pytest.raises(ConfigError, match=r"r: it takes \w+ for true or false"):
        apply(rig, r=when)
    rows = pa.Table.from_pylist(payments(range(2)))
    with pytest.raises(ConfigError, match="for true or false"):
        streamtrain.run_backtest(rows, rig.config, rules=rule_file(rig.folder, r=when))


def test_rule_follows_a_renamed_entity_with_its_history(rig):
    apply(rig, busy="activity.shop.count_30d > 1 && amount > 500")
    rig.restart(schema={"entities": {"store": ["shop"]}})
    with serving(rig.config) as client:
        assert decided_by(client, amount=900, shop="shop-1") == "rule:busy"
    assert status(rig).unapplied == {}


@pytest.mark.parametrize("key", [["store_id"], ["shop", "country"]])
def test_new_key_is_refused_under_a_rule_until_the_rule_is_applied_for_it(rig, key):
    whens = {"busy": "activity.shop.count_30d >= 0 && amount > 500"}
    apply(rig, **whens)
    with pytest.raises(ConfigError, match="the rule busy reads would start afresh"):
        rig.restart(schema={"entities": {"shop": key}})
    assert "activity.shop.count_30d" in status(rig).unapplied["rule:busy"]
    apply(rig, **whens)
    rig.restart()
    rig.work()
    with serving(rig.config) as client:
        assert decided_by(client, amount=900, shop="s1", store_id="s1") == "rule:busy"
    assert status(rig).unapplied == {}


def test_new_key_is_taken_under_rules_that_are_on_trial_or_read_no_activity(rig):
    rules = [
        {"name": "busy", "when": "activity.shop.count_1h > 9", "then": "block", "trial": True},
        {"name": "large", "when": "amount > 500", "then": "block"},
    ]
    (rig.folder / "rules.yaml").write_text(json.dumps(rules))
    apply_rules(rig.config, rig.folder / "rules.yaml")
    rig.restart(schema={"entities": {"shop": ["store_id"]}})
    assert status(rig).unapplied == {}


@pytest.mark.parametrize(
    ("when", "change"),
    [
        ("km > 100", {"features": ["amount", "distance", "country"]}),
        ("activity.shop.count_1h > 9", {"entities": {"site": ["site_id"]}}),
    ],
)
def test_change_that_would_stop_a_rule_is_refused(rig, when, change):
    apply(rig, far=when)
    with pytest.raises(ConfigError, match="the rule far would stop"):
        rig.restart(schema=change)
    assert "which the config does not have" in rules_in_force(rig.config)[0].notice
    apply(rig)
    rig.restart()


def test_rule_that_is_applied_ahead_of_the_trainers_config_keeps_its_own_key(rig):
    entities = {"entities": {"shop": ["branch"], "chain": ["shop"]}}
    rig.config = replace(rig.config, schema=replace(rig.config.schema, **entities))
    apply(rig, busy="activity.shop.count_1d >= 0")
    rig.restart()
    rig.restart(schema=entities)
    rig.work()
    with serving(rig.config) as client:
        assert [decided_by(client), decided_by(client, branch="b")] == ["model", "rule:busy"]


def test_server_with_an_older_config_applies_a_rule_on_a_new_field(rig):
    older = rig.config
    rig.restart(schema={"features": ["amount", "km", "country", "speed"]})
    apply(rig, fast="speed > 100")
    with serving(older) as client:
        assert decided_by(client, speed=500) == "rule:fast"


def test_rule_whose_activity_is_not_kept_yet_is_named_until_it_is(rig):
    entities = {"entities": {"shop": ["shop"], "land": ["country"]}}
    rig.config = replace(rig.config, schema=replace(rig.config.schema, **entities))
    apply(rig, land="activity.land.count_1d > 5")
    with serving(rig.config) as client:
        assert (client.metric("control_unapplied"), decided_by(client)) == (1, "model")
        assert "the trainer does not keep" in status(rig).unapplied["rule:land"]
        rig.restart(schema=entities)
        rig.work()
        client.follower.poll()
        assert (client.metric("control_unapplied"), decided_by(client)) == (0, "rule:land")
    assert status(rig).unapplied == {}


def test_tensors_give_a_rule_the_values_that_were_meant(rig):
    def actions_of(client, *inputs):
        answer = client.post("/v2/models/payments/infer", {"inputs": inputs})[1]
        return next(each["data"] for each in answer["outputs"] if each["name"] == "action")

    rig.restart(schema={"entities": {}})
    rig.feed(payments([3, 4]))
    apply(rig, exact="km == 40001230")
    with serving(rig.config) as client:
        rows = [[5, 40001230, 0], [5, 40001231, 0]]
        matrix = {"name": "rows", "datatype": "FP64", "shape": [2, 3], "data": rows}
        assert actions_of(client, matrix) == ["block", "allow"]

        apply(rig, price="amount == 19.99 && country == null")
        client.follower.poll()
        texts = {
            "name": "country",
            "datatype": "BYTES",
            "shape": [3],
            "data": ["None", "nan", "GB"],
        }
        amounts = {"name": "amount", "datatype": "FP32", "shape": [3]}
        head = json.dumps({"inputs": [texts, amounts | {"parameters": {"binary_data_size": 12}}]})
        body = head.encode() + np.full(3, 19.99, np.float32).tobytes()
        headers = {"Inference-Header-Content-Length": len(head)}
        outputs = client.call("POST", "/v2/models/payments/infer", body, headers)[1]["outputs"]
        assert outputs[2]["data"] == ["block", "block", "allow"]


def test_challenge_is_no_flag_and_is_counted_as_stopping_fraud(rig):
    rig.restart(decision={"costs": COSTS})
    apply(rig, "challenge", everyone="true")
    records = payments([3])
    with serving(rig.config) as client:
        answer = client.post("/predict", records[0])[1]
        assert (answer["action"], answer["flagged"], answer["pass_chance"]) == (
            "challenge",
            False,
            1,
        )
        assert (client.metric("challenged_rows_total"), client.metric("flagged_rows_total")) == (
            1,
            0,
        )
    rig.feed(records + payments([4, 5]))
    [result] = rules_in_force(rig.config)
    assert (result.then, result.matched, result.saved > 0) == ("challenge", 300, True)
    money = rig.commits[-1].quality.money
    assert (money.fraud_missed, money.good_declined, money.reviews) == (0, 0, 0)


def test_each_change_of_a_rule_a_list_or_the_live_version_says_who_made_it(rig, monkeypatch):
    def by(name):
        monkeypatch.setenv("STREAMTRAIN_AUTHOR", name)

    by("rules-job")
    apply(rig, first="amount > 5")
    by("other-job\x1b")
    apply(rig, first="amount > 5", second="amount > 6")
    by("list-job")
    change_list(rig.config, ChosenKeys("shop=x"), "block")
    by("fit-job")
    register(payments(range(3)), rig.config)
    monkeypatch.delenv("STREAMTRAIN_AUTHOR")
    monkeypatch.setenv("SUDO_USER", "operator")
    rig.act(actions.RolledBack(1))

    def shown(*command):
        return commands.streamtrain_json(*command, "-c", rig.folder / "config.yaml")

    assert [each["by"] for each in shown("rules")] == ["rules-job", "other-job"]
    assert [each["by"] for each in shown("lists")] == ["list-job"]
    *earlier, last = [(each["event"], each["by"]) for each in shown("history", "--events")]
    assert earlier[0] == ("version", "the trainer")
    assert earlier[-4:] == [
        ("rules", "rules-job"),
        ("rules", "other-job"),
        ("list", "list-job"),
        ("version", "fit-job"),
    ]
    assert (last[0], last[1].partition("@")[0]) == ("rollback", "operator")
