import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from streamtrain.records.keys import row_keys


@given(st.lists(st.text(min_size=1, max_size=20), min_size=1, max_size=10, unique=True))
def test_ids_key_depends_on_that_id_alone(ids):
    together = row_keys(pa.table({"id": ["before", *ids]})[1:]).tolist()
    assert together == [row_keys(pa.table({"id": [one]}))[0] for one in ids]
    assert len(set(together)) == len(ids)
