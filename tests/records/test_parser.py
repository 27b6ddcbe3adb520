import json
import math
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from streamtrain.errors import RecordRejected
from streamtrain.records import times
from streamtrain.records.encoding import Encoding
from streamtrain.records.parser import MAX_RECORD_BYTES, RecordParser
from streamtrain.records.schema import Schema
from streamtrain.records.tables import to_table

SCHEMA = Schema("binary", "at", "fraud", ("amount", "shop"), categorical=("shop",), id="id")
TEN_O_CLOCK = 1_772_359_200_000_000
WALL_CLOCK = TEN_O_CLOCK + 3_600_000_000
GOOD = {"id": '"a"', "at": '"2026-03-01T10:00:00Z"', "fraud": "0", "amount": "1", "shop": '"x"'}


def parse(schema=SCHEMA, **json_texts):
    fields = ",".join(f'"{name}":{text}' for name, text in (GOOD | json_texts).items() if text)
    return RecordParser(schema).record(f"{{{fields}}}".encode(), WALL_CLOCK)


@pytest.mark.parametrize(
    ("text", "number"), [("1.5", 1.5), ('"1.5"', 1.5), ("1.5e0", 1.5), ("true", 1), ("false", 0)]
)
def test_number_is_read_in_any_spelling(text, number):
    assert parse(amount=text).features[0] == number


@pytest.mark.parametrize("text", [None, "null", '""', "NaN"])
def test_missing_feature_is_never_zero(text):
    record = parse(amount=text, shop=text) if text else parse(amount=None, shop="null")
    assert math.isnan(record.features[0])
    assert record.features[1] is None


@pytest.mark.parametrize("text", ["1", "1.0", '"1"', "true", '"TRUE"'])
def test_label_is_read_in_any_spelling(text):
    assert parse(fraud=text).label == 1


def test_ids_and_categories_are_kept_exactly():
    assert parse(id="9007199254740993").id == "9007199254740993"
    assert parse(id='"007"').id == "007"
    assert parse(shop="7").features == parse(shop='"7"').features
    assert parse(shop='"café 🛒"', extra="[1]").features == [1, "café 🛒"]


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
    ],
)
def test_time_without_a_zone_is_utc(text):
    assert parse(at=f'"{text}"').time == TEN_O_CLOCK


def test_time_follows_its_unit_or_format():
    assert parse(replace(SCHEMA, time_unit="ms"), at=TEN_O_CLOCK // 1000).time == TEN_O_CLOCK
    day_first = replace(SCHEMA, time_format="%d/%m/%Y %H:%M")
    assert parse(day_first, at='"01/03/2026 10:00"').time == TEN_O_CLOCK


@pytest.mark.parametrize(
    ("field", "text", "reason"),
    [
        *(("amount", text, "amount: ") for text in ('"abc"', "{}", "Infinity", "1e39")),
        *(("fraud", text, "fraud: .* write 0 or 1") for text in ("2", "-1", '"maybe"')),
        *(("at", text, "at: ") for text in (None, '"10:00:00"', '"2026-02-30"', '"2026-03-03"')),
        ("at", "1772359200", "set schema.time_unit"),
        ("at", '"03/04/2026"', "set schema.time_format"),
        ("id", None, "id: missing"),
    ],
)
def test_bad_field_is_rejected_by_name(field, text, reason):
    with pytest.raises(RecordRejected, match=reason):
        parse(**{field: text})


@pytest.mark.parametrize(
    ("payload", "reason"),
    [
        (b"{}", "none of the features"),
        (b'{"AMOUNT": 1}', '"AMOUNT" for amount'),
        (b'{"amount": 1', "not valid JSON"),
        (b'{"amount": 1} junk', "not valid JSON"),
        (b"5", "a JSON object"),
        (b"[]", "a JSON object"),
        pytest.param(b"[" * 1000 + b"]" * 1000, "not valid JSON", id="nested"),
        pytest.param(b" " * (MAX_RECORD_BYTES + 1), "over the limit", id="huge"),
    ],
)
def test_payload_that_is_no_record_is_rejected(payload, reason):
    with pytest.raises(RecordRejected, match=reason):
        RecordParser(SCHEMA).record(payload, WALL_CLOCK)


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
