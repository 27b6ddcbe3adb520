"""Every decider gives one action from a server, a backtest and `explain`.

A new decider adds a case to `CASES`: how it is switched on, and plainly what it should answer.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import msgspec
import pytest

from streamtrain.backtest.declines import secret_of
from streamtrain.batch.chosen_keys import ChosenKeys
from streamtrain.batch.explain import explain_record
from streamtrain.batch.listing import change_list
from streamtrain.decisions import deciders, model, review, rules
from streamtrain.decisions.actions import ACTIONS
from streamtrain.decisions.contract import Decider
from streamtrain.decisions.rule_files import WrittenRule, checked_rules
from streamtrain.records.times import EARLIEST
from streamtrain.store.commits import actions
from streamtrain.store.commits.entries import TrainerStarted
from tests.features.shops import SHOPS, at_shops
from tests.payments import COSTS, LENIENT
from tests.replays import replayed
from tests.rig import Rig
from tests.servers import serving

SCHEMA = SHOPS | {
    "entities": {"shop": ["shop"], "ip": ["ip"]},
    "derived": {"large": "amount > 60"},
    "outcome_observed": "approved",
}
RECORDS = [
    record | {"ip": f"10.{at % 5}.0.{at % 40}" if at % 7 else None}
    for at, record in enumerate(at_shops(range(4)))
]
HISTORY, LAST = RECORDS[:-300], RECORDS[-300:]
ODD_RECORDS = [
    {"amount": None},
    {"amount": 5, "shop": "\x1f", "ip": "::", "time": None},
    {"amount": -5, "ip": "10.1.0.999", "note": {"deep": [[None]]}},
    {"amount": 1e30, "ip": "fe80::1%eth0", "note": 10**40},
]


@dataclass
class Case:
    decider: type[Decider]
    expected: Callable
    """From a record and its answer: its action and who decided it, or None if the model does."""
    decision: dict = field(default_factory=lambda: {"threshold": 1})
    listed: tuple = ()
    written: tuple = ()


def by_lists(record, _):
    if record["ip"] == "10.1.0.6":
        return "allow", "list:ip"
    if (record["ip"] or "").startswith("10.1."):
        return "block", "list:ip"
    return ("block", "list:shop") if record["shop"] == "shop-7" else None


def by_rules(record, answer):
    conditions = {
        "allow": record["amount"] > 150,
        "block": record["amount"] > 60 and answer["score"] > 0.05,
        "challenge": answer["columns"]["activity.shop.count_1h"] > 5,
        "review": record["ip"] is None,
    }
    return next(((then, f"rule:{then}") for then, holds in conditions.items() if holds), None)


def by_the_score(record, answer):
    return "block" if answer["score"] >= 0.2 else "allow", "model"


LISTED = (("ip=10.1.0.0/16", "block"), ("ip=10.1.0.6", "allow"), ("shop=shop-7", "block"))
WRITTEN = (
    WrittenRule("review", "ip == null", "review"),
    WrittenRule("challenge", "activity.shop.count_1h > 5", "challenge"),
    WrittenRule("block", "large && score > 0.05", "block"),
    WrittenRule("allow", "amount > 150", "allow"),
    WrittenRule("trial", "record.note > 1 || true", "allow", trial=True),
)
CASES = {
    "lists": Case(deciders.Lists, by_lists, listed=LISTED),
    "rules": Case(rules.Rules, by_rules, written=WRITTEN),
    "lists, then rules, then the model": Case(
        deciders.Lists,
        lambda *given: by_lists(*given) or by_rules(*given) or by_the_score(*given),
        {"threshold": 0.2},
        LISTED,
        WRITTEN,
    ),
    "model": Case(model.ModelDecider, by_the_score, {"threshold": 0.2}),
    "model by costs": Case(model.ModelDecider, None, {"costs": COSTS, "let_through": 0.5}),
    "review": Case(
        review.ReviewDecider, None, {"costs": COSTS, "review": {"cost": 4, "share": 0.9}}
    ),
}


def test_every_decider_has_a_case():
    assert {case.decider for case in CASES.values()} == set(Decider.__subclasses__())


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_server_backtest_and_explain_give_the_same_action(tmp_path, monkeypatch, case):
    def started(config, of=TrainerStarted.of):
        return msgspec.structs.replace(of(config), secret=secret_of(config))

    # With a backtest's secret, so that its hashes and those that it lets through are the same.
    monkeypatch.setattr(TrainerStarted, "of", started)
    settings = {"window": {"label_delay": "0s"}, "gate": LENIENT, "decision": case.decision}
    rig = Rig(tmp_path, schema=SCHEMA, **settings)
    rig.feed(HISTORY)
    for key, action in case.listed:
        change_list(rig.config, ChosenKeys(key), action, force=True)
    if case.written:
        rig.act(actions.RulesApplied(checked_rules(case.written, rig.config)))
    rig.feed(LAST)

    with serving(rig.config) as client:
        answers = client.post("/predict?columns=true", LAST)[1]
        assert [client.post("/predict", odd)[0] for odd in ODD_RECORDS] == [200] * len(ODD_RECORDS)
        alone = [client.post("/predict", record)[1]["action"] for record in LAST[::30]]
    served = [(answer["action"], answer["decided_by"]) for answer in answers]
    assert alone == [action for action, _ in served[::30]]
    assert len(set(served)) > 1
    assert ("review", "model") in served or case.decider is not review.ReviewDecider
    assert [answer["flagged"] for answer in answers] == [a == "block" for a, _ in served]
    if case.expected:
        expected = map(case.expected, LAST, answers)
        assert served == [each or ("allow", "model") for each in expected]

    one_of_each = {own: at for at, own in enumerate(served)}
    for at in {*one_of_each.values(), *range(0, 300, 20)}:
        explained = explain_record(rig.config, LAST[at]["payment_id"])
        assert (explained.action, explained.decided_by) == served[at]

    controls = rig.state.controls
    throughout = {
        name: tuple(
            msgspec.structs.replace(each, since=EARLIEST) for each in getattr(controls, name)
        )
        for name in ("rule_sets", "listings")
    }
    # The stream's earlier payments were not blocked, so its models had all of their labels.
    monkeypatch.setattr("streamtrain.backtest.replay.can_block", lambda _: False)
    run = replayed(RECORDS, rig.config, controls=msgspec.structs.replace(controls, **throughout))
    assert [ACTIONS[at] for at in run.actions[max(run.actions)]] == [a for a, _ in served]
