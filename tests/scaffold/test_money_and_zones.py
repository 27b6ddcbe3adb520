import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from connectors.errors import UsageError
from streamtrain.records.files.options import FileOptions
from streamtrain.records.schema import Schema
from tests.scaffold import exports
from tests.scaffold.samples import inferred

HISTORY = exports.history()
PLAIN = {"payment_id": HISTORY.id, "time": HISTORY.time, "amount": HISTORY.amount}


def read_back(tmp_path, columns, **hints):
    table = pd.DataFrame(columns | {"is_fraud": HISTORY.is_fraud * 1}).dropna(axis=1, how="all")
    table.to_csv(path := tmp_path / "rows.csv", index=False)
    config, _ = inferred(path, label_delay="1d", **hints)
    rows = pa.concat_tables(FileOptions().records(path, Schema.of(config)).tables())
    return config, rows.select(["time", "amount"]).to_pandas()


@pytest.mark.parametrize(
    ("units", "rates"),
    [
        ({"USD": 100, "JPY": 150}, "USD=1,JPY=0.0066667"),
        ({"USD": 100, "KWD": 1000 / 3.25}, "USD=1,KWD=3.25"),
        ({"usd": 100}, None),
        ({"USD": 1, "JPY": 150}, "USD=1,JPY=0.0066667"),
        ({"USD": 1}, None),
    ],
)
def test_whole_amounts_are_priced_in_the_units_that_they_are_in(tmp_path, units, rates):
    codes = np.resize([*units], len(HISTORY))
    dollars = HISTORY.amount.round() + 1
    amounts = (dollars * [units[code] for code in codes]).round().astype(int)
    _, rows = read_back(tmp_path, PLAIN | {"amount": amounts, "currency": codes}, rates=rates)
    assert np.allclose(rows.amount, dollars, rtol=2e-3)


def test_units_that_cannot_be_told_are_asked_for(tmp_path):
    codes = np.resize(["INR", "JPY"], len(HISTORY))
    columns = PLAIN | {"amount": np.where(codes == "INR", 1800, 100), "currency": codes}
    rates = "INR=1,JPY=1.8"
    with pytest.raises(UsageError, match="--minor-units"):
        read_back(tmp_path, columns, rates=rates)
    assert read_back(tmp_path, columns, rates=rates, minor_units=True)[1].amount[0] == 18
    assert read_back(tmp_path, columns, rates=rates, minor_units=False)[1].amount[0] == 1800


def local(zone, layout="%Y-%m-%d %H:%M:%S"):
    return exports.on_the_clock(HISTORY.time, zone, layout)


@pytest.mark.parametrize(
    ("columns", "hints"),
    [
        ({"time": local("Europe/London"), "tz": local("Europe/London", "%Z")}, {}),
        ({"time": local("Asia/Kolkata"), "time_zone": "Asia/Kolkata"}, {}),
        ({"time": local("Asia/Kolkata"), "Time Zone": "GMT+05:30"}, {}),
        ({"time": local("Asia/Kolkata"), "tz": "IST"}, {"time_zone": "Asia/Kolkata"}),
        ({"time": local("America/Chicago", "%d/%m/%Y %H:%M:%S %Z")}, {}),
        ({"time": None, "Created (Asia/Tokyo)": local("Asia/Tokyo")}, {}),
        ({"time": local("Australia/Sydney")}, {"time_zone": "Australia/Sydney"}),
        ({"timezone": "Asia/Tokyo"}, {}),
        ({"time": local("UTC"), "device_timezone": "Asia/Tokyo"}, {}),
    ],
)
def test_times_are_read_in_their_own_zone(tmp_path, columns, hints):
    _, rows = read_back(tmp_path, PLAIN | columns, **hints)
    # Nothing tells apart the two hours of the night on which Sydney's clocks go back.
    assert (rows.time != HISTORY.time).sum() <= (3 if "Sydney" in str(hints) else 0)


@pytest.mark.parametrize("zone", ["IST", "CST", "Central Time (US & Canada)"])
def test_zone_with_several_meanings_is_asked_about(tmp_path, zone):
    with pytest.raises(UsageError, match="--time-zone"):
        read_back(tmp_path, PLAIN | {"time": local("UTC"), "TimeZone": zone})


@pytest.mark.parametrize("unpaid", [0, 0.1])
def test_payments_time_is_that_of_its_first_stage(tmp_path, unpaid):
    paid_at = HISTORY.time + pd.to_timedelta(HISTORY.pick * 9000, unit="s").dt.round("s")
    columns = {
        "time": None,
        "paid_at": paid_at.where(HISTORY.pick >= unpaid),
        "created_at": HISTORY.time,
        "member_since_date": HISTORY.time - pd.to_timedelta(HISTORY.score * 9 + 9, unit="D"),
    }
    config, _ = read_back(tmp_path, PLAIN | columns)
    assert config.schema.time == "created_at"
    assert "paid_at" not in config.schema.features


def test_time_of_something_long_before_does_not_replace_a_date(tmp_path):
    listed = HISTORY.time - pd.to_timedelta(HISTORY.score + 30, unit="D")
    columns = {"time": None, "payment_date": HISTORY.time.dt.date, "listing_time": listed}
    assert read_back(tmp_path, PLAIN | columns)[0].schema.time == "payment_date"
