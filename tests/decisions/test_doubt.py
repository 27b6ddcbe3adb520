"""An unknown amount is not a small one, and a day's reviews stay within their share."""

import json
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamtrain
from streamtrain.batch.explain import explain_record
from streamtrain.config.decision import Cost, CostSettings, DecisionSettings
from streamtrain.decisions.flagging import would_flag
from streamtrain.decisions.review_budget import ReviewBudget
from streamtrain.records.times import DAY
from streamtrain.trainer.rules import apply_rules
from tests.features.shops import SHOPS, at_shops
from tests.payments import COSTS, LENIENT, make_config
from tests.rig import Rig
from tests.servers import serving

MONEY = SHOPS | {"entities": {}, "currency": "currency", "rates": {"USD": 1, "JPY": 0.0067}}
costs = st.builds(Cost, st.sampled_from([0.5, 15]), st.sampled_from([0, 0.02, 1]))


@given(costs, costs, st.floats(0, 1, width=32), st.floats(0, 50))
def test_unknown_amount_is_flagged_whenever_an_ordinary_one_is(fraud, decline, score, amount):
    decision = DecisionSettings(costs=CostSettings(fraud, decline))
    known, unknown = would_flag(decision, np.full(2, score, "f4"), [amount, np.nan], None)
    assert unknown >= known
    assert not would_flag(decision, np.zeros(1, "f4"), [np.nan], None)


def test_currency_without_a_rate_slips_under_neither_the_costs_nor_a_rule(tmp_path):
    decision = {"costs": {"fraud": {"share": 1}, "wrong_decline": {"fixed": 10, "share": 0.1}}}
    schema = MONEY | {"features": ["risk"]}
    rig = Rig(tmp_path, schema=schema, decision=decision, window={"label_delay": "0s"})
    rig.feed([r | {"currency": "USD", "risk": r["fraud"]} for r in at_shops(range(3))])
    rules = [
        {"name": "small", "when": "amount < 10", "then": "allow"},
        {"name": "trusted", "when": "amount > 0 && has(record.trusted)", "then": "allow"},
        {"name": "large", "when": "amount > 5000 && has(record.new)", "then": "block"},
    ]
    (tmp_path / "rules.yaml").write_text(json.dumps(rules))
    apply_rules(rig.config, tmp_path / "rules.yaml")
    cases = [
        ({"risk": 1, "currency": "USD"}, ("block", "model")),
        ({"risk": 1, "currency": "CHF"}, ("block", "model")),
        ({"risk": 1, "currency": "CHF", "trusted": 1}, ("block", "model")),
        ({"risk": 1, "amount": None}, ("block", "model")),
        ({"risk": 0, "currency": "CHF", "new": 1}, ("block", "rule:large")),
        ({"risk": 0, "currency": "JPY", "new": 1}, ("allow", "model")),
    ]
    pairs = zip(at_shops([3]), cases, strict=False)
    records = [record | {"amount": 9000} | fields for record, (fields, _) in pairs]
    with serving(rig.config) as client:
        served = [(a["action"], a["decided_by"]) for a in client.post("/predict", records)[1]]
    rig.feed(records)
    explained = [explain_record(rig.config, record["payment_id"]) for record in records]
    assert served == [(e.action, e.decided_by) for e in explained] == [own for _, own in cases]


@given(st.lists(st.tuples(st.integers(0, 2), st.booleans()), max_size=200), st.floats(0.01, 0.5))
def test_budget_keeps_to_the_share_of_each_day_and_refuses_nothing_within_it(payments, share):
    totals, seen, reviews = Counter(day for day, _ in payments), Counter(), Counter()
    budget = ReviewBudget(share, totals=totals)
    for day, is_wanted in payments:
        seen[day] += 1
        is_admitted = budget.admits(day * DAY + 5, is_wanted)
        assert is_wanted >= is_admitted >= (is_wanted and reviews[day] + 1 <= share * seen[day])
        reviews[day] += is_admitted
    assert all(reviews[day] <= share * totals[day] for day in totals)


def test_morning_can_spend_most_of_a_usual_days_reviews():
    budget = ReviewBudget(0.01)
    assert not any(budget.admits(0, False) for _ in range(2000))
    assert sum(budget.admits(DAY, True) for _ in range(100)) == 15


@pytest.fixture
def days_with_a_surge():
    """On the last day, a third of the payments are such as people should look at."""
    records = at_shops(range(0, 96, 4), 200)
    for record in records[-1000::3]:
        record["amount"] = 190.0
    return records


def test_reviews_keep_to_their_share_on_a_day_unlike_the_past(tmp_path, days_with_a_surge):
    decision = {"costs": COSTS, "review": {"cost": 0.5, "share": 0.05}}
    settings = {"schema": SHOPS | {"entities": {}}, "decision": decision, "gate": LENIENT}
    window = {"size": "1d", "label_delay": "0s"}
    config = make_config(tmp_path, window=window, **settings)
    scores = streamtrain.run_backtest(pa.Table.from_pylist(days_with_a_surge), config).scores
    actions = np.array(scores["action"].to_pylist()).reshape(4, -1)
    assert 0.04 < (actions[-1] == "review").mean() <= 0.05
    assert (actions == "review").mean(axis=1).max() <= 0.05

    rig = Rig(tmp_path, **settings, window=window | {"label_horizon": "2d"})
    rig.feed(days_with_a_surge[:-1100])
    with serving(rig.config) as client:
        answers = client.post("/predict", days_with_a_surge[-1200:])[1]
    assert 0.04 < np.mean([answer["action"] == "review" for answer in answers]) <= 0.05
