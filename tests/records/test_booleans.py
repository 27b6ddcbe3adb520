"""pandas writes a boolean to a CSV as True, and Excel and R as TRUE. JSON has true."""

import math

import pyarrow as pa
import pytest

from streamtrain.decisions.rule_files import WrittenRule, checked_rules
from streamtrain.decisions.rules import CompiledRules
from streamtrain.features.derived import DerivedFields
from streamtrain.records.encoding import CategoryCodes, Encoding
from streamtrain.records.files.options import FileOptions
from streamtrain.records.hashing import KeyHasher
from streamtrain.records.parser import RecordParser
from streamtrain.records.schema import Schema
from streamtrain.records.tables import feature_columns, with_segments
from streamtrain.records.values import parse_class
from tests.payments import make_config

SCHEMA = {
    "features": ["amount", "debit", "kind"],
    "categorical": ["debit", "kind"],
    "segments": ["debit"],
    "entities": {"card": ["bin", "debit"]},
    "derived": {"kind": 'bin + "/" + debit'},
}
SPELLINGS = [("True", "False"), ("TRUE", "FALSE")]


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    return make_config(tmp_path_factory.mktemp("config"), schema=SCHEMA)


def rows_of(folder, schema, flags):
    lines = (f"p{at},2026-03-01T10:00:00Z,5,4000,{flag},0" for at, flag in enumerate(flags))
    path = folder / "payments.csv"
    path.write_text("\n".join([f"{schema.id or 'id'},time,amount,bin,debit,fraud", *lines]))
    return pa.concat_tables(FileOptions().records(path, schema).tables())


def request_of(schema, flag):
    record = {"time": "2026-03-01T10:00:00Z", "amount": 5, "bin": 4000, "debit": flag}
    return RecordParser(schema).request(record | {"card": {"present": flag}, "flags": [flag]})


@pytest.mark.parametrize("written", SPELLINGS)
def test_model_that_learned_from_a_csv_knows_a_requests_booleans(tmp_path, config, written):
    schema = Schema.of(config)
    rows = rows_of(tmp_path, schema, written)
    encoding = Encoding.following(None, schema).learn(rows, cold=True)
    requests = [request_of(schema, flag).features for flag in (True, False)]
    assert encoding.encode_values(requests)[:, 1].tolist() == [1, 0]
    assert encoding.encode_table(rows)[:, 1].tolist() == [1, 0]


@pytest.mark.parametrize("cold", [False, True])
def test_fit_gives_no_second_code_to_another_spelling(cold):
    stored = CategoryCodes({"False": 0, "True": 1}, 2)
    assert stored.learning("debit", {"true", "FALSE"}, cold) == stored
    fresh = CategoryCodes().learning("debit", {"True", "TRUE", "true"}, cold)
    assert fresh.encode(["True", "TRUE", "true"]) == [0, 0, 0]


def test_stored_model_that_tells_two_spellings_apart_still_does():
    stored = CategoryCodes({"True": 0, "true": 1}, 2)
    assert stored.encode(["True", "true"]) == [0, 1]
    assert stored.without(["True"]).encode(["True", "true"]) == [0, 1]
    assert math.isnan(stored.encode(["False"])[0])


@pytest.mark.parametrize("written", SPELLINGS)
def test_key_and_segment_are_the_same_in_any_spelling(tmp_path, config, written):
    schema, hasher = Schema.of(config), KeyHasher(b"secret")
    rows = rows_of(tmp_path, schema, written)
    requested = [hasher.of_key(request_of(schema, flag).keys) for flag in (True, False)]
    assert hasher.of_rows(rows, ["bin", "debit"]).tolist() == requested
    segments = feature_columns(with_segments(rows, schema))["segment: debit"]
    assert segments.to_pylist() == ["true", "false"]


def test_key_that_was_hashed_as_written_is_still_found(tmp_path, config):
    as_written = KeyHasher(b"secret", placeholders=None)
    stored = as_written.of_values(["4000", "True"])
    rows = rows_of(tmp_path, Schema.of(config), ["True"])
    assert as_written.of_rows(rows, ["bin", "debit"]).tolist() == [stored]
    assert stored in KeyHasher(b"secret").of_each_spelling(["4000", "True"])


@pytest.mark.parametrize("flag", [True, "true", "True", "TRUE"])
@pytest.mark.parametrize(
    "when",
    [
        'debit && debit == true && debit == "true" && debit == "True" && "TRUE" == debit',
        '!(debit != "True") && debit != "False" && debit in ["True", "x"]',
        'record.card.present == "true" && record.card.present == "True"',
        'debit == record.card.present && debit in record.flags && debit.upperAscii() == "TRUE"',
    ],
)
def test_rule_matches_in_any_spelling(config, when, flag):
    rules = checked_rules([WrittenRule("r", when, "block")], config)
    compiled = CompiledRules(rules, Schema.of(config))
    request = request_of(Schema.of(config).keeping(compiled.fields), flag)
    outcomes = compiled.ruling(request.kept, request.time, 0.5).outcomes
    assert [outcome.kind for outcome in outcomes] == ["matched"]


@pytest.mark.parametrize("flag", [True, "True", "TRUE"])
def test_derived_field_is_the_same_in_any_spelling(config, flag):
    schema = Schema.of(config)
    request = request_of(schema, flag)
    DerivedFields(schema).for_requests()(request)
    assert request.features[2] == "4000/true"


@pytest.mark.parametrize("label", [True, "True", "TRUE"])
@pytest.mark.parametrize("listed", ["true", "True"])
def test_class_is_found_in_any_spelling(label, listed):
    assert parse_class(label, {"unsure": 0, listed: 1}) == 1
