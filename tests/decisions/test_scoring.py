"""A server has its own, quicker form of scoring. It must agree with the one that all else uses."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamtrain.batch.explain import explain_record
from streamtrain.batch.score import StoredModel
from streamtrain.decisions.actions import BLOCK
from streamtrain.decisions.flagging import would_flag
from streamtrain.store.commits.versions import scored_by
from tests.features.shops import SHOPS, at_shops
from tests.payments import COSTS, LENIENT, as_table
from tests.replays import replayed
from tests.rig import Rig
from tests.servers import serving

WAYS_TO_DECIDE = {
    "threshold": {"threshold": 0.1},
    "flag_share": {"flag_share": 0.1},
    "costs": {"costs": COSTS},
    "let_through": {"costs": COSTS, "let_through": 0.5, "let_through_below": 100},
}
RECORDS = [r | {"till": at % 3} for at, r in enumerate(at_shops(range(6)))]
LAST = RECORDS[-300::10]

requests = st.fixed_dictionaries(
    {
        "payment_id": st.integers(0, 999).map(str),
        "time": st.just(RECORDS[-1]["time"]),
        "amount": st.none() | st.floats(-10, 1e4) | st.integers(0, 500).map(str),
        "till": st.none() | st.integers(0, 4),
        "shop": st.none() | st.integers(0, 70).map("shop-{}".format),
    }
)


@pytest.fixture(scope="module", params=WAYS_TO_DECIDE)
def served(request, tmp_path_factory):
    schema = SHOPS | {
        "features": ["amount", "till"],
        "categorical": ["till"],
        "outcome_observed": "seen",
    }
    changes = {"window": {"label_delay": "0s"}, "decision": WAYS_TO_DECIDE[request.param]}
    rig = Rig(tmp_path_factory.mktemp("served"), schema=schema, gate=LENIENT, **changes)
    rig.feed(RECORDS)
    assert rig.state.live.entities
    with serving(rig.config) as client:
        yield rig, client


@settings(max_examples=15)
@given(st.lists(requests, min_size=1, max_size=80))
def test_server_scores_and_decides_any_request_as_the_one_function_does(served, records):
    rig, client = served
    answers = client.post("/predict", records)[1]
    scored = StoredModel.of(rig.config, None)(as_table(records, rig.config))
    decisions = scored.decisions(rig.state.secret)
    flagged = np.array([ruling.action == BLOCK for ruling in decisions])
    assert [answer["score"] for answer in answers] == pytest.approx(scored.scores, abs=1e-6)
    is_clear = ~np.isclose(scored.scores, scored.thresholds, atol=1e-6)
    assert (np.array([answer["flagged"] for answer in answers]) == flagged)[is_clear].all()
    has_chances = rig.config.decision.gives_chances
    expected = [ruling.pass_chance if has_chances else None for ruling in decisions]
    assert [answer.get("pass_chance") for answer in answers] == expected


def test_server_backtest_and_explain_agree_on_real_payments(served):
    rig, client = served
    answers = client.post("/predict", LAST)[1]
    explained = [explain_record(rig.config, record["payment_id"]) for record in LAST]
    run = replayed(RECORDS, rig.config)
    scores, versions = (each[max(each)][::10] for each in (run.scores, run.versions))
    thresholds = np.asarray(run.outcomes[max(run.outcomes)]["threshold"])[::10]
    for found in ([each.score for each in explained], scores):
        assert found == pytest.approx([answer["score"] for answer in answers], abs=1e-6)
    assert [each.version for each in explained] == [a["version"] for a in answers] == list(versions)
    assert [each.flagged for each in explained] == [answer["flagged"] for answer in answers]
    flags = would_flag(rig.config.decision, scores, [r["amount"] for r in LAST], thresholds)
    assert [a["flagged"] or a.get("pass_chance", 1) < 1 for a in answers] == flags.tolist()
    assert 0 < flags.sum() < len(flags)


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(1, 5)), max_size=6), st.integers(-1, 10))
def test_row_is_scored_by_the_last_change_before_it_unless_it_says_otherwise(timeline, time):
    expected = next((number for since, number in reversed(timeline) if since <= time), 0)
    assert scored_by(tuple(timeline), [time, time], np.array([np.nan, 7])).tolist() == [expected, 7]
