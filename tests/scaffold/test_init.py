import pyarrow as pa
import pyarrow.csv
import pytest

from connectors.errors import UsageError
from streamtrain.config.loading import load_config
from streamtrain.demo.simulator import SCHEMA
from streamtrain.records.files.options import FileOptions
from streamtrain.scaffold.guess import guess_config
from streamtrain.scaffold.hints import Hints
from streamtrain.scaffold.sample import read_sample
from tests.commands import streamtrain, streamtrain_json
from tests.payments import payments
from tests.scaffold.samples import guess_from, infer, keys, raw


def test_inferred_config_backtests_and_leaves_out_ids_and_leaks(tmp_path):
    rows = [
        record | {"card_id": at % 50, "case": "open" if record["fraud"] else None, "a: #b": at % 3}
        for at, record in enumerate(payments(range(24), 200))
    ]
    path = tmp_path / "My payments.csv"
    pyarrow.csv.write_csv(pa.Table.from_pylist(rows), path)
    path.write_text("Payments, March\n\n" + path.read_text())
    done = streamtrain("init", path, "--label-delay", "0s")
    assert "card_id is the key of the entity card: the model sees each card's" in done.stderr
    assert "case is left out, as it may leak the label" in done.stderr
    (tmp_path / "config.yaml").write_text(done.stdout)

    config = load_config(tmp_path / "config.yaml", {})
    assert config.schema.features == (*SCHEMA["features"], "a: #b")
    assert (config.schema.id, config.schema.categorical) == ("payment_id", ("merchant",))
    result = streamtrain_json("backtest", path, "-c", tmp_path / "config.yaml")
    assert result["policies"][0]["quality"]["auc"] > 0.85


def test_rows_of_units_and_totals_change_nothing(tmp_path):
    rows = [f"p{n},2026-03-01 10:{n:02}:00,{n % 7}.5,{n % 2}" for n in range(60)]
    guesses = []
    for lines in (rows, [",,EUR,", *rows, "Total,,207,30"]):
        (tmp_path / "rows.csv").write_text("\n".join(["id,time,amount,fraud", *lines]))
        guess = guess_config(
            read_sample(tmp_path / "rows.csv", FileOptions()), Hints(label_delay="1d")
        )
        guesses.append((guess.task, guess.id, guess.features))
    assert guesses == [("binary", "id", ["amount"])] * 2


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


def test_init_asks_for_rates_and_a_label_delay(tmp_path):
    rows = raw(currency=keys(2, ["USD", "jpy"].__getitem__))
    rows = [r | {"amount": r["amount"] * (150 if r["currency"] == "jpy" else 1)} for r in rows]
    with pytest.raises(UsageError, match="--rates"):
        infer(tmp_path, rows)
    with pytest.raises(UsageError, match="--rates"):
        infer(tmp_path, rows, rates="USD=1")
    schema = infer(tmp_path, rows, rates="usd=1,JPY=0.0067").schema
    assert (schema.currency, schema.rates) == ("currency", {"USD": 1, "JPY": 0.0067})
    with pytest.raises(UsageError, match="--label-delay"):
        infer(tmp_path, raw(), label_delay=None)
    assert infer(tmp_path, raw(), label_delay="7d").window.label_delay.days == 7


@pytest.mark.parametrize("rates", ["USD=1,EUR=1,08", "USD=1;EUR=1.08", "EUR=1,eur=2", "EUR"])
def test_rates_that_could_be_misread_are_refused(rates):
    with pytest.raises(UsageError, match=r"--rates: .*(NAME=VALUE|twice)"):
        assert Hints(rates=rates).rates_by_currency


def test_amount_that_is_converted_already_needs_no_rates(tmp_path):
    currency = keys(2, ["USD", "JPY"].__getitem__)
    guess = guess_from(tmp_path, raw(currency=currency))
    assert (guess.currency, "converted already" in "".join(guess.notes)) == (None, True)


def test_file_of_keys_alone_takes_the_hour_and_copied_label_times_say_nothing(tmp_path):
    rows = raw(
        amount=lambda *_: [None] * 3000, email=keys(300), label_time=lambda _, table: table["time"]
    )
    assert infer(tmp_path, rows).schema.features == ("hour",)
    with pytest.raises(UsageError, match="--label-delay"):
        infer(tmp_path, rows, label_delay=None)
