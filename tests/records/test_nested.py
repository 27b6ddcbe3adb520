import json
import math

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from streamtrain.errors import RecordRejected
from streamtrain.records import batches, times
from streamtrain.records.batches import parse_labels, parse_records
from streamtrain.records.feeds import Feed
from streamtrain.records.files.options import FileOptions
from streamtrain.records.json_text import encode_json
from streamtrain.records.parser import RecordParser
from streamtrain.records.schema import Schema
from streamtrain.records.schema_variants import label_schema_of
from streamtrain.records.tables import event_times, labels
from tests.debezium import NESTED_SCHEMA, cents, change, micros, nested, wrapped
from tests.payments import make_config, payments

SCHEMA = Schema(
    "binary", "at", "fraud", ("amount.value", "card.shop.kind"), ("card.shop.kind",), id="id"
)
AT = "2025-03-01T10:00:00Z"
ROW = {"id": "a", "at": AT, "amount": {"value": 1.5}, "card": {"shop": {"kind": "x"}}}


def parse(records, schema=SCHEMA):
    return parse_records(pa.array(map(encode_json, records), pa.binary()), schema, times.now())


def features(record, schema=SCHEMA):
    """As one record alone gives them, and a batch of it."""
    alone, among_many = (parse([record] * count, schema) for count in (1, 70))
    if alone.rejections:
        assert len(among_many.rejections) == 70
        return str(alone.rejections[0])
    [row], many = alone.table.to_pylist(), among_many.table.to_pylist()
    assert repr(many) == repr([row] * 70)
    return repr([*row["features"].values()])


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, [1.5, "x"]),
        ({"amount.value": 2}, [2.0, "x"]),
        ({"amount.value": None}, [math.nan, "x"]),
        ({"card": {"shop.kind": "y", "shop": {"kind": "x"}}}, [1.5, "y"]),
        ({"card": None}, [1.5, None]),
        ({"card": {"shop": ""}}, [1.5, None]),
        ({"card": {"Shop": {"KIND": "y"}}}, [1.5, "y"]),
        ({"card": json.dumps({"shop": {"kind": "y"}})}, [1.5, "y"]),
        ({"amount": {"value": {"scale": 2, "value": cents(-2.5)}}}, [-2.5, "x"]),
    ],
)
def test_field_is_found_by_its_path_and_a_flat_key_wins(change, expected):
    assert features(ROW | change) == repr(expected)


KEYS = st.sampled_from(
    [
        "amount",
        "Amount",
        "value",
        "VALUE",
        "amount.value",
        "card",
        "shop",
        "kind",
        "shop.kind",
        "other",
    ]
)
LEAVES = st.sampled_from([None, 1, 2.5, "3", "", "x ", "NA", "nan", "null", True, '{"value": 4}'])
OBJECTS = st.dictionaries(
    KEYS,
    st.recursive(LEAVES, lambda inner: st.dictionaries(KEYS, inner, max_size=3), max_leaves=4),
    max_size=3,
)


@settings(max_examples=300)
@given(
    st.lists(st.tuples(st.booleans(), OBJECTS), min_size=1, max_size=3),
    st.sampled_from([(), ("amount.value",), ("other",)]),
)
def test_batch_of_mixed_shapes_gives_what_each_record_gives_alone(changes, required):
    records = [
        (ROW if is_whole else {"id": "a", "at": AT}) | change for is_whole, change in changes
    ]
    schema = replace(SCHEMA, required=required)
    alone = [parse([record], schema) for record in records]
    found = parse([record for record in records for _ in range(64)], schema)
    assert repr(found.table.to_pylist()) == repr(
        [r for p in alone for r in p.table.to_pylist() * 64]
    )


def test_nested_quoted_and_respelled_records_take_the_short_cut(monkeypatch):
    monkeypatch.setattr(RecordParser, "record", None)
    quoted = ROW | {"amount": {"value": "2.5"}, "card": None, "fraud": "Yes", "note": [1]}
    assert len(parse([ROW, quoted, ROW | {"amount": {"value": "NA"}}] * 30).table) == 90
    assert len(parse([ROW | {"amount": {"Value": 1}}] * batches._FEW_ROWS).table) == 64


@pytest.mark.parametrize("absent", [{}, {"value": None}, {"value": "NA"}, None])
def test_record_without_a_required_field_is_rejected(absent):
    schema = replace(SCHEMA, required=("amount.value",))
    assert features(ROW, schema) == "[1.5, 'x']"
    assert "amount.value: missing, and schema.required" in features(
        ROW | {"amount": absent}, schema
    )


@pytest.mark.parametrize(
    ("settings", "fields"),
    [
        ({"time_unit": "ns"}, {"at": micros(AT) * 1000 + 999}),
        ({"time_unit": "ns"}, {"at": str(micros(AT) * 1000 + 999)}),
        ({"time_unit": "h", "time_origin": "2025-03-01T02:00:00+02:00"}, {"at": 10}),
        ({"time_unit": "d", "time_origin": "2025-02-28T22:00"}, {"at": 0.5}),
        ({"time": ("y", "m", "d", "t")}, {"y": 2025, "m": 3, "d": "01", "t": "10:00"}),
        ({"time": ("d", "t"), "time_format": "%d/%m/%Y %H%M"}, {"d": "01/03/2025", "t": 1000}),
    ],
)
@pytest.mark.parametrize("count", [1, 70])
def test_time_is_read_from_a_count_or_from_several_fields(settings, fields, count):
    parsed = parse([ROW | fields] * count, replace(SCHEMA, **settings))
    assert event_times(parsed.table).tolist() == [micros(AT)] * count


def test_envelopes_give_the_bare_record_and_a_delete_is_a_tombstone(tmp_path):
    schema = Schema.of(make_config(tmp_path, schema=NESTED_SCHEMA))
    rows = payments([0], 70)
    expected = repr(parse(map(nested, rows), schema).table.to_pylist())
    records = [*map(wrapped, rows), wrapped(rows[0], "d"), None, {"op": "t", "after": None}, "junk"]
    found = parse(records, replace(schema, envelope="debezium"))
    assert (repr(found.table.to_pylist()), found.tombstones, [*found.rejections]) == (
        expected,
        [70, 71],
        [72, 73],
    )
    in_connect = [{"schema": None, "payload": nested(row) | {"extra": math.nan}} for row in rows]
    assert (
        repr(parse(in_connect, replace(schema, envelope="connect")).table.to_pylist()) == expected
    )

    pq.write_table(
        pa.Table.from_pylist([change("c", nested(row)) for row in rows]), tmp_path / "a.pq"
    )
    pq.write_table(pa.Table.from_pylist([nested(row) for row in rows]), tmp_path / "b.pq")
    for name in ("a.pq", "b.pq"):
        [table] = FileOptions(envelope="debezium").records(tmp_path / name, schema).tables()
        assert repr(table.drop_columns("row").to_pylist()) == expected


LATER = "2025-03-02T10:00:00Z"
DISPUTE = {"payment": "a", "opened": AT}


@pytest.mark.parametrize(
    ("record", "label", "time"),
    [
        (change("c", DISPUTE, LATER), 1, AT),
        (change("c", {"payment": "a"}, LATER), 1, LATER),
        (change("d", DISPUTE, LATER), math.nan, LATER),
        (change("u", DISPUTE | {"fraud": 0}, LATER), 0, LATER),
        (change("u", DISPUTE | {"fraud": 0}, LATER, DISPUTE), 0, LATER),
        (change("u", DISPUTE | {"fraud": 0}, LATER, DISPUTE | {"opened": "2025-01-01"}), 0, AT),
        (change("d", DISPUTE), math.nan, "2025-03-01T10:00:00.000001Z"),
        (change("d", {"id": 5}), None, "REPLICA IDENTITY FULL"),
        ({"payment_id": "a"}, None, "schema.label_id"),
    ],
)
def test_changed_or_deleted_dispute_overrules_the_first(record, label, time):
    feed = Feed(id="payment", time="opened", field="fraud", default=1, envelope="debezium")
    parsed = parse_labels(
        pa.array([encode_json(record)]), [0], label_schema_of(SCHEMA, feed), times.now()
    )
    if label is None:
        assert time in str(parsed.rejections[0])
    else:
        assert labels(parsed.table)[-1] == pytest.approx(label, nan_ok=True)
        assert times.iso(int(event_times(parsed.table)[-1])) == time


@pytest.mark.parametrize("value", [12, "12", [12]])
def test_value_in_the_place_of_an_object_is_rejected(value):
    parser = RecordParser(Schema("binary", (), None, ("amount.value", "x")))
    with pytest.raises(RecordRejected, match=r"amount\.value"):
        parser.features({"amount": value, "x": 1})
    assert parser.features({"amount": value, "amount.value": 3, "x": 1}) == [3, 1]
