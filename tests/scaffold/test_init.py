from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from connectors.errors import UsageError
from streamtrain.config.loading import load_config
from streamtrain.demo.simulator import SCHEMA, START, with_report_times
from streamtrain.records.files.options import FileOptions
from streamtrain.records.schema import Schema
from streamtrain.records.tables import event_times
from streamtrain.scaffold.guess import guess_config
from streamtrain.scaffold.hints import Hints
from streamtrain.scaffold.sample import read_sample
from streamtrain.scaffold.template import render_config
from tests.commands import streamtrain, streamtrain_json
from tests.debezium import write_lines
from tests.payments import make_config, payments
from tests.rig import frauds


def guess_from(tmp_path, rows, label=None, reports=None, **hints):
    path = tmp_path / "rows.parquet"
    pq.write_table(pa.Table.from_pylist(rows), path)
    if reports:
        reports = read_sample(write_lines(tmp_path / "labels.jsonl", reports), FileOptions())
    return guess_config(read_sample(path, FileOptions()), Hints(label, **hints), reports)


def infer(tmp_path, rows, label=None, **hints):
    guess = guess_from(tmp_path, rows, label, **hints)
    (tmp_path / "config.yaml").write_text(render_config(guess))
    return load_config(tmp_path / "config.yaml", {})


def test_inferred_config_backtests_and_leaves_out_ids_and_leaks(tmp_path):
    rows = [
        record | {"card_id": at % 50, "case": "open" if record["fraud"] else None, "a: #b": at % 3}
        for at, record in enumerate(payments(range(24), 200))
    ]
    path = tmp_path / "My payments.csv"
    pyarrow.csv.write_csv(pa.Table.from_pylist(rows), path)
    path.write_text("Payments, March\n\n" + path.read_text())
    done = streamtrain("init", path)
    assert "card_id is left out, as it looks like an id" in done.stderr
    assert "case is left out, as it may leak the label" in done.stderr
    (tmp_path / "config.yaml").write_text(done.stdout)

    config = load_config(tmp_path / "config.yaml", {})
    assert config.schema.features == (*SCHEMA["features"], "a: #b")
    assert (config.schema.id, config.schema.categorical) == ("payment_id", ("merchant",))
    result = streamtrain_json("backtest", path, "-c", tmp_path / "config.yaml")
    assert result["policies"][0]["quality"]["auc"] > 0.85


@pytest.mark.parametrize(("label", "task"), [("amount", "regression"), ("merchant", "multiclass")])
def test_task_follows_the_label(tmp_path, label, task):
    assert infer(tmp_path, payments([0]), label).task == task


@pytest.mark.parametrize(
    ("good", "fraud", "task"),
    [
        ("No", "Yes", "binary"),
        ("", "Y", "binary"),
        ("legit", "fraud", "binary"),
        ("no", "fraud", "binary"),
        ("paid", "stolen", "multiclass"),
        (0, 2, "multiclass"),
    ],
)
def test_label_of_two_values_is_binary_or_says_why_not(tmp_path, good, fraud, task):
    records = [r | {"fraud": fraud if r["fraud"] else good} for r in payments([0])]
    guess = guess_from(tmp_path, records)
    assert (guess.label, guess.task) == ("fraud", task)
    assert any("write it as 1 and 0" in text for text in guess.warnings) == (task != "binary")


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


def test_rows_of_units_and_totals_change_nothing(tmp_path):
    rows = [f"p{n},2026-03-01 10:{n:02}:00,{n % 7}.5,{n % 2}" for n in range(60)]
    guesses = []
    for lines in (rows, [",,EUR,", *rows, "Total,,207,30"]):
        (tmp_path / "rows.csv").write_text("\n".join(["id,time,amount,fraud", *lines]))
        guess = guess_config(read_sample(tmp_path / "rows.csv", FileOptions()), Hints())
        guesses.append((guess.task, guess.id, guess.features))
    assert guesses == [("binary", "id", ["amount"])] * 2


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


@pytest.mark.parametrize(
    ("change", "question"),
    [
        (
            {"fraud": None, "country": "DE", "travel_class": 1, "fraud_score": 0.5},
            "--label, .* --labels",
        ),
        ({"is_fraud": 0}, "--label: fraud or is_fraud"),
        ({"time": None, "sent": "2025-01-01", "seen": "2025-01-02"}, "--time: sent or seen"),
    ],
)
def test_init_asks_where_it_could_only_guess(tmp_path, change, question):
    rows = [{k: v for k, v in (row | change).items() if v is not None} for row in payments([0])]
    with pytest.raises(UsageError, match=question):
        infer(tmp_path, rows)


def test_ids_codes_and_amounts_are_told_by_their_names(tmp_path):
    rows = [
        {"account_id": at, "nameOrig": f"C{at}"}
        | row
        | {"mcc": 5400 + at % 9, "amount": f"${row['amount']}"}
        for at, row in enumerate(payments([0]))
    ]
    schema = infer(tmp_path, rows).schema
    assert (schema.id, schema.amount, schema.categorical) == (
        "payment_id",
        "amount",
        ("merchant", "mcc"),
    )
    assert schema.features == (*SCHEMA["features"], "mcc")
    assert infer(tmp_path, [row | {"payment_id": None} for row in rows]).schema.id is None


def test_disputes_are_joined_by_the_payments_id_and_not_by_their_own(tmp_path):
    rows = [
        row | {"payment_id": at}
        for at, row in enumerate(with_report_times(payments(range(24), 100)))
    ]
    reports = [
        {
            "id": at,
            "dispute_id": at,
            "payment": row["payment_id"],
            "reason": 4,
            "paid": row["time"],
            "opened": row["reported_at"],
        }
        for at, row in enumerate(frauds(rows))
    ]
    bare = [{k: v for k, v in row.items() if k not in ("fraud", "reported_at")} for row in rows]
    config = infer(tmp_path, bare, reports=reports)
    schema, window = config.schema, config.window
    assert (schema.id, schema.label_id, schema.label_time, schema.label_default) == (
        "payment_id",
        "payment",
        "opened",
        1,
    )
    assert (window.unlabelled, window.label_delay.total_seconds() > 0) == ("negative", True)
    with pytest.raises(UsageError, match="--label-id"):
        infer(tmp_path, bare, reports=[{"payment": "other"}])


def test_cards_and_terminals_that_repeat_are_proposed_as_entities(tmp_path):
    rows = [
        row
        | {
            "cc_num": 10**15 + at % 90,
            "TERMINAL_ID": at % 40,
            "device_id": at,
            "customer_age": at % 70,
        }
        for at, row in enumerate(payments([0]))
    ]
    assert infer(tmp_path, rows).schema.entities == {
        "cc": ("cc_num",),
        "terminal": ("TERMINAL_ID",),
    }
