"""A label's date, or other coarse time, counts from the end of its period."""

import io
import json
from datetime import date, timedelta

import fastavro
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from connectors.kafka.avro import avro_reader
from streamtrain.labels.ripeness import Ripeness
from streamtrain.records.batches import parse_labels, parse_records
from streamtrain.records.files.options import FileOptions
from streamtrain.records.json_text import encode_json
from streamtrain.records.schema import Schema
from streamtrain.records.schema_variants import label_schema_of
from streamtrain.records.times import DAY, HOUR, iso, now
from tests.features.plain import stored_columns
from tests.features.shops import SHOPS, at_shops
from tests.payments import make_config, write_lines
from tests.rig import Rig
from tests.scaffold.samples import infer, raw

DAY_END = "2025-03-02T23:59:59.999999Z"
RECORD = {"payment_id": "p", "time": "2025-03-01T10:00:00Z", "amount": 5, "fraud": 1}
DEBEZIUM_DATE, DAYS = "io.debezium.time.Date", (date(2025, 3, 2) - date(1970, 1, 1)).days


def schema_of(folder, **spelling):
    return Schema.of(make_config(folder, schema={"label_time": "told"} | spelling))


def instants(column):
    return {iso(instant) for instant in column.cast(pa.int64()).to_pylist()}


def known_from(payloads, schema):
    """As labels on records, and as a feed's."""
    payloads = pa.array(payloads)
    records = parse_records(payloads, schema, now())
    feed = parse_labels(payloads, [0] * len(payloads), label_schema_of(schema), now())
    assert not records.rejections | feed.rejections
    return instants(records.table["label_time"]) | instants(feed.table["time"])


@pytest.mark.parametrize("count", [1, 100])
@pytest.mark.parametrize(
    ("told", "spelling", "expected"),
    [
        ("2025-03-02", {}, DAY_END),
        ("2025/3/2", {}, DAY_END),
        ("2 March 2025", {}, DAY_END),
        ("2025-03-02-05:00", {}, "2025-03-03T04:59:59.999999Z"),
        ("2025-W09", {}, DAY_END),
        ("2025-03-02T14", {}, "2025-03-02T14:59:59.999999Z"),
        ("2025-03-02 14:30+02:00", {}, "2025-03-02T12:30:59.999999Z"),
        ("Mar 2, 2025 9:30", {}, "2025-03-02T09:30:59.999999Z"),
        ("02/03/2025", {"time_format": "%d/%m/%Y"}, DAY_END),
        (20250302, {"time_format": "%Y%m%d"}, DAY_END),
        ("2025-03-02", {"time_format": "%d/%m/%Y %H:%M:%S"}, DAY_END),
        ("2025-03-02 -0500", {"time_format": "%Y-%m-%d %z"}, "2025-03-03T04:59:59.999999Z"),
        ("02/2024", {"time_format": "%m/%Y"}, "2024-02-29T23:59:59.999999Z"),
        ("2024", {"time_format": "%Y"}, "2024-12-31T23:59:59.999999Z"),
        ("02/03/2025 2PM", {"time_format": "%d/%m/%Y %I%p"}, "2025-03-02T14:59:59.999999Z"),
        ("02/03/2025 14:30", {"time_format": "%d/%m/%Y %H:%M"}, "2025-03-02T14:30:59.999999Z"),
        (DAYS, {"time_unit": "d"}, DAY_END),
        (f"{DAYS}.0", {"time_unit": "d"}, DAY_END),
        (47, {"time_unit": "h", "time_origin": "2025-03-01"}, DAY_END),
        ("2025-03-02", {"time_unit": "s"}, DAY_END),
        # These are exact.
        ("2025-03-02T00:00:00Z", {}, "2025-03-02T00:00:00Z"),
        ("2025-03-02T14:30:05Z", {"time_format": "%d/%m/%Y"}, "2025-03-02T14:30:05Z"),
        (DAYS + 0.5, {"time_unit": "d"}, "2025-03-02T12:00:00Z"),
        (DAYS * 86_400, {"time_unit": "s"}, "2025-03-02T00:00:00Z"),
        (DAY_END, {}, DAY_END),
    ],
)
def test_label_on_a_topic_counts_from_the_end_of_its_period(
    tmp_path, told, spelling, expected, count
):
    payloads = [encode_json(RECORD | {"told": told})] * count
    assert known_from(payloads, schema_of(tmp_path, **spelling)) == {expected}


def test_dates_among_exact_times_are_each_read_as_they_are_written(tmp_path):
    spelled = ["2025-03-02", "2025-03-02T10:00:00Z"] * 50
    payloads = [encode_json(RECORD | {"told": told}) for told in spelled]
    assert known_from(payloads, schema_of(tmp_path)) == {DAY_END, "2025-03-02T10:00:00Z"}


def test_payment_with_only_a_date_stays_at_its_start(tmp_path):
    payloads = pa.array([encode_json(RECORD | {"time": "2025-03-02", "told": "2025-03-02"})])
    rows = parse_records(payloads, schema_of(tmp_path), now()).table
    assert (instants(rows["time"]), instants(rows["label_time"])) == (
        {"2025-03-02T00:00:00Z"},
        {DAY_END},
    )


def test_debeziums_date_is_a_date_in_json(tmp_path):
    row = {"field": "after", "fields": [{"field": "told", "type": "int32", "name": DEBEZIUM_DATE}]}
    change = {"op": "c", "after": RECORD | {"told": DAYS}}
    kafka = {"bootstrap_servers": "127.0.0.1:1", "topic": "t"}
    kafka |= {"envelope": "debezium", "label_envelope": "debezium"}
    schema = Schema.of(make_config(tmp_path, schema={"label_time": "told"}, kafka=kafka))
    payload = encode_json({"schema": {"fields": [row]}, "payload": change})
    assert known_from([payload], schema) == {DAY_END}


def avro_schema(told):
    kinds = {"payment_id": "string", "time": "string", "amount": "int", "fraud": "int"}
    fields = [{"name": name, "type": kind} for name, kind in (kinds | {"told": told}).items()]
    return {"type": "record", "name": "Payment", "fields": fields}


@pytest.mark.parametrize("marks", [{"logicalType": "date"}, {"connect.name": DEBEZIUM_DATE}])
def test_date_is_a_date_on_a_topic_of_avro(tmp_path, marks):
    described, stream = avro_schema({"type": "int"} | marks), io.BytesIO()
    fastavro.schemaless_writer(stream, described, RECORD | {"told": DAYS})
    record = avro_reader(json.dumps(described), [])(io.BytesIO(stream.getvalue()))
    assert known_from([encode_json(record)], schema_of(tmp_path)) == {DAY_END}


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "orc", "avro", "xlsx"])
def test_date_in_a_file_counts_from_the_end_of_its_day(tmp_path, suffix):
    path, records = tmp_path / f"p.{suffix}", [RECORD | {"told": date(2025, 3, 2)}] * 100
    if suffix == "avro":
        with path.open("wb") as file:
            fastavro.writer(file, avro_schema({"type": "int", "logicalType": "date"}), records)
    elif suffix == "jsonl":
        write_lines(path, [RECORD | {"told": "2025-03-02"}] * 100)
    else:
        write = "to_excel" if suffix == "xlsx" else f"to_{suffix}"
        getattr(pd.DataFrame(records), write)(path, index=False)
    few = {"features": ["amount"], "categorical": []}
    file = FileOptions().records(path, schema_of(tmp_path, **few), [(None, path)])
    assert instants(pa.concat_tables(file.tables())["label_time"]) == {DAY_END}
    assert instants(pa.concat_tables(file.labels[0].tables())["time"]) == {DAY_END}


def reports_seen(folder, paid, told, asked):
    """How many reports a shop is seen to have at each of the times asked."""
    window = {"size": "1d", "label_delay": "3d", "label_horizon": "9d"}
    rig = Rig(folder, kafka={"label_topic": "labels"}, schema=SHOPS, window=window)
    [record] = at_shops([0], 1)
    rig.land(0, [record | {"time": paid, "fraud": None}])
    rig.land(0, [{"payment_id": record["payment_id"], "fraud": 1, "reported_at": told}], "labels")
    rig.publisher.publish()
    columns = (stored_columns(rig.logs, rig.config, record | {"time": time}) for time in asked)
    return [np.ceil(found["activity.shop.reports_7d"]) for found in columns]


def test_no_payment_of_a_disputes_day_sees_it(tmp_path):
    asked = ["2025-03-02T09:00:00Z", "2025-03-02T23:59:00Z", "2025-03-03T00:01:00Z"]
    assert reports_seen(tmp_path, "2025-03-01T22:00:00Z", "2025-03-02", asked) == [0, 0, 1]


def test_label_that_only_repeats_its_payments_date_waits_for_the_label_delay(tmp_path):
    asked = ["2025-03-03", "2025-03-04", "2025-03-06"]
    assert reports_seen(tmp_path, "2025-03-01", "2025-03-01", asked) == [0, 0, 1]


def test_share_of_dated_labels_still_to_come_is_the_same_at_every_hour_of_the_last_day():
    paid = np.arange(8 * 24).repeat(4) * HOUR
    days_later = np.arange(len(paid)) % 4 == 0
    told = (paid // DAY + days_later + 1) * DAY - 1
    is_exported = told < 8 * DAY
    ripeness = Ripeness.of(paid[is_exported], np.ones(is_exported.sum()), told[is_exported] * 1.0)
    shares = ripeness.at(7 * DAY + np.array([-1, 1, 12, 23]) * HOUR).positives
    assert shares == pytest.approx([1, 0.75, 0.75, 0.75], abs=0.01)


def test_init_proposes_a_horizon_that_waits_for_the_end_of_a_labels_day(tmp_path):
    rows = raw()
    reports = [
        {"payment_id": row["payment_id"], "reported": str(row["time"].date() + timedelta(days=2))}
        for row in rows
        if row.pop("is_fraud")
    ]
    window = infer(tmp_path, rows, reports=reports).window
    assert window.size + window.horizon >= timedelta(days=3)
