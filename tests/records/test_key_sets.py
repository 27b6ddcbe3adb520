import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streamtrain.records.key_sets import distinct, firsts, is_among, order_by

# Near both ends and each other, so that some differ only in the bits that a packed sort drops.
KEYS = st.one_of(st.integers(0, 9), st.integers(2**64 - 9, 2**64 - 1), st.integers(0, 2**64 - 1))
TIMES = st.one_of(st.integers(-3, 3), st.integers(-(2**63), 2**63 - 1))


@given(st.lists(st.tuples(KEYS, TIMES), max_size=40), st.lists(KEYS, max_size=9))
def test_keys_are_sorted_and_compared_as_python_would(events, others):
    keys = np.array([key for key, _ in events], np.uint64)
    times = np.array([time for _, time in events], np.int64)
    order = sorted(range(len(events)), key=events.__getitem__)
    earliest = {events[at][0]: at for at in reversed(order)}

    assert order_by(keys, times).tolist() == order
    assert firsts(keys, times).tolist() == [earliest[key] for key in sorted(earliest)]
    assert distinct(keys).tolist() == sorted(earliest)
    assert is_among(keys, np.array(others, np.uint64)).tolist() == [k in others for k, _ in events]
