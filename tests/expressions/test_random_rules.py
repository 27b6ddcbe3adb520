"""A rule means what the CEL library makes of it on the raw record, wherever it is run.

`RULES=5000 pytest tests/expressions/test_random_rules.py` tries more.
"""

import csv
import json
import os
import random
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streamtrain
from streamtrain.batch.explain import explain_record
from streamtrain.decisions.rule_files import WrittenRule, checked_rules
from streamtrain.decisions.rules import CompiledRules
from streamtrain.records.parser import RecordParser
from streamtrain.records.schema import Schema
from streamtrain.trainer.rules import apply_rules, rules_in_force
from tests.expressions.random_rules import SCHEMA, RandomRules, library_result, random_record
from tests.payments import LENIENT, make_config, write_lines
from tests.rig import Rig
from tests.servers import serving

RULES = int(os.environ.get("RULES", 400))
STRONGEST_FIRST = ["allow", "block", "challenge", "review"]


def records_of(chance, hour, count):
    return [random_record(chance, hour, at, count) for at in range(count)]


def well_typed(chance):
    while len(when := RandomRules(chance).test()) > 1000:
        pass
    return when


def test_well_typed_rule_gives_what_the_library_gives(tmp_path):
    config, chance = make_config(tmp_path, schema=SCHEMA), random.Random(0)
    seen = set()
    for _ in range(RULES // 20):
        written = [WrittenRule(f"r{at}", well_typed(chance), "block") for at in range(20)]
        compiled = CompiledRules(checked_rules(written, config), Schema.of(config))
        parser = RecordParser(Schema.of(config).keeping(compiled.fields))
        for record in records_of(chance, chance.randrange(24), 25):
            request = parser.request(record)
            outcomes = compiled.ruling(request.kept, request.time, 0.5).outcomes
            results = {each.rule: each.kind == "matched" or None for each in outcomes}
            for rule in written:
                expected = library_result(rule.when, record)
                assert results.get(rule.name, False) is expected, (rule.when, record)
                seen.add(expected)
    assert seen == {True, False, None}


def refusal(when, config):
    try:
        checked_rules([WrittenRule("r", when, "block")], config)
    except ValueError as error:
        return str(error)
    return "none"


def test_ill_typed_rule_is_refused_with_its_place(tmp_path):
    config, rules = make_config(tmp_path, schema=SCHEMA), RandomRules(random.Random(0))
    for when in (rules.ill_typed() for _ in range(RULES)):
        assert re.match(r"r: (at character \d+: |it is over 1,000)", refusal(when, config)), when


def written_as(suffix, records, folder):
    path = folder / f"payments.{suffix}"
    if suffix == "jsonl":
        return write_lines(path, records)
    names = list({name: None for record in records for name in record})
    if suffix == "parquet":
        pq.write_table(pa.table({name: [r.get(name) for r in records] for name in names}), path)
        return path
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, [*names, "card.country"], extrasaction="ignore")
        writer.fieldnames.remove("card")
        writer.writeheader()
        for record in records:
            basket = {"basket": json.dumps(record["basket"])} if "basket" in record else {}
            writer.writerow(record | basket | {"card.country": record["card"].get("country")})
    return path


@pytest.mark.parametrize(
    ("seed", "suffix"), list(enumerate(["jsonl", "csv", "parquet"] * max(RULES // 1000, 1)))
)
def test_server_stream_backtest_and_explain_give_what_the_library_gives(tmp_path, seed, suffix):
    chance = random.Random(seed)
    settings = {"window": {"label_delay": "0s"}, "gate": LENIENT | {"label_check": False}}
    rig = Rig(tmp_path, schema=SCHEMA, decision={"threshold": 1}, **settings)
    history = [record for hour in range(2) for record in records_of(chance, hour, 150)]
    # Enough for the parser's short cut, and in two batches, of which one is too small for it.
    records = records_of(chance, 2, 90)
    rules = [
        {"name": f"r{at}", "when": well_typed(chance), "then": chance.choice(STRONGEST_FIRST)}
        | {"trial": at >= 4}
        for at in range(40)
    ]
    (tmp_path / "rules.yaml").write_text(json.dumps(rules))
    results = [[library_result(rule["when"], record) for rule in rules] for record in records]

    def action_of(own):
        matched = (rule for rule, result in zip(rules[:4], own, strict=False) if result)
        rule = min(matched, key=lambda rule: STRONGEST_FIRST.index(rule["then"]), default=None)
        return (rule["then"], f"rule:{rule['name']}") if rule else ("allow", "model")

    expected = list(map(action_of, results))
    counts = [(own.count(True), own.count(None)) for own in zip(*results, strict=True)]

    rig.feed(history)
    apply_rules(rig.config, tmp_path / "rules.yaml")
    with serving(rig.config) as client:
        answers = client.post("/predict", records)[1]
        metrics = client.call("GET", "/metrics")[1].decode()
    assert [(each["action"], each["decided_by"]) for each in answers] == expected
    for rule, (matched, _) in zip(rules, counts, strict=True):
        line = f'rule_matches_total{{model="payments",rule="{rule["name"]}"}} {matched}.0\n'
        assert (line in metrics) == (matched > 0)

    rig.land(0, records[:70])
    rig.feed(records[70:])
    explained = (explain_record(rig.config, record["payment_id"]) for record in records[::3])
    assert [(each.action, each.decided_by) for each in explained] == expected[::3]
    in_force = rules_in_force(rig.config)
    assert [(each.matched, each.errors + each.missing) for each in in_force] == counts

    file = written_as(suffix, history + records, tmp_path)
    done = streamtrain.run_backtest(file, rig.config, rules=tmp_path / "rules.yaml")
    assert done.scores["action_rules"].to_pylist()[-90:] == [action for action, _ in expected]
    scores = done.scores["score_rules"].to_pylist()
    scored = [r for r, score in zip(history + records, scores, strict=True) if score is not None]
    for rule, result in zip(rules, done.result.rules, strict=True):
        own = [library_result(rule["when"], record) for record in scored]
        assert (result.matched, result.errors + result.missing) == (
            own.count(True),
            own.count(None),
        ), rule["when"]
