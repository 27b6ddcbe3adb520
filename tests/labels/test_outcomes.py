"""Whether a payment went through is read. One that did not is never learned as good."""

import time
from dataclasses import replace

import pyarrow as pa
import pytest

from streamtrain import run_backtest
from streamtrain.batch.chosen_keys import ChosenKeys
from streamtrain.batch.listing import change_list
from streamtrain.decisions.rule_files import WrittenRule, checked_rules
from streamtrain.records.times import HOUR, iso, now
from streamtrain.store.commits import actions
from streamtrain.trainer.report.period import Period
from streamtrain.trainer.report.review import read_review
from tests.features.story import ANSWERS, asking, story, story_rig, tell
from tests.payments import FIRST_HOUR
from tests.replays import register

SCHEMA = {"outcome_observed": "approved", "served_action": "action"}
PAYMENT = asking(2.5, payment_id="it", amount=900)


def answer(status, hour):
    return "answers", {"payment": "it", "at": asking(hour)["time"], "status": status}


def copy(**fields):
    return "t", PAYMENT | fields


DISPUTED = "labels", {"payment_id": "it", "fraud": 1, "reported_at": asking(2.9)["time"]}
CLEARED = "labels", DISPUTED[1] | {"fraud": 0}
STORIES = {
    "nothing is said": ([copy()], 0),
    "the issuer declines": ([copy(), answer("declined", 2.6)], None),
    "its answer comes first": ([answer("declined", 2.6), copy()], None),
    "a second try is approved": ([copy(), answer("declined", 2.6), answer("approved", 2.7)], 0),
    "answers are out of order": ([copy(), answer("approved", 2.7), answer("declined", 2.6)], 0),
    "an answer says nothing": ([copy(approved=False), answer(None, 2.6)], None),
    "a later copy is declined": ([copy(approved=True), copy(approved=False)], None),
    "a later copy is approved": ([copy(approved=False), copy(approved=True)], 0),
    "a later copy is silent": ([copy(approved=False), copy()], None),
    "it was served a block": ([copy(action="BLOCK")], None),
    "it was served a challenge": ([copy(action="challenge")], 0),
    "a block was overruled": ([copy(action="block"), answer("approved", 2.6)], 0),
    "an action does not overrule the client": ([copy(approved=False), copy(action="allow")], None),
    "its record says 0 until a dispute": ([copy(fraud=0), answer("declined", 2.6)], None),
    "a feed calls it a fraud": ([copy(), answer("declined", 2.6), DISPUTED], 1),
    "a feed calls it good": ([copy(approved=False), CLEARED], 0),
}


def outcome_rig(folder, hours=(), **changes):
    settings = {"schema": SCHEMA, "kafka": {"label_topic": "labels"}, "streams": [ANSWERS]}
    rig = story_rig(folder, activity={"aggregates": []}, **settings | changes)
    go_on(rig, hours)
    return rig


def go_on(rig, hours):
    for hour in hours:
        tell(rig, {"t": story([hour], 24)["t"]})


def measured(rig):
    windows = read_review(replace(rig.config, kafka=None), Period()).windows
    return next(each.measured for each in windows if each.start == iso(FIRST_HOUR + 2 * HOUR))


@pytest.mark.parametrize("is_late", [False, True])
@pytest.mark.parametrize("name", STORIES)
def test_latest_word_on_an_outcome_stands_even_after_the_payment_was_learned(
    tmp_path, name, is_late
):
    (first, *later), label = STORIES[name]
    rig = outcome_rig(tmp_path, range(3))
    rig.land(0, [first[1]], first[0])
    go_on(rig, [3] * is_late)
    for topic, record in later:
        rig.land(0, [record], topic)
    go_on(rig, range(3 + is_late, 5))
    assert rig.learned().get("it") == label
    assert measured(rig) == 24 + (label is not None)


@pytest.mark.parametrize("name", STORIES)
def test_backtest_reads_outcomes_as_the_stream_does(tmp_path, name):
    sent, label = STORIES[name]
    topics = story(range(4), 24) | {"labels": [DISPUTED[1] | {"payment_id": "p0-5"}]}
    for topic, record in sent:
        topics[topic].append(record)
    blank = dict.fromkeys(("approved", "action", "fraud", "channel"))
    payments = pa.Table.from_pylist([blank | payment for payment in topics["t"]])
    labels, answers = (pa.Table.from_pylist(topics[topic]) for topic in ("labels", "answers"))
    done = run_backtest(payments, outcome_rig(tmp_path).config, labels, events={"answers": answers})
    assert next(row["label"] for row in done.scores.to_pylist() if row["id"] == "it") == label


def test_fit_leaves_out_a_payment_that_a_later_copy_declines(tmp_path):
    config = outcome_rig(
        tmp_path, streams=[], schema={"outcome_observed": 'state != "failed"'}
    ).config
    payments = [payment | {"state": "pending"} for payment in story(range(2))["t"]]
    failed = [payment | {"state": "failed"} for payment in payments[:5]]
    assert register(payments + failed, config).train_rows == len(payments) - 5


def apply_rule(rig, when):
    written = [WrittenRule("r", when, "block")] if when else []
    rig.act(actions.RulesApplied(checked_rules(written, rig.config)))


@pytest.mark.parametrize(
    ("when", "fields", "label"),
    [
        ("amount > 800", {"fraud": 0}, None),
        ("amount > 800", {"approved": None}, None),
        ("score >= 0 && amount > 800", {}, None),
        ("amount > 800", {"action": "allow"}, 0),
        ("amount > 800", {"approved": True}, 0),
        ("amount > 800", {"fraud": 1}, 1),
    ],
)
@pytest.mark.parametrize("is_late", [False, True])
def test_only_where_nothing_was_said_does_the_rule_say_what_was_served(
    tmp_path, when, fields, label, is_late
):
    rig = outcome_rig(tmp_path, range(3))
    apply_rule(rig, when)
    go_on(rig, [3] * is_late)
    rig.land(0, [PAYMENT | fields])
    go_on(rig, range(3 + is_late, 6))
    assert rig.learned().get("it") == label


@pytest.mark.parametrize("control", ["list", "rule"])
def test_payment_that_was_blocked_is_not_good_though_the_block_ended_before_it_was_sent(
    tmp_path, control
):
    rig = outcome_rig(tmp_path, window={"size": "50ms", "label_delay": "0s"})

    def paid(name):
        time.sleep(0.002)
        payment = asking(0, shop="hit", payment_id=name, time=iso(now()))
        time.sleep(0.002)
        return payment

    def set_block(is_on):
        if control == "list":
            change_list(rig.config, ChosenKeys("shop=hit"), "block" if is_on else None, force=True)
        else:
            apply_rule(rig, 'shop == "hit"' if is_on else None)

    sent = [paid("before")]
    set_block(True)
    sent.append(paid("blocked"))
    set_block(False)
    sent.append(paid("after"))
    tell(rig, {"t": sent + [paid(str(at)) for at in range(60)]})
    assert [rig.learned().get(name) for name in ("before", "blocked", "after")] == [0, None, 0]


def test_action_that_is_none_of_ours_is_rejected_with_the_ones_that_are(tmp_path):
    rig = outcome_rig(tmp_path)
    rig.land(0, [PAYMENT | {"action": "deny"}])
    [letters] = rig.logs.ingest.state.dead_letters
    [reason] = rig.store.read_table(letters.file)["reason"].to_pylist()
    assert reason == 'action: "deny" is none of allow, challenge, review, block'
