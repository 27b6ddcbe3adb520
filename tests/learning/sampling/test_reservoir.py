from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamtrain.labels.join import distinct_rows
from streamtrain.labels.rules import LabelRules
from streamtrain.labels.weights import weighed
from streamtrain.learning.sampling.ages import after_window, ages_of
from streamtrain.learning.sampling.reservoir import Sampler, as_sample
from streamtrain.records.tables import labels, with_order
from streamtrain.store.commits.entries import Window
from streamtrain.store.samples import Silences
from tests.payments import FIRST_HOUR, HOUR, as_table, make_config, payments
from tests.replays import Recorder, replayed, with_frauds
from tests.rig import labelled_rig


def sampler(hour, capacity, seed=0):
    start = FIRST_HOUR + hour * HOUR
    return Sampler(Window(start, start + HOUR, start + HOUR), seed, capacity, pool_by_label=True)


@pytest.fixture(scope="module")
def hours(tmp_path_factory):
    config = make_config(tmp_path_factory.mktemp("config"))
    tables = (distinct_rows(as_table(payments([h], 1000), config)) for h in range(6))
    tables = (weighed(rows, LabelRules.of(config)) for rows in tables)
    return [as_sample(rows, np.linspace(0.2, 3, rows.num_rows)) for rows in tables]


@given(st.lists(st.integers(0, 1000), max_size=4), st.integers(1, 300))
def test_pruning_each_shard_first_changes_nothing(hours, cuts, capacity):
    sample, ends = sampler(0, capacity), [0, *sorted(cuts), 1000]
    shards = [sample.prefilter(hours[0][a:b]) for a, b in pairwise(ends)]
    found, expected = (
        sample.thin(rows).sort_by("key").select(["key", "inclusion"])
        for rows in (pa.concat_tables(shards[::-1]), hours[0])
    )
    assert found == expected


def test_weights_undo_the_sampling(hours):
    odds = []
    for seed in range(30):
        reservoir = hours[0][:0]
        for hour, rows in enumerate(hours):
            reservoir = sampler(hour, 400, seed).thin(pa.concat_tables([reservoir, rows]))
        drawn, weights = sampler(5, 400, seed).draw(reservoir, 200, 0, seed, weights=1)
        assert ((labels(reservoir) == 0).sum(), (labels(drawn) == 0).sum()) == (400, 200)
        odds.append(weights[labels(drawn) == 0].sum() / weights[labels(drawn) == 1].sum())
    everything = labels(pa.concat_tables(hours))
    assert np.mean(odds) == pytest.approx((everything == 0).sum() / everything.sum(), rel=0.03)


def test_identical_rows_without_an_id_are_all_kept(tmp_path):
    rows = as_table(payments([0], 1) * 3, make_config(tmp_path, schema={"id": None}))
    assert len(set(distinct_rows(with_order(rows, 0, 0))["key"].to_pylist())) == 3


def test_new_seed_leaves_the_weights_true(tmp_path):
    rig = labelled_rig(tmp_path, training={"reservoir_rows": 500, "policy": "resample"})
    rig.feed(payments(range(15), 400))
    rig.restart(training={"seed": 1})
    rig.feed(payments(range(15, 22), 400))
    rows = rig.sampled().to_pandas()
    assert (1 / rows.inclusion).sum() == pytest.approx(21 * 400, rel=0.12)


@pytest.mark.parametrize("policy", ["incremental", "sliding"])
@pytest.mark.parametrize("trickle", [(), range(4, 2000, 100)], ids=["silence", "a trickle"])
def test_long_silence_forgets_nothing(tmp_path, policy, trickle):
    def weights_after(gap, between):
        engine = Recorder()
        later = with_frauds(payments(range(3 + gap, 6 + gap)), 0)
        config = make_config(tmp_path, training={"policy": policy}, gate={"label_check": False})
        replayed(
            [*payments(range(3), 1500), *with_frauds(payments(between, 1), 0), *later],
            config,
            engine,
        )
        return np.average(engine.rows.labels, weights=engine.rows.weights)

    assert weights_after(90 * 24, trickle) == pytest.approx(weights_after(0, ()), rel=0.05)


@given(st.lists(st.tuples(st.integers(1, 50), st.sampled_from([0, 100])), min_size=1, max_size=25))
def test_age_is_the_number_of_later_windows_with_rows(windows):
    silences, starts = Silences(), np.cumsum([gap for gap, _ in windows]) * HOUR
    for start, (_, rows) in zip(starts.tolist(), windows, strict=True):
        silences = after_window(silences, window := Window(start, start + HOUR, 0), rows)
    expected = [sum(rows > 0 for _, rows in windows[at + 1 :]) for at in range(len(windows))]
    assert ages_of(starts + 5, window, silences.spans).tolist() == expected
