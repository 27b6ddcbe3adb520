from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

from connectors.errors import UsageError
from streamtrain.demo.simulator import SCHEMA, START
from streamtrain.records.files.options import FileOptions
from streamtrain.records.schema import Schema
from streamtrain.records.tables import event_times
from tests.payments import make_config, payments
from tests.scaffold.samples import infer


def test_times_as_numbers_get_a_unit_and_ambiguous_ones_a_question(tmp_path):
    def with_times(spell):
        return [r | {"time": spell(datetime.fromisoformat(r["time"]))} for r in payments([0])]

    assert (
        infer(tmp_path, with_times(lambda at: int(at.timestamp() * 1000))).schema.time_unit == "ms"
    )
    day_first = with_times(lambda at: f"{at:%d/%m/%Y %H:%M}")
    with pytest.raises(UsageError, match="--time-format"):
        infer(tmp_path, day_first)
    assert infer(tmp_path, day_first, time_format="%d/%m/%Y %H:%M").schema.time == "time"


def respelled(spell, hours=range(0, 24 * 40, 41)):
    """Payments whose `time` gives way to the fields that `spell` makes of it."""
    rows = payments(hours, 30)
    return [spell(datetime.fromisoformat(row.pop("time"))) | row for row in rows]


SPELLINGS = {
    "parts and a clock": lambda t: {
        "Year": t.year,
        "Month": t.month,
        "Day": t.day,
        "Time": f"{t.hour}:{t:%M}",
    },
    "parts": lambda t: {
        "year": t.year,
        "month": t.month,
        "day": t.day,
        "hour": t.hour,
        "minute": t.minute,
    },
    "date and clock": lambda t: {"Date": f"{t:%d.%m.%Y}", "Time": f"{t:%H:%M}"},
    "american": lambda t: {"signup_time": "1/1/20 0:00", "purchase_time": f"{t:%m/%d/%y %I:%M %p}"},
    "nanoseconds": lambda t: {"ts": int(t.timestamp()) * 10**9},
    "spreadsheet": lambda t: {"Date": t.timestamp() / 86_400 + 25_569},
    "digits": lambda t: {"tx_time": int(f"{t:%Y%m%d%H%M%S}")},
    "twice": lambda t: {"dob": "1980-01-01", "trans_time": str(t), "unix_time": int(t.timestamp())},
}


def times_read(tmp_path, config):
    records = FileOptions().records(tmp_path / "rows.parquet", Schema.of(config))
    return event_times(pa.concat_tables(records.tables())) / 1e6


@pytest.mark.parametrize("name", SPELLINGS)
def test_time_is_found_however_it_is_spelled(tmp_path, name):
    config = infer(tmp_path, respelled(SPELLINGS[name]))
    expected = [row["at"] for row in respelled(lambda t: {"at": t.timestamp()})]
    assert times_read(tmp_path, config) == pytest.approx(expected, abs=60, rel=0)
    assert config.schema.features == tuple(SCHEMA["features"])


@pytest.mark.parametrize(
    ("name", "seconds", "hints"),
    [("Time", 1, {}), ("step", 3600, {}), ("Time", 60, {"time_unit": "m"})],
)
def test_time_that_counts_from_the_first_payment_gets_a_unit_and_an_origin(
    tmp_path, name, seconds, hints
):
    rows = respelled(lambda t: {name: (t - START).total_seconds() // seconds})
    config = infer(tmp_path, rows, **hints)
    assert (
        np.diff(times_read(tmp_path, config)).tolist()
        == np.diff([r[name] * seconds for r in rows]).tolist()
    )


def test_clock_alone_is_never_the_time(tmp_path):
    config = infer(
        tmp_path, respelled(SPELLINGS["parts and a clock"]), time="Time", time_format="%H:%M"
    )
    assert config.schema.time == ("Year", "Month", "Day", "Time")
    with pytest.raises(UsageError, match="no date"):
        infer(tmp_path, respelled(lambda t: {"Time": f"{t:%H:%M}"}), time_format="%H:%M")
    with pytest.raises(UsageError, match="no date"):
        make_config(tmp_path, schema={"time_format": "%d/%m %H:%M"})


@pytest.mark.parametrize("clock", ["%H%M%S", "%H%M"])
@pytest.mark.parametrize("hints", [{}, {"time": "date,time"}])
def test_clock_that_is_a_number_gets_its_zeros_back(tmp_path, clock, hints):
    def spell(t):
        return {"date": int(f"{t:%Y%m%d}"), "time": int(t.strftime(clock))}

    config = infer(tmp_path, respelled(spell, range(0, 96, 3)), **hints)
    expected = [row["at"] for row in respelled(lambda t: {"at": t.timestamp()}, range(0, 96, 3))]
    assert times_read(tmp_path, config) == pytest.approx(expected, abs=60, rel=0)
    with pytest.raises(UsageError, match="no clock"):
        infer(tmp_path, respelled(lambda t: spell(t) | {"time": t.hour * 3600 + t.minute * 59}))


def test_date_in_parts_is_the_events_or_is_asked_about(tmp_path):
    def dated(*names):
        def parts(t):
            return {f"{n}_{p}": getattr(t, p) for n in names for p in ("day", "month", "year")}

        return respelled(parts, range(0, 96, 3))

    schema = infer(tmp_path, dated("policy", "birth", "incident")).schema
    assert schema.time == ("incident_year", "incident_month", "incident_day")
    with pytest.raises(UsageError, match="--time: a_year,a_month,a_day or b_year"):
        infer(tmp_path, dated("a", "birth", "b"))
