from datetime import UTC, datetime

import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from streamtrain.records import times
from streamtrain.records.batches import parse_records
from streamtrain.records.columns import plain_table
from streamtrain.records.json_text import encode_json
from streamtrain.records.schema import Schema

SCHEMA = Schema(
    "binary",
    "at",
    "fraud",
    ("amount", "shop"),
    categorical=("shop",),
    id="id",
    label_time="told",
    outcome_observed="approved",
    served_score="given",
    amount="amount",
)
GOOD = {"at": datetime(2020, 1, 1, tzinfo=UTC), "id": 7, "fraud": 1, "amount": 1.5, "shop": "a"}
VALUES = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(2**63), 2**63 - 1),
    st.floats(),
    st.sampled_from([0, 1, 0.5, 1 + 1e-9, -0.0, "", "NA", "1", "x" * 1025]),
    st.datetimes(),
)


def parsed(record):
    return parse_records(pa.array([encode_json(record)]), SCHEMA, times.now()).table


@settings(max_examples=500)
@given(st.sampled_from(SCHEMA.fields), VALUES)
def test_short_cut_gives_the_parsers_table_or_declines(field, value):
    record = GOOD | {field: value}
    table = plain_table(pa.RecordBatch.from_pylist([record]), SCHEMA, times.now())
    # As text, since NaN equals nothing.
    assert table is None or repr(table.to_pylist()) == repr(parsed(record).to_pylist())


def test_short_cut_takes_a_plain_record():
    table = plain_table(pa.RecordBatch.from_pylist([GOOD]), SCHEMA, times.now())
    assert table.schema == parsed(GOOD).schema
