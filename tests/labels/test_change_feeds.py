"""Whatever changes led to a table of disputes, its labels are those of an export of it."""

import io
import json

import fastavro
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from connectors.kafka.avro import avro_reader
from streamtrain.labels.rules import HINDSIGHT, LabelRules
from streamtrain.labels.standing import standing, timeline
from streamtrain.records.batches import parse_labels, parse_records
from streamtrain.records.feeds import Feed
from streamtrain.records.json_text import encode_json
from streamtrain.records.schema import Schema
from streamtrain.records.schema_variants import label_schema_of
from streamtrain.records.tables import event_times
from streamtrain.records.times import NEVER, iso
from streamtrain.store.door import keys_of_ids
from streamtrain.store.events import COPY, EVENT, events_of
from tests.payments import FIRST_HOUR, payments
from tests.rig import frauds, labelled_rig

DAY_MS = 86_400_000
MARCH = 1_772_323_200_000
PAYMENTS = ["1", "2", "3"]
RULES = LabelRules(1, 1, 1, presume_negative=True, has_label_topic=True, most_weight=1)
COLUMNS = {"dispute": "long", "payment": "long", "status": "string"}
TIME_TYPE = "io.debezium.time.Timestamp"


def full(op, before, after, at):
    sides = {"before": before and as_text(before), "after": after and as_text(after)}
    return sides | {"op": op, "source": {"ts_ms": at}}


def as_text(row):
    return row | {"opened": iso(row["opened"] * 1000)}


def with_schema(op, before, after, at):
    row = [{"field": "opened", "name": TIME_TYPE}]
    described = {"fields": [{"field": side, "fields": row} for side in ("before", "after")]}
    change = {"op": op, "before": before, "after": after, "source": {"ts_ms": at}}
    return {"schema": described, "payload": change}


_ROW = [{"name": name, "type": kind} for name, kind in COLUMNS.items()]
_ROW += [{"name": "opened", "type": {"type": "long", "connect.name": TIME_TYPE}}]
_AVRO = {
    "type": "record",
    "name": "Envelope",
    "fields": [
        {"name": "before", "type": ["null", {"type": "record", "name": "Row", "fields": _ROW}]},
        {"name": "after", "type": ["null", "Row"]},
        {"name": "op", "type": "string"},
        {"name": "ts_ms", "type": "long"},
    ],
}
_read_avro = avro_reader(json.dumps(_AVRO), [])


def avro(op, before, after, at):
    change = {"op": op, "before": before, "after": after, "ts_ms": at}
    fastavro.schemaless_writer(written := io.BytesIO(), _AVRO, change)
    return _read_avro(io.BytesIO(written.getvalue()))


def mongo(op, before, after, at):
    def document(row):
        typed = {
            "opened": {"$date": row["opened"]},
            "payment": {"$numberLong": str(row["payment"])},
        }
        return json.dumps(row | typed)

    sides = {"before": before and document(before), "after": after and document(after)}
    return sides | {"op": op, "source": {"ts_ms": at}}


def flattened(op, before, after, at):
    marks = {"__op": op, "__deleted": str(op == "d").lower(), "__source_ts_ms": at}
    return as_text(after or before) | marks


def barely_flattened(op, before, after, _):
    return as_text(after or before) | {"__deleted": op == "d"}


FORMS = {
    form.__name__: form for form in (full, with_schema, avro, mongo, flattened, barely_flattened)
}


def schema_of(**feed):
    words = (("lost", 1), ("won", 0), ("open", None))
    given = {"id": "payment", "time": "opened", "field": "status", "values": words}
    own = Feed(**given | {"envelope": "debezium"} | feed)
    return label_schema_of(Schema("binary", (), None, ()), own)


def parsed(records, **feed):
    payloads = pa.array(map(encode_json, records), pa.large_binary())
    return parse_labels(payloads, [MARCH * 1000] * len(records), schema_of(**feed), NEVER)


def labels_from(records, **feed):
    found = parsed(records, **feed)
    assert not found.rejections
    own = np.zeros(len(PAYMENTS), EVENT)
    own["key"], own["kind"] = keys_of_ids(PAYMENTS), COPY
    return RULES.label_at(own, events_of(found.table), HINDSIGHT).tolist()


rows = st.fixed_dictionaries(
    {
        "dispute": st.integers(1, 4),
        "payment": st.integers(1, len(PAYMENTS)),
        "status": st.sampled_from(["lost", "lost", "won", "open"]),
        "opened": st.integers(0, 3).map(lambda day: MARCH + day * DAY_MS),
    }
)
steps = st.tuples(
    st.sampled_from(["put", "put", "delete", "snapshot", "again"]), rows, st.booleans()
)


def history(taken, may_move=True):
    """The changes, and the table that they leave. Some share their millisecond."""
    table, changes, at = {}, [], MARCH + 9 * DAY_MS
    for step, row, is_later in taken:
        old, at = table.get(row["dispute"]), at + is_later
        if step == "put":
            table[row["dispute"]] = new = (
                row | {"payment": old["payment"]} if old and not may_move else row
            )
            changes.append(("u" if old else "c", old, new, at))
        elif step == "delete" and old:
            changes.append(("d", table.pop(row["dispute"]), None, at))
        elif step == "snapshot":
            changes += [("r", None, each, at) for each in table.values()]
        elif step == "again":  # a connector that restarts sends its last changes once more
            changes += changes[-3:]
    return changes, [as_text(row) for row in table.values()]


@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=40)
@given(st.lists(steps, min_size=4, max_size=14), st.booleans())
def test_changes_give_the_labels_of_the_tables_final_state(form, taken, has_key):
    # A flattened update says neither which row it replaces, nor which payment that was of.
    is_flat = "flattened" in form
    changes, table = history(taken, may_move=not is_flat)
    key = "dispute" if has_key or is_flat else None
    assert labels_from([FORMS[form](*each) for each in changes], key=key) == labels_from(table)


@pytest.mark.parametrize("form", [flattened, barely_flattened])
@settings(max_examples=30)
@given(st.lists(steps, max_size=10))
def test_flattened_changes_need_no_key_or_envelope_with_one_dispute_a_payment(form, taken):
    changes, table = history([(s, r | {"dispute": r["payment"]}, t) for s, r, t in taken])
    assert labels_from([form(*each) for each in changes], envelope="none") == labels_from(table)


@settings(max_examples=30)
@given(st.lists(steps, min_size=3, max_size=10), st.randoms())
def test_timeline_has_the_label_that_stands_at_each_moment(taken, random):
    changes, table = history(taken)
    events = events_of(parsed([*(full(*each) for each in changes), *table]).table)
    events["feed"] = [random.choice([0, 7, 8]) for _ in events]
    places, after = timeline(events, (8, 7))
    for event, label in zip(events[places], after, strict=True):
        known = events[(events["key"] == event["key"]) & (events["time"] <= event["time"])]
        assert standing(known, (8, 7))["label"].tolist() == ([] if np.isnan(label) else [label])


ROW = {"dispute": 5, "payment": 1, "status": "lost", "opened": MARCH}


def test_delete_stands_even_if_the_table_has_gained_a_column():
    changes = [("c", None, ROW, MARCH), ("d", ROW | {"fee": 15}, None, MARCH + 1)]
    assert labels_from([full(*each) for each in changes]) == [0, 0, 0]


@pytest.mark.parametrize("time", ["opened", None])
def test_delete_that_has_zeros_for_all_but_its_key_is_rejected(time):
    zeros = {"dispute": 5, "payment": 0, "status": "", "opened": 0}
    [rejection] = parsed([with_schema("d", zeros, None, MARCH)], time=time).rejections.values()
    assert "REPLICA IDENTITY FULL" in str(rejection)
    assert not parsed([with_schema("d", ROW | {"payment": 0}, None, MARCH)], time=time).rejections


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("io.debezium.time.Date", MARCH // DAY_MS),
        ("org.apache.kafka.connect.data.Date", MARCH // DAY_MS),
        ("io.debezium.time.Timestamp", MARCH),
        ("io.debezium.time.MicroTimestamp", MARCH * 1000),
        ("io.debezium.time.NanoTimestamp", MARCH * 10**6),
    ],
)
def test_times_are_read_by_their_types_in_json_and_avro(name, count):
    row = {"payment": 1, "status": "lost", "opened": count}
    in_json = {"schema": {"fields": [{"field": "opened", "name": name}]}, "payload": row}
    kind = json.dumps({"type": "long", "connect.name": name})
    fastavro.schemaless_writer(written := io.BytesIO(), "long", count)
    in_avro = row | {"opened": avro_reader(kind, [])(io.BytesIO(written.getvalue()))}
    found = parsed([in_json, in_avro], spelling=("us", None, None)).table
    known_from = (MARCH + DAY_MS) * 1000 - 1 if name.endswith(".Date") else MARCH * 1000
    assert event_times(found).tolist() == [known_from] * 2


def test_payments_of_oracle_and_mongodb_are_read_and_a_flattened_delete_is_none():
    schema = Schema("binary", "time", None, ("amount",), id="id", envelope="debezium")
    row = {"id": {"scale": 1, "value": "Rg=="}, "time": iso(MARCH * 1000), "amount": 3}
    document = {
        "id": {"$oid": "65f1"},
        "time": {"$date": MARCH},
        "amount": {"$numberDecimal": "3.0"},
    }
    sent = [{"op": "c", "after": row}, {"op": "c", "after": json.dumps(document)}]
    payloads = pa.array(map(encode_json, sent), pa.large_binary())
    assert parse_records(payloads, schema, NEVER).table["id"].to_pylist() == ["7", "65f1"]
    gone = pa.array([encode_json(row | {"__deleted": "true"})] * 99, pa.large_binary())
    bare = Schema("binary", "time", None, ("amount",), id="id")
    assert len(parse_records(gone, bare, NEVER).tombstones) == 99


@pytest.mark.parametrize(("unlabelled", "left"), [("negative", 0), ("drop", None)])
def test_stream_learns_a_late_snapshot_and_forgets_a_deleted_dispute(tmp_path, unlabelled, left):
    rig = labelled_rig(tmp_path, {"unlabelled": unlabelled}, kafka={"label_envelope": "debezium"})
    records = payments(range(5), 200)
    kept, deleted = ({"payment_id": r["payment_id"], "fraud": 1} for r in frauds(records)[:2])
    a_year_on = FIRST_HOUR // 1000 + 365 * DAY_MS
    snapshot = [
        {"op": "r", "after": row, "source": {"ts_ms": a_year_on}} for row in (kept, deleted)
    ]
    rig.land(0, [record | {"fraud": None} for record in records[:400]])
    rig.work()
    rig.land(0, snapshot, "labels")
    rig.land(0, [record | {"fraud": None} for record in records[400:600]])
    rig.work()
    assert [rig.learned()[row["payment_id"]] for row in (kept, deleted)] == [1, 1]
    deleted |= {"reported_at": iso(FIRST_HOUR)}
    snapshot[1] |= {"op": "d", "before": snapshot[1].pop("after"), "source": {}}
    rig.land(0, snapshot[1:], "labels")
    rig.land(0, [record | {"fraud": None} for record in records[600:]])
    rig.work()
    assert [rig.learned().get(row["payment_id"]) for row in (kept, deleted)] == [1, left]
