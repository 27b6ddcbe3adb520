"""The `rules` command's work."""

from functools import partial
from pathlib import Path

from msgspec.structs import replace

from streamtrain.config.settings import Config
from streamtrain.decisions.changed_rules import change_of_meaning
from streamtrain.decisions.rule_counts import RuleResult
from streamtrain.decisions.rule_files import read_rules, refuse_misreadings
from streamtrain.learning.monitoring.summary import rule_results
from streamtrain.records.schema import Schema
from streamtrain.registry.operations import act
from streamtrain.store.backends import open_store
from streamtrain.store.commits.actions import RulesApplied
from streamtrain.store.commits.rules import Rule
from streamtrain.store.logs import StoreLogs
from streamtrain.store.stranded_controls import unapplied


def apply_rules(config: Config, path: Path, note: str = "") -> str:
    """Replaces all rules with a file's, or changes nothing. Says what was done."""
    rules = read_rules(path, config)
    logs = StoreLogs(open_store(config.store))
    logs.reading(partial(_check_on_traffic, rules, Schema.of(config)))
    return act(logs.store, lambda _: RulesApplied(rules), note)


def rules_in_force(config: Config) -> list[RuleResult]:
    logs, schema = StoreLogs(open_store(config.store)), Schema.of(config)
    state = logs.commits.state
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
