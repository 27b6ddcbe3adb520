import numpy as np
import pyarrow as pa
import pytest

from connectors.errors import UsageError
from streamtrain.records.files.options import FileOptions
from streamtrain.records.schema import Schema
from tests.scaffold.samples import guess_from, infer, raw

PICK = np.random.default_rng(1).random(3000)
DECLINED, BLOCKED = PICK < 0.2, PICK > 0.95


def where(mask, this, that):
    return lambda *_: np.where(mask, this, that)


def observed(tmp_path, **columns):
    config = infer(tmp_path, raw(**columns))
    records = FileOptions().records(tmp_path / "rows.parquet", Schema.of(config))
    rows = pa.concat_tables(records.tables())
    assert records.rejected == 0
    return config, np.asarray(rows["observed"])


@pytest.mark.parametrize(
    ("name", "failure", "success"),
    [
        ("state", "DECLINED", "ACCEPTED"),
        ("Payment Status", "Not Authorised", "Authorised"),
        ("type", 'issuer "declined"', "charge succeeded"),
        ("result.code name", "refused", "ok"),
        ("is_refused", True, False),
        ("Approved", "N", "Y"),
        ("blocked", 1, 0),
        ("failure_code", "51", None),
        ("Decline Reason", "no funds", None),
    ],
)
def test_declines_are_found_however_they_are_written(tmp_path, name, failure, success):
    config, went_through = observed(tmp_path, **{name: where(DECLINED, failure, success)})
    assert (went_through == ~DECLINED).all()
    assert config.schema.features == ("amount",)


def test_networks_codes_say_which_were_approved(tmp_path):
    codes = np.where(DECLINED, np.where(PICK < 0.1, "05", "51"), "00")
    assert (observed(tmp_path, response_code=lambda *_: codes)[1] == ~DECLINED).all()


def test_own_blocks_and_the_issuers_declines_both_count(tmp_path):
    config, went_through = observed(
        tmp_path,
        decision=where(BLOCKED, "block", np.where(PICK > 0.9, "review", "allow")),
        status=where(DECLINED, "declined", np.where(BLOCKED, None, "approved")),
        x=lambda *_: PICK,
    )
    assert (went_through == ~(DECLINED | BLOCKED)).all()
    assert config.schema.features == ("amount", "x")  # x led to the blocks, and is known before


@pytest.mark.parametrize("name", ["cvc_check", "3DS Status", "previous_status", "refund_status"])
def test_status_of_something_else_is_no_outcome(tmp_path, name):
    config, went_through = observed(tmp_path, **{name: where(DECLINED, "failed", "passed")})
    assert (config.schema.outcome_observed, went_through.all()) == (None, True)


def test_what_follows_from_the_outcome_is_no_feature_whatever_its_name(tmp_path):
    later = {
        "a": lambda _, table: np.where(DECLINED, 0, table["amount"] * 0.03),
        "b": where(DECLINED, np.where(PICK < 0.1, "Call the bank", "Try again"), "Thank you"),
        "c": where(PICK < 0.1, 51, None),
        "d": where(PICK < 0.15, 20005, 10000),
    }
    before = {
        "shipping_fee": where(PICK < 0.5, 4.5, 0),
        "country": where(PICK < 0.1, "XX", np.where(PICK < 0.6, "GB", "US")),
    }
    guess = guess_from(tmp_path, raw(status=where(DECLINED, "failed", "paid"), **later, **before))
    assert (guess.features, [*guess.left_out]) == (["amount", *before], ["status", *later])


def test_few_labels_are_asked_about(tmp_path):
    rows = [
        row | {"is_fraud": row["is_fraud"] if at % 20 == 0 else None}
        for at, row in enumerate(raw())
    ]
    with pytest.raises(UsageError, match=r"only 5\.0% .* --unlabelled negative"):
        infer(tmp_path, rows)
    for answer in ("negative", "drop"):
        assert infer(tmp_path, rows, unlabelled=answer).window.unlabelled == answer


def test_blank_beside_a_disputes_status_is_good(tmp_path):
    rows = raw(chargeback_status=where(PICK < 0.03, "lost", np.where(PICK < 0.05, "won", None)))
    rows = [{name: value for name, value in row.items() if name != "is_fraud"} for row in rows]
    with pytest.raises(UsageError, match='--label-values "lost='):
        infer(tmp_path, rows)
    assert infer(tmp_path, rows, label_values="lost=1,won=0").window.unlabelled == "negative"


def test_question_about_a_disputes_status_offers_its_reason(tmp_path):
    rows = [{name: value for name, value in row.items() if name != "is_fraud"} for row in raw()]
    reports = [
        {"payment_id": f"p{n}", "state": ["won", "lost"][n % 2], "reason": f"R{n % 3}"}
        for n in range(60)
    ]
    with pytest.raises(UsageError, match=r'values of state .* pass --label "reason"'):
        infer(tmp_path, rows, reports=reports, label_delay="1d")


def test_description_that_has_such_words_is_no_outcome(tmp_path):
    goods = np.array(["Fee to cancel", "Paid plan", "Shoes", "Hats"])[(PICK * 4).astype(int)]
    assert observed(tmp_path, description=lambda *_: goods)[0].schema.outcome_observed is None


def test_amount_that_only_disputes_have_is_not_taken_for_a_regression(tmp_path):
    rows = raw(lost=lambda _, table: np.where(PICK < 0.03, table["amount"], None))
    with pytest.raises(UsageError, match="of the records have a label"):
        infer(tmp_path, rows, "lost")
    with pytest.raises(UsageError, match="lost is not 1 or 0"):
        infer(tmp_path, rows, "lost", unlabelled="negative")
