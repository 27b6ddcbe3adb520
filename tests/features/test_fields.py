"""Derived fields, further times and currencies mean the same in a file, a stream and a request."""

import csv
from datetime import datetime, timedelta
from math import nan

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from connectors.errors import DataFileError
from streamtrain import load_model, run_backtest
from streamtrain.batch.explain import explain_record
from streamtrain.errors import ConfigError, RecordRejected
from streamtrain.features.columns import Columns
from streamtrain.features.derived import DerivedFields
from streamtrain.records.batches import parse_records
from streamtrain.records.files.formats import DataFile
from streamtrain.records.files.reader import RecordFile
from streamtrain.records.json_text import encode_json
from streamtrain.records.parser import RecordParser
from streamtrain.records.schema import Schema
from streamtrain.records.schema_variants import scoring_schema_of
from streamtrain.records.tables import features_as
from streamtrain.records.times import now
from streamtrain.store.commits import actions
from tests.features.shops import at_shops
from tests.payments import COSTS, LENIENT, make_config
from tests.replays import register
from tests.rig import Rig
from tests.servers import serving

RECORD = {
    "payment_id": "p",
    "time": "2025-03-01T15:30:00Z",
    "amount": 1000,
    "currency": "jpy",
    "country": "FR",
    "card": {"country": "GB", "number": "4000000000000000001"},
    "other_card": "4000000000000000002",
    "mcc": 5411,
    "items": "4",
    "vip": "yes",
    "price": 19.99,
    "basket": [{"kind": "book"}, {"kind": "gift_card"}],
    "signup": "2025-03-01T15:00:00Z",
}
MONEY = {"amount": "amount", "currency": "currency", "rates": {"USD": 1, "JPY": 0.0067}}


def schema_of(folder, **given):
    return Schema.of(make_config(folder, schema={"categorical": []} | given))


def values_of(rows, schema):
    return [column.to_pylist() for column in features_as(Columns(schema)(rows), schema)]


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("time.getHours()", 15),
        ("country != card.country", 1),
        ("amount / items", 1.675),
        ('mcc == "5411"', 1),
        ("mcc == 5411", 1),
        ('mcc.startsWith("54")', 1),
        ("vip && amount > 5", 1),
        ("time - signup", 1800),
        ("signup.getHours()", 15),
        ("card.number == other_card", 0),
        ('["FR", "DE"].exists(c, c == country)', 1),
        ("has(card.issuer)", 0),
        ("card.issuer == country", nan),
        ("amount / (items - items)", nan),
        ("amount / 100", 0.067),
        ("price >= 19.99 && price == 19.99", 1),
        ("email == null", 1),
        ('time.getHours("Asia/Tokyo")', 0),
        ("size(basket)", 2),
        ('record.basket.exists(item, item.kind == "gift_card")', 1),
    ],
)
def test_expression_has_one_value_in_a_table_and_in_a_request(tmp_path, expression, value):
    schema = schema_of(tmp_path, features=["x", "amount"], derived={"x": expression}, **MONEY)
    for copies in (1, 100):
        rows = parse_records(pa.array([encode_json(RECORD)] * copies), schema, now()).table
        assert values_of(rows, schema)[0] == pytest.approx([value] * copies, nan_ok=True)
    scoring = scoring_schema_of(schema, schema)
    DerivedFields(scoring).for_requests()(request := RecordParser(scoring).request(RECORD))
    assert request.features == pytest.approx([value, 6.7], nan_ok=True)


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"derived": {"x": "amount >"}}, "derived.x: at character 9: it is not CEL"),
        ({"derived": {"x": "amount + 'x'"}}, "text stands where a number is needed"),
        ({"derived": {"x": "shout(country)"}}, "shout"),
        ({"derived": {"x": "[amount]"}}, "neither a number nor text"),
        ({"derived": {"x": "fraud == 1"}}, "no request has fraud"),
        ({"derived": {"x": "y", "y": "amount"}}, "reads y, which is derived"),
        ({"derived": {"x": "1 + " * 300 + "1"}}, "over 1,000 characters"),
        ({"derived": {"x": "amount"}, "segments": ["x"]}, "only features may list it"),
        ({"amount": "amount", "currency": "currency"}, "set all three"),
        (MONEY | {"rates": {"usd": 1, "USD": 1}}, "one currency twice"),
    ],
)
def test_mistake_is_refused_with_what_to_change(tmp_path, given, said):
    with pytest.raises(ConfigError, match=said):
        schema_of(tmp_path, **given)


@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl"])
def test_further_time_is_seconds_before_the_event_and_an_amount_is_in_one_currency(
    tmp_path, suffix
):
    schema, time = (
        schema_of(tmp_path, features=["signup", "amount"], **MONEY),
        datetime.fromisoformat(RECORD["time"]),
    )
    rows = [
        {
            "payment_id": at,
            "time": time,
            "signup": then and time - timedelta(seconds=then),
            "amount": 100,
            "currency": code,
        }
        for at, (then, code) in enumerate(
            [(90, "USD"), (-(10**8), " jpy"), (None, "CHF"), (1, None)] * 20
        )
    ]
    path = tmp_path / f"rows.{suffix}"
    if suffix == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif suffix == "jsonl":
        path.write_bytes(b"\n".join(map(encode_json, rows)))
    else:
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    table = next(tables := RecordFile(DataFile(path), schema).tables())
    with pytest.raises(DataFileError, match=r'40 rows .* no amount.* 20 are in "CHF"'):
        next(tables)
    expected = [[90, -(10**8), nan, 1] * 20, [100, 0.67, nan, nan] * 20]
    np.testing.assert_allclose(np.array(values_of(table, schema), float), expected, rtol=1e-6)
    np.testing.assert_allclose(table["amount"], expected[1], rtol=1e-6)


def test_further_time_that_is_ambiguous_asks_for_its_format(tmp_path):
    parser = RecordParser(schema_of(tmp_path, features=["signup"]))
    with pytest.raises(RecordRejected, match=r"signup: .* set schema\.time_format"):
        parser.request(RECORD | {"signup": "03/01/2025 10:00"})


def test_payments_in_yen_give_the_scores_and_the_loss_of_the_same_in_dollars(tmp_path):
    dollars = [r | {"currency": "USD", "amount": round(r["amount"])} for r in at_shops(range(6))]
    yen = [
        r | {"currency": "JPY", "amount": r["amount"] * 128} if at % 10 else r
        for at, r in enumerate(dollars)
    ]
    schema = MONEY | {
        "rates": {"USD": 1, "JPY": 1 / 128},
        "features": ["amount"],
        "categorical": [],
    }
    config = make_config(
        tmp_path, schema=schema | {"entities": {"shop": "shop"}}, decision={"costs": COSTS}
    )
    ours, theirs = (run_backtest(pa.Table.from_pylist(rows), config) for rows in (yen, dollars))
    assert ours.scores == theirs.scores
    assert ours.result.policies[0].quality.money == theirs.result.policies[0].quality.money


def test_version_keeps_its_definitions_everywhere_when_the_config_changes_them(tmp_path):
    schema = MONEY | {
        "features": ["size", "parity"],
        "categorical": ["parity"],
        "derived": {
            "size": "amount * 2.0",
            "parity": "time.getMinutes() % 2 == 0 ? 'even' : 'odd'",
        },
    }
    records = [
        r | {"currency": "USD" if at % 4 else "CHF"} for at, r in enumerate(at_shops(range(8)))
    ]
    rig = Rig(tmp_path, schema=schema, gate=LENIENT)
    register([record | {"currency": "USD"} for record in records[:600]], rig.config)
    rig.feed(records[600:1500])
    assert rig.state.progress.last_closed.drift.unpriced == 0.25
    asked = max(records[2100:], key=lambda r: r["amount"] * (r["currency"] == "USD"))
    before = load_model(rig.config)
    [expected, small] = before.score([asked, asked | {"amount": 1}])
    assert expected > small

    rig.act(actions.Paused())
    rig.restart(schema={"derived": schema["derived"] | {"size": "-amount"}})
    rig.feed(records[1500:])
    assert "the features have changed" in "".join(commit.reason for commit in rig.commits)
    with serving(rig.config) as client:
        assert client.post("/predict", asked)[1]["score"] == pytest.approx(expected, abs=1e-6)
    explained = explain_record(rig.config, asked["payment_id"])
    assert explained.score == pytest.approx(expected, abs=1e-6)
    assert explained.features["size"] == pytest.approx(2 * asked["amount"])
