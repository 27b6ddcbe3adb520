from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import msgspec
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamtrain.errors import ConfigError
from streamtrain.records import periods, times
from streamtrain.records.batches import parse_records
from streamtrain.records.columns import plain_table
from streamtrain.records.json_text import encode_json
from streamtrain.records.parser import RecordParser
from streamtrain.records.schema import Schema
from streamtrain.records.schema_variants import label_schema_of, scoring_schema_of, stream_schema_of
from streamtrain.records.zones import ABBREVIATIONS
from tests.payments import make_config

LOS_ANGELES = "America/Los_Angeles"


def read(value, zone=None, pattern=None, unit=None, origin=None):
    return times.iso(times.parse_time(value, unit, pattern, times.NEVER, origin, zone))


@pytest.mark.parametrize(
    ("value", "settings"),
    [
        ("2026-07-01 03:00:00", {"zone": LOS_ANGELES}),
        ("2026-07-01 03:00:00 PDT", {}),
        ("2026-07-01 02:00:00 PST", {"zone": LOS_ANGELES}),
        ("2026-07-01 10:00:00 UTC", {"zone": LOS_ANGELES}),
        ("2026-07-01T10:00:00Z", {"zone": LOS_ANGELES}),
        ("2026-07-01 12:00 Europe/Paris", {}),
        ("2026-07-01 15:30 GMT+5:30", {}),
        ("2026-07-01 06:30 -0330", {"pattern": "%d/%m/%Y %H:%M %z"}),
        ("2026-07-01 18:00 CST", {"zone": "Asia/Shanghai"}),
        ("07/01/2026 3:00 AM PDT", {"pattern": "%m/%d/%Y %I:%M %p"}),
        ("07/01/2026 03:00 PDT", {"pattern": "%m/%d/%Y %H:%M %Z"}),
        ("10:00 2026 01 JUL", {"pattern": "%H:%M %Y %d %b"}),
        (46_204.4166666667, {"unit": "d", "origin": times.SPREADSHEET_ORIGIN}),
        (1_782_900_000, {"zone": LOS_ANGELES, "unit": "s"}),
        (46_204.125, {"zone": LOS_ANGELES, "unit": "d", "origin": times.SPREADSHEET_ORIGIN}),
    ],
)
def test_one_instant_in_each_spelling(value, settings):
    assert read(value, **settings) == "2026-07-01T10:00:00Z"


@pytest.mark.parametrize("zone", ["CST", "IST", "XYZT", "Mars/Base", "+25:00"])
def test_doubtful_zone_is_rejected_with_the_setting(zone):
    with pytest.raises(ValueError, match=r"schema\.time_zone"):
        read(f"2026-07-01 10:00 {zone}")


@given(st.sampled_from([*ABBREVIATIONS]), st.integers(1_600_000_000, 1_790_000_000))
def test_time_with_its_abbreviation_is_exact_in_any_season(zone, second):
    local = datetime.fromtimestamp(second, ZoneInfo(zone))
    written = local.tzname() if local.tzname().isalpha() else next(iter(ABBREVIATIONS[zone]))
    text, instant = f"{local:%Y-%m-%d %H:%M:%S} {written}", times.iso(second * times.SECOND)
    assert read(text, zone) == instant
    assert written == "CST" or read(text) == instant


def test_labels_date_ends_at_its_own_midnight():
    for text, zone in {"2026-07-01": LOS_ANGELES, "2026-07-01 PDT": None}.items():
        end = periods.parse_label_time(text, None, None, times.NEVER, None, zone)
        assert times.iso(end + 1) == "2026-07-02T07:00:00Z"


@pytest.mark.parametrize(
    "value",
    [datetime(2026, 7, 1, 3), datetime(2026, 7, 1, 10, tzinfo=UTC), "2026-07-01 03:00:00"],  # noqa: DTZ001
)
def test_columns_and_the_parser_agree_on_zones_and_minor_units(value):
    schema = Schema("binary", "at", None, ("amount",), amount="amount", currency="currency")
    schema = msgspec.structs.replace(
        schema, time_zone=LOS_ANGELES, rates=(("USD", 2.0),), subunits=(("USD", 100),)
    )
    record = {"at": value, "amount": 1250, "currency": "usd"}
    table = plain_table(pa.RecordBatch.from_pylist([record]), schema, times.now())
    alone = parse_records(pa.array([encode_json(record)]), schema, times.now()).table
    for rows in (table, alone):
        assert rows.select(["time", "amount"]).to_pylist() == [
            {"time": datetime(2026, 7, 1, 10, tzinfo=UTC), "amount": 25}
        ]


def test_requests_feeds_and_streams_follow_the_config(tmp_path):
    money = {"amount": "amount", "currency": "currency", "minor_units": True}
    config = make_config(
        tmp_path,
        schema=money | {"time_zone": LOS_ANGELES, "rates": {"USD": 1, "JPY": 0.01, "BHD": 2}},
        labels=[{"name": "a", "topic": "a"}, {"name": "b", "topic": "b", "time_zone": "UTC"}],
        streams=[{"name": "answers", "topic": "answers", "payment": "payment_id"}],
    )
    schema = Schema.of(config)
    of_others = (
        *(label_schema_of(schema, feed) for feed in schema.feeds),
        stream_schema_of(schema, schema.streams[0]),
    )
    assert [each.time_zone for each in of_others] == [LOS_ANGELES, "UTC", LOS_ANGELES]
    parser = RecordParser(scoring_schema_of(schema, schema))
    asked = [
        parser.request({"amount": 1999, "currency": code, "time": "2026-07-01 03:00"})
        for code in ("USD", "JPY", "BHD")
    ]
    assert [each.amount for each in asked] == [19.99, pytest.approx(19.99), 3.998]
    assert times.iso(asked[0].time) == "2026-07-01T10:00:00Z"


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"time_zone": "Pacific Time"}, "not a zone like"),
        ({"minor_units": True}, "set currency"),
        (
            {"minor_units": True, "amount": "amount", "currency": "c", "rates": {"BTC": 1}},
            "for BTC",
        ),
    ],
)
def test_mistakes_are_refused(tmp_path, schema, cause):
    with pytest.raises(ConfigError, match=cause):
        make_config(tmp_path, schema=schema)
