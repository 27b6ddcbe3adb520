from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamtrain.labels.duplicates import distinct_rows
from streamtrain.learning.sampling.reservoir import Sampler, as_sample
from streamtrain.records.keys import row_keys
from streamtrain.records.tables import labels
from streamtrain.store.commits.entries import Window
from tests.payments import FIRST_HOUR, HOUR, as_table, make_config, payments

NO_KEYS = np.empty(0, np.uint64)


def sampler(hour, capacity, seed=0):
    start = FIRST_HOUR + hour * HOUR
    return Sampler(Window(start, start + HOUR, start + HOUR), seed, capacity, pool_by_label=True)


@pytest.fixture(scope="module")
def hours(tmp_path_factory):
    config = make_config(tmp_path_factory.mktemp("config"))
    tables = (distinct_rows(as_table(payments([h], 1000), config), NO_KEYS) for h in range(6))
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
        drawn, weights = sampler(5, 400, seed).draw(reservoir, 200, decay=0)
        assert ((labels(reservoir) == 0).sum(), (labels(drawn) == 0).sum()) == (400, 200)
        odds.append(weights[labels(drawn) == 0].sum() / weights[labels(drawn) == 1].sum())
    everything = labels(pa.concat_tables(hours))
    assert np.mean(odds) == pytest.approx((everything == 0).sum() / everything.sum(), rel=0.03)


def test_identical_rows_without_an_id_are_all_kept(tmp_path):
    rows = as_table(payments([0], 1) * 3, make_config(tmp_path, schema={"id": None}))
    assert len(set(distinct_rows(rows, NO_KEYS)["key"].to_pylist())) == 3


@given(st.lists(st.text(min_size=1, max_size=20), min_size=1, max_size=10, unique=True))
def test_ids_key_depends_on_that_id_alone(ids):
    together = row_keys(pa.table({"id": ["before", *ids]})[1:]).tolist()
    assert together == [row_keys(pa.table({"id": [one]}))[0] for one in ids]
    assert len(set(together)) == len(ids)
