"""Names the rules that were stored without types, and that now give another answer."""

import random
from collections.abc import Iterator
from datetime import UTC, datetime

from streamtrain.decisions.rules import CompiledRules
from streamtrain.expressions.definition import AMOUNT
from streamtrain.expressions.syntax import parse
from streamtrain.records.json_text import shown
from streamtrain.records.schema import Schema
from streamtrain.records.times import HOUR
from streamtrain.records.untyped_values import UntypedEvaluator
from streamtrain.store.commits.rules import SCORE, Rule

_TRIALS = 600
_A_DAY = int(datetime(2024, 1, 1, tzinfo=UTC).timestamp()) * 1_000_000
_TEXTS = ("a", "b", "Zoë", "José", "1", "true", "false", "2023-12-31T23:30:00Z")


def change_of_meaning(rule: Rule, schema: Schema) -> str | None:
    """Tries both meanings on made-up payments around the rule's own values. It may miss one."""
    if rule.is_typed:
        return None
    typed = CompiledRules([rule], schema)
    if refusal := typed.refusals.get(rule.name):
        return f"it would be refused now ({refusal}), and may not work; mend it and apply it again"
    untyped = UntypedEvaluator(rule.expression, rule.inputs, schema, is_a_rule=True)
    figures = rule.figures(schema)
    stored = {name: figure.stored_name for name, figure in figures.items() if figure}
    if len(stored) < len(figures):
        return None
    kinds = dict(rule.definition.inputs)
    for time, values in _made_up(rule):
        fields = {
            AMOUNT if kinds[n] == "amount" else stored.get(n, n): v for n, v in values.items()
        }
        computed = {name: value for name, value in values.items() if kinds[name] == "computed"}
        ruling = typed.ruling(fields, time, values.get(SCORE, 0))  # type: ignore[arg-type]
        matches = any(outcome.kind == "matched" for outcome in ruling.outcomes)
        if matches != (untyped.result(fields, time, computed) is True):  # type: ignore[arg-type]
            example = ", ".join(
                f"{name} {shown(values[name])}" if name in values else f"no {name}"
                for name, kind in kinds.items()
                if kind != "event"
            )
            verb = "now matches" if matches else "no longer matches"
            return f"its meaning has changed: it {verb} a payment with {example}"
    return None


def _made_up(rule: Rule) -> Iterator[tuple[int, dict[str, object]]]:
    literals = [node.value for node in parse(rule.expression).walk() if node.kind == "literal"]
    written = [float(each) for each in literals if type(each) in (int, float)]
    numbers = [0.0, 1.0, 1e4, *written, *(n + step for n in written for step in (-1, 0.04, 1))]
    texts = [each for each in literals if isinstance(each, str) and each]
    # A list of one kind of value is tried as often as each other kind.
    as_texts = [f"{number:.15g}" for number in written] or ["1"]
    choices: dict[str, list[list[object]]] = {
        "amount": [[*numbers]],
        "computed": [[*numbers]],
        "feature": [[*numbers], [0.0, 1.0]],
        "other": [[*(texts or _TEXTS)], [f"{t}7" for t in texts or _TEXTS], [*as_texts], [*_TEXTS]],
    }
    chance = random.Random(0)
    for _ in range(_TRIALS):
        values = {
            name: chance.choice(chance.choice(choices[kind]))
            for name, kind in rule.definition.inputs
            if kind != "event" and (name == SCORE or chance.random() < 0.85)
        }
        yield _A_DAY + chance.randrange(24 * 7) * HOUR, values
