"""Shows and changes the rules in force, for the `rules` command and the console."""

from functools import partial
from pathlib import Path

from msgspec.structs import replace

from streamtrain.config.settings import Config
from streamtrain.decisions.changed_rules import change_of_meaning
from streamtrain.decisions.rule_counts import RuleResult
from streamtrain.decisions.rule_files import (
    MAX_RULES,
    WrittenRule,
    checked_rules,
    read_rules,
    refuse_misreadings,
)
from streamtrain.errors import ConfigError, Overtaken
from streamtrain.learning.monitoring.summary import rule_results
from streamtrain.records.schema import Schema
from streamtrain.registry.operations import act
from streamtrain.store.backends import open_store
from streamtrain.store.commits.actions import RulesApplied
from streamtrain.store.commits.log import CommitState
from streamtrain.store.commits.rules import Rule
from streamtrain.store.logs import StoreLogs
from streamtrain.store.stranded_controls import unapplied


def apply_rules(config: Config, path: Path, note: str = "") -> str:
    """Replaces all rules with a file's, or changes nothing. Says what was done."""
    rules = read_rules(path, config)
    logs = StoreLogs(open_store(config.store))
    logs.reading(partial(_check_on_traffic, rules, Schema.of(config)))
    return act(logs.store, lambda _: RulesApplied(rules), note)


def checked_rule(config: Config, written: WrittenRule, logs: StoreLogs) -> Rule:
    """Raises for whatever `apply_rules` would refuse it for."""
    try:
        [rule] = checked_rules([written], config)
    except ValueError as error:
        raise ConfigError(str(error)) from None
    _check_on_traffic((rule,), Schema.of(config), logs)
    return rule


def change_rule(config: Config, name: str, rule: Rule | None, seen: str, note: str) -> str:
    """Adds, replaces or removes one, and leaves the others. Says what was done.

    `seen` is the identity of the rule of that name that its author was shown, or empty for none.
    """

    def changed(state: CommitState) -> RulesApplied:
        rules = {each.name: each for each in state.controls.rules}
        old = rules.get(name)
        if (old.identity if old else "") != seen:
            news = f"the rule {name} has been removed meanwhile"
            if old:
                by = state.controls.applied_in(old).by or "someone"
                news = f"the rule {name} was set by {by} to {old.then} when `{old.when}`"
            raise Overtaken(f"{news}, so nothing was changed: do it again to overrule that")
        if rule is None:
            return RulesApplied(tuple(each for each in rules.values() if each is not old))
        rules[name] = rule
        if len(rules) > MAX_RULES:
            raise ConfigError(f"there may be {MAX_RULES} rules: remove one first")
        return RulesApplied(tuple(rules.values()))

    return act(open_store(config.store), changed, note)


def rules_in_force(config: Config, logs: StoreLogs | None = None) -> list[RuleResult]:
    logs = logs or StoreLogs(open_store(config.store))
    state, schema = logs.commits.state, Schema.of(config)
    reasons = unapplied(state, schema)
    results = rule_results(state, logs.ingest.state.monitoring)
    return [
        replace(result, notice=reasons.get(rule.control) or change_of_meaning(rule, schema))
        for rule, result in zip(state.controls.rules, results, strict=True)
    ]


def _check_on_traffic(rules: tuple[Rule, ...], schema: Schema, logs: StoreLogs) -> None:
    """A damaged sample must not keep anyone from stopping an attack."""
    samples = logs.commits.state.samples
    if samples and not logs.store.problem_of(samples.traffic):
        refuse_misreadings(rules, logs.store.read_table(samples.traffic), schema)
