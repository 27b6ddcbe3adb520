from datetime import datetime

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from connectors.errors import UsageError
from streamtrain.config.loading import load_config
from streamtrain.demo.simulator import SCHEMA
from streamtrain.records.files.formats import DataFile
from streamtrain.scaffold.guess import guess_config
from streamtrain.scaffold.sample import read_sample
from streamtrain.scaffold.template import render_config
from tests.commands import streamtrain, streamtrain_json
from tests.payments import payments


def guess_from(tmp_path, rows, label=None, time_format=None):
    path = tmp_path / "rows.parquet"
    pq.write_table(pa.Table.from_pylist(rows), path)
    return guess_config(read_sample(DataFile(path), False, time_format), label, None)


def infer(tmp_path, rows, label=None, time_format=None):
    guess = guess_from(tmp_path, rows, label, time_format)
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
        ("legit", "fraud", "multiclass"),
        ("no", "fraud", "multiclass"),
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
        guess = guess_config(read_sample(DataFile(tmp_path / "rows.csv"), False, None), None, None)
        guesses.append((guess.task, guess.id, guess.features))
    assert guesses == [("binary", "id", ["amount"])] * 2
