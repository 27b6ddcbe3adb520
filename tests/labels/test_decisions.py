"""What the decision topic says was served stands, for labels, figures, rules and `explain`."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from streamtrain.batch.explain import explain_record
from streamtrain.decisions.rule_files import WrittenRule, checked_rules
from streamtrain.errors import ConfigError
from streamtrain.learning.monitoring.summary import current_figures, rule_results
from streamtrain.maintenance.erase import erase_records
from streamtrain.maintenance.verify import examine
from streamtrain.records.json_text import encode_json
from streamtrain.records.tables import with_entry
from streamtrain.records.times import HOUR, iso
from streamtrain.store.commits import actions
from streamtrain.store.decisions import BLOCKED, RULE_MATCH, decisions_of
from streamtrain.store.door import keys_of_ids
from streamtrain.store.index import IdIndex
from streamtrain.trainer.report.period import Period
from streamtrain.trainer.report.review import read_review
from tests.features.story import asking, story
from tests.labels.test_outcomes import PAYMENT, answer, go_on, outcome_rig
from tests.payments import COSTS, FIRST_HOUR, make_config
from tests.traces import Traces

KAFKA = {"label_topic": "labels", "decision_topic": "decisions"}


def decision(action, payment=PAYMENT, **fields):
    record = {"id": payment["payment_id"], "time": payment["time"], "version": 1, "score": 0.5}
    chance = None if action is None else float(action != "block")
    return record | {"action": action, "decided_by": "model", "pass_chance": chance} | fields


def decide(rig, records, minutes_on=0):
    start = rig.logs.ingest.refresh().progress("decisions").offsets.get(0, 0)
    sent_at = datetime.now(UTC) + timedelta(minutes=minutes_on)
    place = {"topic": "decisions", "partition": 0, "timestamp": sent_at}
    rig.land_sent(
        [place | {"offset": start + at, "value": encode_json(r)} for at, r in enumerate(records)]
    )


def window_two(rig):
    windows = read_review(replace(rig.config, kafka=None), Period()).windows
    return next(each for each in windows if each.start == iso(FIRST_HOUR + 2 * HOUR))


@pytest.mark.parametrize("is_late", [False, True])
@pytest.mark.parametrize(
    ("served", "label"),
    [
        ([("block", 0)], None),
        ([("block", 0), ("block", 0)], None),
        ([("review", 0)], 0),
        ([(None, 0)], 0),
        ([("allow", 0), ("block", 1)], None),
        ([("block", 0), ("allow", 1)], 0),
        ([("block", 0), ("allow", 30)], None),
        ([("allow", 0), ("block", 30)], 0),
    ],
)
def test_last_retry_stands_and_a_later_look_changes_nothing(tmp_path, served, label, is_late):
    rig = outcome_rig(tmp_path, range(3), kafka=KAFKA, retention={"versions": "1d"})
    rig.land(0, [PAYMENT | {"fraud": 0}])
    go_on(rig, [3] * is_late)
    for action, minutes_on in served:
        decide(rig, [decision(action)], minutes_on)
    go_on(rig, range(3 + is_late, 5))
    assert rig.learned().get("it") == label
    assert window_two(rig).measured == 24 + (label is not None)
    assert (explain_record(rig.config, "it").action == "block") == (label is None)


def test_issuers_answer_overrules_a_block_and_a_decision_overrules_the_rules(tmp_path):
    rig = outcome_rig(tmp_path, range(3), kafka=KAFKA)
    rig.act(actions.RulesApplied(checked_rules([WrittenRule("r", "true", "block")], rig.config)))
    allowed, unasked = (PAYMENT | {"payment_id": name} for name in ("allowed", "unasked"))
    rig.land(0, [PAYMENT, allowed, unasked])
    decide(rig, [decision("block"), decision("allow", allowed)])
    rig.land(0, [answer("approved", 2.6)[1]], "answers")
    go_on(rig, range(3, 5))
    assert [rig.learned().get(name) for name in ("it", "allowed", "unasked")] == [0, 0, None]


def test_figures_rules_and_weights_are_of_what_was_served(tmp_path):
    rig = outcome_rig(tmp_path, range(2), kafka=KAFKA, decision={"costs": COSTS})
    # Worked out again, it would match every payment.
    rig.act(actions.RulesApplied(checked_rules([WrittenRule("r", "true", "review")], rig.config)))
    payments = story([2], 24)["t"]
    frauds = [each for each in payments if each["fraud"]]
    lucky, reviewed = payments[0], payments[1:4]

    def served(payment):
        if payment in reviewed:
            return decision("review", payment, score=0.3, decided_by="rule:r", rules=["r"])
        score = 0.01 if payment in frauds else 0.2
        return decision("allow", payment, score=score, pass_chance=0.25 if payment is lucky else 1)

    rig.land(0, payments)
    decide(rig, map(served, payments))
    rig.work()
    [result] = rule_results(rig.state, rig.logs.ingest.state.monitoring)
    assert result.matched == len(reviewed)
    go_on(rig, range(3, 5))
    window = window_two(rig)
    assert window.auc == 0
    assert window.money.fraud_missed == sum(each["amount"] for each in frauds)
    sampled = rig.sampled()
    weights = dict(zip(sampled["id"].to_pylist(), sampled["weight"].to_pylist(), strict=True))
    assert (weights[lucky["payment_id"]], weights[frauds[0]["payment_id"]]) == (4, 1)


def test_payments_that_no_server_decided_are_reported_as_unscored(tmp_path):
    rig = outcome_rig(tmp_path, range(2), kafka=KAFKA)
    payments = story([2], 24)["t"]
    rig.land(0, payments)
    decide(rig, [decision("allow", each) for each in payments[:18]])
    go_on(rig, [3])
    figures = current_figures(rig.state, rig.logs.ingest.state.monitoring, rig.config)
    assert figures.quality.unscored_share == 0.25


def test_decisions_come_before_their_rules_however_many_are_landed_together(tmp_path):
    rig = outcome_rig(tmp_path, kafka=KAFKA)
    payments = [PAYMENT | {"payment_id": f"p{number}"} for number in range(2500)]
    decide(rig, [decision("block", each, rules=["r"]) for each in payments])
    [listed] = rig.logs.ingest.state.catalog.events
    decisions = decisions_of(with_entry(rig.store.read_table(listed.file), listed.entry))
    assert decisions["kind"].tolist() == [BLOCKED] * 2500 + [RULE_MATCH] * 2500
    assert decisions["offset"].tolist() == [*range(2500)] * 2


@pytest.mark.parametrize("is_indexed", [False, True])
def test_explain_gives_what_was_served(tmp_path, is_indexed):
    rig = outcome_rig(tmp_path, range(4), kafka=KAFKA, retention={"versions": "1d"})
    payment = asking(3.9, payment_id="it")
    rig.land(0, [payment])
    fields = {"score": 0.875, "decided_by": "list:shop", "lacked": ["activity.shop"]}
    decide(rig, [decision("block", payment, **fields)])
    rig.publisher.publish()
    go_on(rig, [4] * is_indexed)
    found = explain_record(rig.config, "it")
    assert (found.version, found.served_score) == (1, 0.875)
    assert (found.action, found.decided_by, found.flagged) == ("block", "list:shop", True)
    assert "no history for activity.shop" in " ".join(found.notes)


def test_erasing_a_key_takes_its_payments_decisions(tmp_path):
    rig = outcome_rig(tmp_path, range(3), kafka=KAFKA)
    gone = asking(2.5, "to-forget", payment_id="forgotten-payment")
    rig.land(0, [gone, PAYMENT])
    decide(rig, [decision("block", gone), decision("block")])
    go_on(rig, [3])
    erase_records(rig.config, [], ["account=to-forget"], "")
    rig.work()
    decide(rig, [decision("block", gone)])
    go_on(rig, [4])
    index = IdIndex(rig.store, rig.logs.ingest.state.catalog.index)
    keys = keys_of_ids(["forgotten-payment", "it"])
    assert index.decisions_of(np.sort(keys))["key"].tolist() == [keys[1]]
    assert not Traces(rig.config.store).with_any([b"forgotten-payment"])
    assert examine(rig.store).faults() == []


def test_decisions_expire_with_the_ids_and_many_small_files_are_merged(tmp_path):
    rig = outcome_rig(tmp_path, kafka=KAFKA)
    for hour in range(20):
        payments = story([hour], 12)["t"]
        decide(rig, [decision("allow", each, rules=["gone"]) for each in payments])
        rig.land(0, payments)
        rig.work()
    catalog = rig.logs.ingest.state.catalog
    shards = [listed for listed in catalog.index if listed.kind == "decisions"]
    assert (len(shards) < 16, sum(listed.rows for listed in shards)) == (True, 2 * 20 * 12)
    go_on(rig, range(400, 403))
    assert not catalog.events
    assert not IdIndex(rig.store, catalog.index).has_decisions


def test_record_that_is_no_decision_is_a_dead_letter(tmp_path):
    rig = outcome_rig(tmp_path, kafka=KAFKA)
    decide(rig, [decision("block", score="high"), decision("deny"), decision("allow", rules=7)])
    rig.work()
    counts = rig.logs.ingest.state.counts
    assert (counts["dead_letter"], counts["event"]) == (2, 1)


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"kafka": {"topic": "d"}}, "give it a topic of its own"),
        ({"schema": {"id": None}}, "schema.id: name the field by which a decision"),
    ],
)
def test_decision_topic_needs_an_id_and_a_name_of_its_own(tmp_path, changes, said):
    kafka = {"bootstrap_servers": "127.0.0.1:1", "topic": "t", "decision_topic": "d"}
    with pytest.raises(ConfigError, match=said):
        make_config(tmp_path, **changes | {"kafka": kafka | changes.get("kafka", {})})
