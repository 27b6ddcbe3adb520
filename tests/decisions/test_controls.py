"""Lists, rules and review, from the command to the report."""

import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import yaml

import streamtrain
from connectors.errors import UsageError
from streamtrain.backtest.report.page import render_report
from streamtrain.batch.chosen_keys import ChosenKeys
from streamtrain.batch.explain import explain_record
from streamtrain.batch.listing import change_list, read_lists
from streamtrain.decisions.rule_files import WrittenRule, checked_rules, read_rules
from streamtrain.learning.monitoring.summary import rule_results
from streamtrain.maintenance.erase import erase_records
from streamtrain.records.times import iso, now
from streamtrain.store.commits import actions
from streamtrain.trainer.report import page
from streamtrain.trainer.report.period import Period
from streamtrain.trainer.report.review import read_review
from tests.features.shops import SHOPS, at_shops
from tests.payments import COSTS, LENIENT, make_config
from tests.rig import Rig
from tests.servers import serving

SCHEMA = SHOPS | {
    "features": ["amount", "online"],
    "entities": {"shop": ["shop"], "till": ["till"]},
    "derived": {"abroad": 'country != "GB"', "hour": "time.getHours()"},
}
SETTINGS = {
    "schema": SCHEMA,
    "window": {"label_delay": "0s"},
    "gate": LENIENT,
    "decision": {"costs": COSTS, "review": {"cost": 1, "share": 0.1}},
}
RECORDS = [
    record | {"till": at % 7 or None, "online": at % 2 == 0, "country": ["GB", "FR", None][at % 3]}
    for at, record in enumerate(at_shops(range(4), 150))
]


def apply(rig, written):
    rig.act(actions.RulesApplied(checked_rules(written, rig.config)))


def test_block_reaches_servers_lasts_and_teaches_nothing_until_it_is_erased(tmp_path, monkeypatch):
    rig, shop = (
        Rig(tmp_path, **SETTINGS | {"decision": {}, "gate": LENIENT | {"label_check": False}}),
        RECORDS[-1]["shop"],
    )
    rig.feed(RECORDS[:450])
    with serving(rig.config) as first, serving(rig.config) as second:
        assert "action" not in first.post("/predict", RECORDS[-1])[1]
        seen = next(r["payment_id"] for r in RECORDS if r["shop"] == shop)
        change_list(rig.config, ChosenKeys("shop", record_id=seen), "block", "7d")
        for client in (first, second):
            client.follower.poll()
            assert client.post("/predict", RECORDS[-1])[1]["decided_by"] == "list:shop"
        tensor = {"name": "rows", "datatype": "FP32", "shape": [1, 2], "data": [1, 1]}
        assert first.post("/v2/models/payments/infer", {"inputs": [tensor]})[0] == 400
        monkeypatch.setattr("streamtrain.serving.scoring.scorer.now", lambda: now() + 10**12)
        assert first.post("/predict", RECORDS[-1])[1]["action"] == "allow"
        monkeypatch.undo()
    rig.act(actions.RolledBack(1))
    with serving(rig.config) as restarted:
        assert restarted.post("/predict", RECORDS[-1])[1]["flagged"] is True

    later = [record | {"fraud": None} for record in RECORDS[450:]]
    rig.restart(training={"reservoir_rows": "all"})
    rig.feed(
        [
            *later,
            *(
                r | RECORDS[-1] | {"time": r["time"]} | {"payment_id": r["payment_id"]}
                for r in at_shops([4], 9)
            ),
        ]
    )
    unlearned = [r["shop"] for r in later if r["payment_id"] not in rig.learned()]
    assert set(unlearned) == {shop}
    assert len(unlearned) == sum(r["shop"] == shop for r in later)
    explained = (explain_record(rig.config, r["payment_id"]) for r in (RECORDS[449], RECORDS[-1]))
    assert [each.decided_by for each in explained] == [None, "list:shop"]

    assert not any(shop.encode() + b'"' in f.read_bytes() for f in rig.config.store.rglob("*.json"))
    assert "off the lists" in erase_records(rig.config, [], [f"shop={shop}"], "")[0]
    assert (read_lists(rig.config), rig.state.controls.listings) == ([], ())


def test_file_of_keys_is_listed_and_taken_off(tmp_path):
    rig, file = Rig(tmp_path, **SETTINGS), tmp_path / "keys.csv"
    file.write_text('\ufeffShop\r\n"a",\r\n\r\nb\r\nc\r\n')
    change_list(rig.config, ChosenKeys("shop", file=file), "block", note="file")
    change_list(rig.config, ChosenKeys("shop=a"), None)
    assert [each.keys for each in read_lists(rig.config) if each.note == "file"] == [2]


@pytest.mark.parametrize(
    ("rule", "problem"),
    [
        ({"when": "amout > 5"}, "second: at character 1: .* did you mean amount"),
        ({"then": "deny"}, "rule 2, then"),
        ({"name": "first"}, "two rules"),
    ],
)
def test_bad_rule_is_refused_by_name(tmp_path, rule, problem):
    good = {"name": "first", "when": "amount > 5", "then": "block"}
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump([good, good | {"name": "second"} | rule]))
    with pytest.raises(UsageError, match=problem):
        read_rules(tmp_path / "rules.yaml", make_config(tmp_path, schema=SCHEMA))


def test_backtest_says_what_rules_add_and_review_saves_within_its_share(tmp_path):
    config = make_config(tmp_path, **SETTINGS | {"window": {"size": "1h"}, "schema": SHOPS})
    rules = [
        {"name": "large", "when": "amount > 100 && '<b>' != ''", "then": "block"},
        {"name": "all", "when": "true", "then": "block", "trial": True},
    ]
    (tmp_path / "rules.yaml").write_text(json.dumps(rules))
    rows = pa.Table.from_pylist(at_shops(range(8)))
    without = replace(config, decision=replace(config.decision, review=None))
    done = streamtrain.run_backtest(
        rows, config, against={"none": without}, rules=tmp_path / "rules.yaml"
    )
    reviewing, plain, _ = (each.quality for each in done.result.policies)
    assert reviewing.money.loss < plain.money.loss
    assert 0 < reviewing.review_rate <= 0.1
    assert reviewing.money.reviews == done.scores["action_incremental"].to_pylist().count("review")

    large, every = done.result.rules
    is_large = (np.asarray(rows["amount"]) > 100) & np.asarray(
        done.scores["score_rules"].is_valid()
    )
    assert (large.matched, large.frauds) == (is_large.sum(), np.asarray(rows["fraud"]) @ is_large)
    assert 0 < large.added_goods <= large.goods
    assert every.matched == reviewing.rows > done.scores["action_rules"].to_pylist().count("block")
    assert "&lt;b&gt;" in render_report(done.result)

    free = replace(config, decision=replace(config.decision, review=None, costs=None))
    done = streamtrain.run_backtest(rows[:900], free, rules=tmp_path / "rules.yaml")
    assert (done.result.recommendation, len(done.result.rules)) == (None, 2)


def test_trial_rule_is_measured_and_the_report_keeps_users_text_as_text(tmp_path):
    rig = Rig(tmp_path, **SETTINGS | {"kafka": {"bootstrap_servers": "127.0.0.1:1", "topic": "t"}})
    apply(rig, [WrittenRule("big", 'amount > 200 && shop != "<script>"', "block", trial=True)])
    change_list(rig.config, ChosenKeys("till=1"), "allow", note="<img src=x>")
    rig.feed(RECORDS)
    [counts] = rule_results(rig.state, rig.logs.ingest.state.monitoring)
    scored = [r for r in RECORDS if r["time"] >= iso(rig.state.versions.changes[0][0])]
    assert counts.matched == counts.frauds == sum(r["amount"] > 200 for r in scored) > 0
    config = replace(rig.config, kafka=None)
    text = page.render_report(read_review(config, Period()), config)
    assert all(part in text for part in ("&lt;script&gt;", "&lt;img", "fraud stopped", "<svg"))
    assert not any(part in text for part in ("<script", "<img", "<link", 'src="http'))
