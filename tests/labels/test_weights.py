import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamtrain import load_model, run_backtest
from streamtrain.ingest.dead_letters import list_reasons
from streamtrain.labels.rules import LabelRules
from streamtrain.labels.weights import weighed, weights_in_a_fit
from tests.payments import make_config, payments
from tests.replays import register
from tests.rig import Rig, frauds, goods, labelled_rig

FIELDS = {"outcome_observed": "approved", "pass_chance": "chance"}


def passed(records, chance=1):
    return [record | {"approved": True, "chance": chance} for record in records]


@pytest.mark.parametrize(
    ("let_through", "most"), [(None, 100), (0.05, 100), (0.002, 500), (1e-5, 1000)]
)
def test_only_the_config_can_raise_the_most_that_a_row_weighs(tmp_path, let_through, most):
    config = make_config(tmp_path, decision={"threshold": 0.5, "let_through": let_through})

    @given(st.floats(0, 1, width=32) | st.just(np.nan), st.booleans())
    def check(chance, has_passed):
        rows = pa.table({"pass_chance": pa.array([chance], pa.float32()), "observed": [has_passed]})
        expected = has_passed * min(1 / chance, most) if 0 < chance < 1 else 1
        assert weighed(rows, LabelRules.of(config))["weight"][0].as_py() == pytest.approx(expected)

    check()


@pytest.mark.parametrize("batch", [1, 200], ids=["row by row", "as columns"])
def test_impossible_chance_is_rejected(tmp_path, batch):
    rig, records = Rig(tmp_path, schema=FIELDS), payments([0], 200)
    for chance in (1e-30, 1e-60, 1e-9):
        rig.land(0, [*passed(records[:1], chance), *passed(records[1:batch], 0.05)])
    [found] = list_reasons(rig.store)
    assert (found.count, "too small a chance" in found.reason) == (3, True)


@pytest.mark.parametrize("pick", [goods, frauds])
def test_one_row_with_a_tiny_chance_spoils_neither_the_stream_nor_a_fit(tmp_path, pick):
    def scores(name, chance):
        records = passed(payments(range(8), 1000))
        pick(records[3100:])[0]["chance"] = chance
        rig = Rig(
            tmp_path / name,
            schema=FIELDS,
            training={"reservoir_rows": "all", "cold": {"num_round": 40}},
        )
        rig.feed(records)
        later = payments([9], 3000)
        streamed = load_model(rig.config).score(later)
        register(records, rig.config)
        is_fraud = np.array([record["fraud"] for record in later]) == 1
        return np.array(
            [own[is_fraud].mean() for own in (streamed, load_model(rig.config).score(later))]
        )

    assert (scores("tiny", 2e-6) > 0.8 * scores("plain", 1)).all()


@given(st.lists(st.tuples(st.integers(0, 1), st.sampled_from([1.0, 20.0, 1000.0])), min_size=1))
def test_no_row_outweighs_the_rest_of_its_class_in_a_fit(rows):
    known, given_weights = map(np.array, zip(*rows, strict=True))
    weights = weights_in_a_fit(pa.table({"label": known, "weight": given_weights}), None)
    for own in (weights[known == label] for label in set(known)):
        assert own.max() <= max(own.sum() - own.max(), 1)
    assert (weights != given_weights).sum() <= len(set(known))


def test_declined_row_that_had_a_chance_counts_in_no_figure_whenever_its_label_comes(tmp_path):
    rig = labelled_rig(tmp_path, schema=FIELDS)
    declined = [r | {"approved": False, "chance": 0.05} for r in goods(payments([1], 50))[:6]]
    declined = [
        r | {"payment_id": f"declined-{at}", "fraud": at % 2} for at, r in enumerate(declined)
    ]
    rig.feed([*declined, *passed(payments(range(3)))])
    rig.report(goods(declined), 1, 3.5)
    rig.feed(passed(payments([3, 4])))
    assert (rig.state.tally.counts.late_labels, rig.commits[1].quality.rows) == (0, 600)
    assert not any(name.startswith("declined") for name in rig.learned())
    table = pa.Table.from_pylist([*declined, *passed(payments(range(3)))])
    assert run_backtest(table, rig.config).result.policies[0].quality.rows == 1200
