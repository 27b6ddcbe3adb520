import json
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from streamtrain.errors import RecordRejected
from streamtrain.records import times
from streamtrain.records.encoding import Encoding
from streamtrain.records.parser import RecordParser
from streamtrain.records.schema import Schema
from streamtrain.records.tables import to_table

SCHEMA = Schema("binary", "at", "fraud", ("amount", "shop"), categorical=("shop",), id="id")
TEN_O_CLOCK = 1_772_359_200_000_000
WALL_CLOCK = TEN_O_CLOCK + 3_600_000_000
GOOD = {"id": '"a"', "at": '"2026-03-01T10:00:00Z"', "fraud": "0", "amount": "1", "shop": '"x"'}


def parse(schema=SCHEMA, **json_texts):
    fields = ",".join(f'"{name}":{text}' for name, text in (GOOD | json_texts).items() if text)
    return RecordParser(schema).record(f"{{{fields}}}".encode(), WALL_CLOCK)


@pytest.fixture
def host_in_tokyo(monkeypatch):
    monkeypatch.setenv("TZ", "JST-9")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


@pytest.mark.usefixtures("host_in_tokyo")
@pytest.mark.parametrize(
    "text",
    [
        "2026-03-01T12:00:00+02:00",
        "2026-03-01 10:00:00",
        "2026-03-01T10:00:00.000",
        "2026/3/1 10:00",
        "1 Mar 2026 10:00:00",
        "01-MAR-2026 10:00",
        "March 1, 2026, 10:00",
    ],
)
def test_time_without_a_zone_is_utc(text):
    assert parse(at=f'"{text}"').time == TEN_O_CLOCK


def test_time_follows_its_unit_or_format():
    assert parse(replace(SCHEMA, time_unit="ms"), at=TEN_O_CLOCK // 1000).time == TEN_O_CLOCK
    day_first = replace(SCHEMA, time_format="%d/%m/%Y %H:%M")
    assert parse(day_first, at='"01/03/2026 10:00"').time == TEN_O_CLOCK


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=12),
    lambda inner: st.lists(inner, max_size=2),
    max_leaves=3,
)


@given(st.sampled_from(sorted(GOOD)), JSON)
def test_any_value_is_rejected_or_gives_one_vector_in_the_stream_and_a_request(field, value):
    try:
        record = parse(**{field: json.dumps(value)})
    except RecordRejected as rejection:
        reason = str(rejection)
    else:
        table = to_table([record], SCHEMA)
        encoding = Encoding.following(None, SCHEMA).learn(table, cold=True)
        np.testing.assert_array_equal(
            encoding.encode_table(table), encoding.encode_values([record.features])
        )
        return
    assert reason.startswith(f"{field}: ")


@given(st.integers(0, WALL_CLOCK))
def test_printed_time_reads_back(instant):
    assert parse(at=f'"{times.iso(instant)}"').time == instant
