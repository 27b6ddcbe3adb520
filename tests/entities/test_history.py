from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamtrain.entities.additions import additions_of, negated, total
from streamtrain.entities.history import columns_of_rows
from streamtrain.entities.update import histories, new_memory, with_additions
from streamtrain.records.keys import mix
from streamtrain.records.schema import Entity
from streamtrain.store import runs, sorted_files
from streamtrain.store.backends import MemoryStore

ENTITY = Entity("shop", ("shop",))
# Some share their first 32 bits.
KEYS = np.array([1, 2, 2**32, 2**32 + 1, 2**40, 2**63, 2**64 - 2, 2**64 - 1], np.uint64)
ROWS = st.lists(
    st.tuples(st.integers(0, 7), st.integers(0, 9), st.sampled_from([0, 1]), st.integers(1, 99)),
    max_size=8,
)


def additions(rows):
    places, starts, known, amounts = np.array(rows, np.int64).reshape(-1, 4).T
    return total([additions_of(KEYS[places], starts, known.astype("f4"), amounts.astype("f4"))])


@given(st.lists(st.tuples(ROWS, st.booleans()), min_size=1, max_size=12))
def test_columns_are_those_of_the_rows_that_were_added_and_not_taken_out(steps):
    store, memory, kept = MemoryStore(), new_memory(ENTITY, 1, 0), defaultdict(list)
    changes = [additions(rows) for rows, _ in steps]
    changes += [negated(additions(rows)) for rows, is_undone in steps if is_undone]
    with pytest.MonkeyPatch.context() as patch:
        for module in (runs, sorted_files):
            patch.setattr(module, "SHARD_RECORDS", 3)
        patch.setattr(runs, "_RUNS_MERGED", 2)
        for change in changes:
            memory = with_additions(store, memory, change, 10, 99)
    for place, *row in (row for rows, is_undone in steps if not is_undone for row in rows):
        kept[place].append(row)

    found = columns_of_rows(histories(store, memory.states[-1], KEYS, 1), KEYS, np.ones(8), 10, 1)
    for place, row in enumerate(found):
        if not kept[place]:
            assert np.isnan(row).all()
            continue
        starts, frauds, amounts = np.array(kept[place]).T
        weights = [0.5 ** ((10 - starts) / life) for life in (1, 7, 30)]
        good = weights[2] * (1 - frauds)
        expected = [*(w @ frauds / w.sum() for w in weights), *(w @ frauds for w in weights)]
        expected.append(good.sum() / (good @ amounts) if good.any() else np.nan)
        assert row == pytest.approx(expected, rel=2e-3, nan_ok=True)


def many(keys, start):
    ones = np.ones(len(keys), np.float32)
    return total(
        [additions_of(mix(np.array(keys, np.uint64), 1), np.full(len(keys), start), ones, ones)]
    )


def test_stalest_keys_go_past_the_cap_and_all_go_in_the_end():
    store, memory = MemoryStore(), new_memory(ENTITY, 1, 0)

    def known(keys):
        return len(histories(store, memory.states[-1], mix(np.array(keys, np.uint64), 1), 1))

    for start in range(4):
        memory = with_additions(
            store, memory, many(range(1000 * start, 1000 * start + 1000), start), start + 1, 2500
        )
    assert (known(range(1000)), known(range(2000, 4000)), memory.evicted) == (0, 2000, 1500)
    assert known(range(1000, 2000)) == pytest.approx(500, abs=50)
    memory = with_additions(store, memory, many(range(5000, 9000), 400), 401, 10**6)
    assert (known(range(9000)), [run.rows for run in memory.states[-1].runs]) == (4000, [4000])


def test_update_writes_its_own_keys_a_few_times_however_many_there_are():
    store, memory = MemoryStore(), new_memory(ENTITY, 1, 0)
    memory, written = with_additions(store, memory, many(range(200_000), 0), 1, 10**6), {}
    [base] = memory.states[-1].runs
    for step in range(1, 70):
        memory = with_additions(
            store, memory, many(range(step * 1000, step * 1000 + 1000), step), step + 1, 10**6
        )
        written |= {run: run.rows for run in memory.states[-1].runs if run != base}
        assert len(memory.states[-1].runs) < 16
    assert sum(written.values()) < 3 * 69_000
