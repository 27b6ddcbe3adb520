"""Mistakes in streams, aggregates and roles are refused when the config is read."""

import pytest

from streamtrain.errors import ConfigError
from streamtrain.records.schema import Schema
from tests.features.story import ANSWERS, DECLINES, FAILURES, LOGINS, SETTINGS
from tests.payments import make_config
from tests.rig import overlaid

OF_PAYMENTS = {"name": "n", "by": "shop", "op": "sum", "of": "amount", "over": "1h"}


def aggregate(own):
    return {"activity": {"aggregates": [own]}}


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (aggregate(DECLINES | {"op": "median"}), "no op is called median; write count, sum"),
        (aggregate(DECLINES | {"op": "sum"}), "sum needs `of`"),
        (aggregate(DECLINES | {"of": "code"}), "count takes no `of`"),
        (aggregate(DECLINES | {"over": "500d"}), "write an `over` from 1s to 400d"),
        (aggregate(DECLINES | {"stream": "answer"}), "did you mean answers"),
        (aggregate(DECLINES | {"by": "acount"}), "did you mean account"),
        (aggregate(DECLINES | {"name": "count_1h"}), "account has a column count_1h"),
        (aggregate(DECLINES | {"name": "with_shop"}), "account has a column with_shop"),
        (
            aggregate(DECLINES | {"where": 'status = "declined"'}),
            "declines_2h: where: at character",
        ),
        (aggregate(DECLINES | {"where": "1 + 1"}), "neither true nor false"),
        (aggregate(FAILURES | {"by": "shop"}), "add shop to the entities of logins"),
        (aggregate(OF_PAYMENTS | {"of": "amont"}), "did you mean amount"),
        (aggregate(OF_PAYMENTS | {"of": '"text"'}), "it must give a number"),
        (aggregate(OF_PAYMENTS | {"where": "record.fraud == 1"}), "is known only later"),
        ({"activity": {"aggregates": [DECLINES, DECLINES]}}, "has a column declines_2h"),
        (
            {"activity": {"aggregates": [DECLINES, DECLINES | {"name": "declines_2h_share"}]}},
            "has a column declines_2h_share",
        ),
        ({"streams": [ANSWERS, LOGINS, LOGINS]}, "two have the same name"),
        ({"streams": [ANSWERS, LOGINS | {"payment": "p"}]}, "give logins either payment"),
        ({"streams": [ANSWERS, LOGINS | {"outcome_observed": "ok"}]}, "only a stream that follows"),
        ({"streams": [ANSWERS, LOGINS | {"topic": "t"}]}, "give each stream a topic of its own"),
        ({"streams": [ANSWERS, LOGINS | {"entities": {"account": ["a", "b"]}}]}, "as many fields"),
        ({"streams": [ANSWERS | {"outcome_observed": "status == "}]}, "outcome_observed: at"),
        ({"streams": [ANSWERS | {"paymnt": "id"}]}, "did you mean payment"),
        ({"schema": {"id": None}}, "schema.id: name the field by which answers finds"),
        ({"schema": {"entities": {"p": {"a": ["x"], "b": ["y", "z"]}}}}, "as many for each"),
        (
            {"schema": {"entities": {"p": {"a": ["x"], "q": ["y"]}, "q": "z"}}},
            "a role has the name",
        ),
        ({"schema": {"entities": {"p": {"a": {"b": "c"}}}}}, "or its roles, as in"),
    ],
)
def test_mistake_is_refused_with_what_to_change(tmp_path, change, said):
    kafka = {"bootstrap_servers": "127.0.0.1:1", "topic": "t"}
    with pytest.raises(ConfigError) as refusal:
        make_config(tmp_path, kafka=kafka, **overlaid(SETTINGS, change))
    assert said in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "is_cel"),
    [
        ("approved", False),
        ("Approved (Y/N)", False),
        ("auth.is-ok", False),
        ("signed in", False),
        ("!declined", True),
        ('code in ["00", "10"]', True),
        ('status.startsWith("ok")', True),
    ],
)
def test_outcome_is_a_fields_name_unless_it_has_an_operator(tmp_path, text, is_cel):
    schema = Schema.of(make_config(tmp_path, schema={"outcome_observed": text}))
    assert (schema.outcome_observed, bool(schema.outcome_test)) == (
        None if is_cel else text,
        is_cel,
    )
