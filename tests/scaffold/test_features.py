"""Which columns become features or entities, and which are left out."""

import numpy as np
import pytest

from streamtrain.demo.simulator import SCHEMA
from streamtrain.features.columns import Columns
from streamtrain.records.files.options import FileOptions
from streamtrain.records.schema import Schema
from streamtrain.records.tables import features_as
from streamtrain.scaffold.template import render_config
from tests.payments import payments
from tests.scaffold.samples import guess_from, infer, keys, raw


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


def for_frauds(value, otherwise, share=0.4):
    def make(rng, table):
        return [value if f and rng.random() < share else otherwise for f in table["is_fraud"]]

    return make


def test_keys_are_entities_and_no_features_whatever_they_are_called(tmp_path):
    columns = {
        "card_fingerprint": keys(900, "{:08x}".format),
        "c1": keys(60, "10.0.0.{}".format),
        "c2": keys(300, "m_{}".format),
        "c3": keys(500, lambda key: 4 * 10**15 + key * 7919),
        "c4": lambda rng, _: rng.choice(200, 3000, p=rng.dirichlet(np.full(200, 0.7))),
        "device": keys(3, "kind {}".format),
        "city": keys(300, "town {}".format),
        "age_days": keys(300, int),
    }
    schema = infer(tmp_path, raw(**columns)).schema
    assert [*schema.entities.values()] == [(name,) for name in [*columns][:5]]
    assert schema.features == ("amount", "device", "city", "age_days")


def test_entities_are_found_past_four_and_when_few_repeat_and_the_rest_are_explained(tmp_path):
    def seldom(rng, _):
        return np.where(rng.random(3000) < 0.06, rng.integers(20, size=3000), np.arange(3000) + 99)

    named = ("customer_id", "account_id", "email", "terminal_id", "wallet_id", "user_id")
    columns = dict.fromkeys(named, keys(400)) | {"device_id": seldom, "merchant_id": keys(8, int)}
    columns |= {"shop_id": keys(50), "session_id": lambda *_: np.arange(3000) * 3}
    guess = guess_from(tmp_path, raw(**columns))
    assert [*guess.entities.values()] == [*columns][:8]
    assert "not an entity because there are 8 already" in guess.left_out["shop_id"]
    assert "not an entity because hardly any" in guess.left_out["session_id"]


def test_outcomes_and_scores_are_left_out_but_history_and_a_telling_amount_stay(tmp_path):
    outcomes = {
        "chargeback_amount": for_frauds(9.5, 0.0),
        "fraud_type": for_frauds("takeover", None),
        "review_status": keys(3, "stage {}".format),
        "z9": for_frauds("x", None),
        "model_score": keys(1000, int),
        "fraud_probability": lambda rng, _: rng.random(3000),
        "predicted_label": keys(2, int),
        "decision": keys(2, "action {}".format),
    }
    kept = dict.fromkeys(("prior_chargebacks", "disputes_30d", "credit_score"), keys(5, int))
    large = {"amount": lambda _, table: table["amount"] + 5000 * table["is_fraud"]}
    guess = guess_from(tmp_path, raw(**large, **outcomes, **kept))
    assert (guess.features, [*guess.left_out]) == (["amount", *kept], [*outcomes])
    assert "  incumbent_score: model_score\n" in render_config(guess)


@pytest.mark.parametrize("as_number", [False, True])
def test_an_earlier_time_is_a_feature_and_a_later_one_is_not(tmp_path, as_number):
    def moved(sign):
        def make(rng, table):
            times = table["time"] + sign * rng.integers(10**5, 10**7, 3000)
            return times.astype(int) if as_number else times

        return make

    columns = {"signup_time": moved(-1), "shipped_at": moved(1)}
    columns |= {"time": lambda _, table: table["time"].astype(int)} if as_number else {}
    config = infer(tmp_path, rows := raw(**columns))
    schema = Schema.of(config)
    table = Columns(schema)(next(FileOptions().records(tmp_path / "rows.parquet", schema).tables()))
    gap = rows[0]["time"] - rows[0]["signup_time"]
    _, age = (column[0].as_py() for column in features_as(table, schema))
    assert age == pytest.approx(gap if as_number else gap.total_seconds())


def test_short_forms_are_read_and_measures_and_rules_are_told_from_keys_and_features(tmp_path):
    measures = dict.fromkeys(("months_as_customer", "payments_per_card"), keys(90, int))
    outputs = dict.fromkeys(("rule_action", "Frd Scor"), keys(3))
    rows = raw(**measures, **outputs, acct_nbr=keys(9, int), has_cbk=lambda _, t: t.pop("is_fraud"))
    guess = guess_from(tmp_path, rows)
    assert (guess.label, guess.features) == ("has_cbk", ["amount", *measures])
    assert ([*guess.entities.values()], [*guess.left_out]) == (["acct_nbr"], [*outputs])


def test_keys_that_go_together_are_both_entities_unless_they_are_of_one_kind(tmp_path):
    rows = raw(card_id=keys(300))
    rows = [row | dict.fromkeys(("card_hash", "ip_address"), row["card_id"]) for row in rows]
    guess = guess_from(tmp_path, rows)
    assert guess.entities == {"card": "card_id", "ip": "ip_address"}
    assert "follows from card_id" in guess.left_out["card_hash"]


def test_keys_that_share_values_are_roles_unless_they_are_only_numbered_alike(tmp_path):
    numbered = {"customer_id": keys(300, int), "terminal_id": keys(200, int)}
    parties = {"from_id": keys(300, int), "to_id": keys(300, int)}
    mailed = {
        "billing_email": keys(300, "{}@x.org".format),
        "contact": keys(300, "{}@x.org".format),
    }
    assert infer(tmp_path, raw(**numbered, **parties, **mailed)).schema.entities == {
        "party": {"billing_email": ("billing_email",), "contact": ("contact",)},
        "party_2": {"from": ("from_id",), "to": ("to_id",)},
        "customer": ("customer_id",),
        "terminal": ("terminal_id",),
    }


def test_what_only_names_the_card_is_left_out(tmp_path):
    def of_the_card(values):
        return lambda _, table: [values[int(card[1:])] for card in table["card_id"]]

    rng = np.random.default_rng(1)
    naming = {
        "last4": of_the_card(rng.integers(1000, 9999, 300).tolist()),
        "city": of_the_card([f"Town {n}" for n in rng.integers(250, size=300)]),
        "lat": of_the_card(rng.random(300).tolist()),
        "postcode": of_the_card(rng.integers(10_000, 99_999, 300).tolist()),
    }
    telling = {
        "credit_limit": of_the_card((rng.random(300) * 9000).tolist()),
        "state": of_the_card([f"S{n}" for n in rng.integers(30, size=300)]),
        "merchant_lat": lambda rng, _: rng.random(3000),
    }
    guess = guess_from(tmp_path, raw(card_id=keys(300, "c{}".format), **naming, **telling))
    assert (guess.features, [*guess.left_out]) == (["amount", *telling], [*naming])


def test_target_with_many_names_is_a_key_and_labels_are_the_label(tmp_path):
    rows = raw(Target=keys(400, "T{}".format), Labels=lambda _, table: table.pop("is_fraud"))
    guess = guess_from(tmp_path, rows)
    assert (guess.label, guess.entities) == ("Labels", {"target": "Target"})


def test_key_is_kept_beside_one_that_only_retries_repeat(tmp_path):
    orders = np.arange(3000) - (np.arange(3000) % 10 == 1)
    columns = {
        "order_id": lambda *_: [f"o{order}" for order in orders],
        "contact": lambda *_: [f"u{order * 7 % 400}" for order in orders],
    }
    assert [*guess_from(tmp_path, raw(**columns)).entities] == ["order", "contact"]


def test_key_is_kept_beside_one_that_few_payments_have_and_a_guest_is_no_key(tmp_path):
    def cards(_, table):
        return [f"c{who}" if int(who[1:]) < 100 else None for who in table["contact"]]

    def emails(rng, _):
        return [f"{n}@x.org" if n < 400 else "guest@x.org" for n in rng.integers(500, size=3000)]

    schema = infer(
        tmp_path, raw(contact=keys(400, "u{}".format), card_id=cards, email=emails)
    ).schema
    assert (set(schema.entities), schema.placeholders) == (
        {"card", "email", "contact"},
        ("guest@x.org",),
    )
