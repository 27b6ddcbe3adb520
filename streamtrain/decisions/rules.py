"""The decider that says which rules a payment matches."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

from streamtrain.decisions.actions import ACTIONS, ALLOW, strength
from streamtrain.decisions.contract import NO_RULING, Decider, Payments, RuleOutcome, Ruling
from streamtrain.expressions.compiler import condition_tree
from streamtrain.expressions.definition import ExpressionError
from streamtrain.expressions.program import Failure
from streamtrain.records.evaluation import Evaluator, is_unpriced
from streamtrain.records.fields import Fields
from streamtrain.records.schema import Schema
from streamtrain.records.untyped_values import UntypedEvaluator
from streamtrain.store.commits.controls import RuleSet
from streamtrain.store.commits.rules import SCORE, Rule


class Rules(Decider):
    """Each payment meets the set that was in force when it was sent."""

    def __init__(self, rule_sets: Sequence[RuleSet], schema: Schema) -> None:
        self._sinces = [each.since for each in rule_sets]
        self._sets = [compiled_rules(each.rules, schema) for each in rule_sets]
        self.fields = tuple(dict.fromkeys(name for each in self._sets for name in each.fields))
        self.figures = tuple({figure: 0 for each in self._sets for figure in each.figures})

    def decide(self, payments: Payments, so_far: Sequence[Ruling]) -> list[Ruling]:
        columns = (payments.fields, payments.times, payments.sent_at, payments.scores.tolist())
        return list(map(self._ruling, *columns))

    def _ruling(self, fields: Fields, time: int, sent_at: int, score: float) -> Ruling:
        at = bisect_right(self._sinces, sent_at) - 1
        return self._sets[at].ruling(fields, time, score) if at >= 0 else NO_RULING


class CompiledRules:
    def __init__(self, rules: Sequence[Rule], schema: Schema) -> None:
        self._rules = rules
        self._identities = [rule.identity for rule in rules]
        self._actions = [ACTIONS.index(rule.then) for rule in rules]
        self.refusals: dict[str, str] = {}
        """Why the type checker refuses each rule that is stored without types, if it does."""
        self._typed_places: list[int] = []
        self._untyped: dict[int, UntypedEvaluator] = {}
        trees = []
        for at, rule in enumerate(rules):
            if refusal := _refusal(rule, schema):
                self.refusals[rule.name] = refusal
                self._untyped[at] = UntypedEvaluator(rule.expression, rule.inputs, schema, True)
            else:
                trees.append(condition_tree(rule.definition))
                self._typed_places.append(at)
        self._typed = Evaluator(trees, schema)

        self.fields = tuple(dict.fromkeys(name for rule in rules for name in rule.fields))
        columns = (each for rule in rules for each in rule.figures(schema).items())
        by_column = {name: figure for name, figure in columns if figure}
        self.figures = tuple(by_column.values())
        self._activity = [(name, figure.stored_name) for name, figure in by_column.items()]

    def ruling(self, fields: Fields, time: int, score: float) -> Ruling:
        computed = {name: fields[stored] for name, stored in self._activity if stored in fields}
        computed[SCORE] = score
        results = dict(self._unless_false(fields, time, computed))  # type: ignore[arg-type]
        if not results:
            return NO_RULING
        outcomes = tuple(self._outcome(at, result) for at, result in sorted(results.items()))
        matches = (at for at in sorted(results) if results[at] is True)
        deciding = [at for at in matches if not self._rules[at].trial]
        if not deciding:
            return Ruling(outcomes=outcomes)
        at = max(deciding, key=lambda at: strength(self._actions[at]))
        ruling = Ruling.of(self._actions[at], self._rules[at].control)
        return ruling._replace(outcomes=outcomes)

    def _unless_false(
        self, fields: Fields, time: int, computed: Mapping[str, float]
    ) -> Iterator[tuple[int, object]]:
        for place, result in self._typed.unless_false(fields, time, computed):
            yield self._typed_places[place], result
        if is_unpriced(fields):
            # An amount in a currency with no rate must not slip under a limit.
            for place, result in self._typed.unless_false(fields, time, computed, at_worst=True):
                at = self._typed_places[place]
                if result is True and self._actions[at] != ALLOW:
                    yield at, result
        for at, untyped in self._untyped.items():
            if (result := untyped.result(fields, time, computed)) is not False:
                yield at, result

    def _outcome(self, at: int, result: object) -> RuleOutcome:
        name, identity = self._rules[at].name, self._identities[at]
        if result is True:
            return RuleOutcome(name, identity, "matched")
        if not isinstance(result, Failure):
            return RuleOutcome(name, identity, "error", "it gave neither true nor false")
        if result.is_for_a_missing_field:
            return RuleOutcome(name, identity, "missing")
        return RuleOutcome(name, identity, "error", result.cause)


def _refusal(rule: Rule, schema: Schema) -> str | None:
    """Only a rule that was stored without types can have one. It then runs as it did."""
    try:
        if not rule.is_typed:
            Evaluator([condition_tree(rule.definition)], schema)
    except ExpressionError as error:
        return str(error)
    return None


@lru_cache(maxsize=16)
def compiled_rules(rules: tuple[Rule, ...], schema: Schema) -> CompiledRules:
    return CompiledRules(rules, schema)
