import re

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from streamtrain.records import key_spelling
from streamtrain.records.hashing import KeyHasher
from streamtrain.records.key_spelling import canonical

octets = st.sampled_from(["0", "00", "7", "07", "010", "255", "256"])
keys = st.one_of(
    st.text("aZ@.É:0 -", min_size=1, max_size=7),
    st.lists(octets, min_size=4, max_size=4).map(".".join),
    st.ip_addresses(v=6).map(lambda address: address.exploded.upper()),
    st.lists(st.sampled_from(["4111", "11111", "1"]), min_size=3, max_size=5).map("-".join),
    st.sampled_from(["Unknown", "N/A", "Guest", "GÄST"]),
)


@given(st.lists(st.tuples(keys | st.none(), keys), min_size=1, max_size=8))
def test_table_and_request_give_a_key_the_same_hash(pairs):
    hasher = KeyHasher(b"secret", ("guest", "gäst"))
    kind = pa.struct({"a": pa.string(), "b": pa.string()})
    rows = pa.table({"keys": pa.array(pairs, kind)})
    assert hasher.of_rows(rows, ["a", "b"]).tolist() == [hasher.of_key(pair) for pair in pairs]


@given(keys)
def test_spelling_is_final_and_the_short_cut_misses_nothing(key):
    spelled, short_cut = canonical(key), key_spelling._MAY_HAVE_ANOTHER_SPELLING
    assert canonical(spelled) == spelled
    key_spelling._MAY_HAVE_ANOTHER_SPELLING = re.compile("")
    try:
        assert canonical(key) == spelled
    finally:
        key_spelling._MAY_HAVE_ANOTHER_SPELLING = short_cut
