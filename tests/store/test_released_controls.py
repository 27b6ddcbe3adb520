"""Rules, lists and derived fields that a release stored, before they had types and one spelling."""

import shutil
from math import nan

import pytest
from msgspec.structs import replace

from streamtrain.batch.chosen_keys import ChosenKeys
from streamtrain.batch.explain import explain_record
from streamtrain.batch.listing import change_list
from streamtrain.decisions.changed_rules import change_of_meaning
from streamtrain.decisions.rules import CompiledRules
from streamtrain.features.derived import DerivedFields
from streamtrain.maintenance.verify import examine
from streamtrain.records.derived import Derived
from streamtrain.records.parser import RecordParser
from streamtrain.records.schema import Schema
from streamtrain.records.tables import features_as
from streamtrain.registry.models import read_model
from streamtrain.store.commits.rules import Rule
from streamtrain.trainer.rules import rules_in_force
from tests.payments import make_config
from tests.rig import Rig
from tests.servers import serving
from tests.store.test_released_formats import has_all_of, unpacked


@pytest.fixture(params=["with snapshots", "without"])
def known(request, tmp_path):
    known = unpacked("format-3-controls", tmp_path)
    if request.param == "without":
        shutil.rmtree(tmp_path / "state" / "snapshots")
    return known


def answers(config, records):
    with serving(config) as client:
        return client.post("/predict?columns=true", records)[1]


def deciders(config, records):
    return [answer["decided_by"] for answer in answers(config, records)]


def test_lists_and_rules_block_what_they_did_before_and_after_the_trainer_starts(tmp_path, known):
    assert (
        deciders(make_config(tmp_path, **known["settings"]), known["ruled"]) == known["decided_by"]
    )
    rig = Rig(tmp_path, **known["settings"])
    rig.work()
    assert deciders(rig.config, known["ruled"]) == known["decided_by"]

    rig.restart(schema={"entities": {"mail": ["email"], "address": ["ip"]}})
    renamed = {"list:email": "list:mail", "list:ip": "list:address"}
    assert deciders(rig.config, known["ruled"]) == [renamed.get(n, n) for n in known["decided_by"]]
    for key in ("mail=Thief@Example.com", "address=2001:DB8::A", "address=N/A"):
        change_list(rig.config, ChosenKeys(key), None)
    assert [n for n in deciders(rig.config, known["ruled"]) if "list" in n] == ["list:mail"]


def test_rules_whose_meaning_was_wrong_are_named_and_no_others(tmp_path, known):
    config = make_config(tmp_path, **known["settings"])
    notices = {rule.name: rule.notice for rule in rules_in_force(config) if rule.notice}
    assert notices.keys() == {"never", "either", "nonsense"}
    assert 'it now matches a payment with mcc "6011", online 1' in notices["never"]
    assert "cannot be compared with text" in notices["nonsense"]
    record = known["ruled"][-1] | {"online": True}
    assert deciders(config, [record]) == ["rule:never"]


@pytest.mark.parametrize(
    ("when", "outcome"),
    [
        (r'holder.matches("^\\p{L}{1,200}$")', "matched"),
        ("size(holder)" + " + 1" * 40 + " > 1", "error"),
    ],
)
def test_stored_rule_that_is_refused_now_stops_no_other(tmp_path, when, outcome):
    schema = Schema.of(make_config(tmp_path))
    stored = [
        Rule(name, text, "block", False, text, (("holder", "text"),))
        for name, text in {"odd": when, "plain": 'holder != "x"'}.items()
    ]
    outcomes = CompiledRules(stored, schema).ruling({"holder": "José"}, 0, 0).outcomes
    assert [each.kind for each in outcomes] == [outcome, "matched"]
    assert "mend it" in change_of_meaning(stored[0], schema)


@pytest.mark.parametrize(
    ("text", "inputs", "value"),
    [
        ("has(card.country)", {"card.country": "any"}, 0),
        ("size(holder)", {"holder": "any"}, 5),
        ("zip == 1234.0", {"zip": "any"}, 1),
        ("limit == 40001233.0", {"limit": "number"}, 0),
        ("size(string(limit))", {"limit": "number"}, 8),
        ("(time - signup).getMilliseconds()", {"time": "event", "signup": "any"}, 90_500),
        ('true ? time.getHours("UTC") : 1', {"time": "event"}, nan),
        ("true ? limit * 2 : 1.0", {"limit": "number"}, nan),
    ],
)
def test_stored_derived_field_gives_what_its_release_gave(tmp_path, text, inputs, value):
    stored = Derived("x", text, tuple(inputs.items()), is_category=False)
    schema = replace(Schema.of(make_config(tmp_path)), features=("x",), derived=(stored,))
    record = {"holder": "José", "zip": "01234", "limit": 40001233, "card": {}}
    record |= {"time": "2025-03-01T10:01:30.5Z", "signup": "2025-03-01T10:00:00Z"}
    request = RecordParser(schema, needs_a_feature=False).request(record | {"payment_id": "p"})
    DerivedFields(schema).for_requests()(request)
    assert request.features == pytest.approx([value], nan_ok=True)


def test_version_keeps_the_values_that_it_was_trained_on_and_the_next_has_exact_ones(
    tmp_path, known
):
    rig = Rig(tmp_path, **known["settings"])
    rig.work()
    scores = [answer["score"] for answer in answers(rig.config, known["probes"])]
    assert scores == pytest.approx([answer["score"] for answer in known["answers"]], abs=1e-6)
    for name, features in known["explained"].items():
        assert has_all_of(explain_record(rig.config, name).features, features)

    old = rig.state.live.number
    rig.feed(known["later"])
    odd = {"amount": 19.99, "holder": "José", "ship_zip": "1234"}
    late = [known["later"][0] | odd | {"payment_id": "old"}, known["later"][-1] | odd]
    late[1]["payment_id"] = "new"
    rig.feed(late)
    as_before, exact = (explain_record(rig.config, name) for name in ("old", "new"))
    names = ("cheap", "letters", "same_zip", "plain")
    assert exact.version > old
    assert [exact.features[name] for name in names] == [1, 4, 0, 0]
    assert as_before.version <= old + 1
    # The rows that were sampled before the upgrade have not lost the field.
    schema = read_model(rig.store, rig.state.live).encoding.schema
    letters = features_as(rig.sampled(), schema)[schema.features.index("letters")]
    assert letters.is_nan().to_pylist() == [False] * len(rig.learned())
    assert examine(rig.store).faults() == []


def test_key_keeps_its_activity_under_its_one_spelling(tmp_path, known):
    def counts(found, entity):
        return [answer["columns"][f"activity.{entity}.count_30d"] for answer in found]

    before = counts(known["answers"], "email")
    assert min(before) > 5
    # A server now reads them as of the newest payment that it has seen, some minutes earlier.
    config = make_config(tmp_path, **known["settings"])
    assert counts(answers(config, known["probes"]), "email") == pytest.approx(before, rel=1e-3)
    rig = Rig(tmp_path, **known["settings"])
    rig.work()
    lower = [probe | {"email": probe["email"].lower()} for probe in known["probes"]]
    found = answers(rig.config, lower)
    assert counts(found, "email") == pytest.approx(before, rel=1e-3)
    assert [count is None for count in counts(found, "ip")] == [p["ip"] == "unknown" for p in lower]
