"""Finds the rules and lists that a config would leave with nothing to read."""

from collections.abc import Iterator

from streamtrain.errors import ConfigError
from streamtrain.records.schema import Schema
from streamtrain.records.times import now
from streamtrain.store.commits.controls import Controls
from streamtrain.store.commits.log import CommitState
from streamtrain.store.commits.rules import Rule

Reasons = dict[str, str]
"""By a control's name in answers, such as `rule:large` or `list:card`."""


def stranded(controls: Controls, schema: Schema) -> Reasons:
    """Those in force that read what the config lacks. They apply only while records have it."""
    known = _known_fields(schema)
    reasons = {}
    for rule in controls.rules:
        for lacking in _lacking(rule, schema, known):
            reasons[rule.control] = f"it reads {lacking}, which the config does not have"
    for listing in controls.listings_at(now()):
        followed = listing.following(schema.entities)
        if not any(map(known.issuperset, followed.all_fields)):
            key = ", ".join(listing.fields)
            reasons[listing.control] = f"its key is {key}, which the config does not have"
    return reasons


def unapplied(state: CommitState, schema: Schema) -> Reasons:
    """`stranded`, and the rules whose activity the trainer's own config does not give."""
    reasons = {}
    if state.started:
        trainers = state.started.schema
        for rule in state.controls.rules:
            for column in _lacking_activity(rule, trainers):
                reasons[rule.control] = f"it reads {column}, which the trainer does not keep"
    return reasons | stranded(state.controls, schema)


def stranded_by_change(controls: Controls, before: Schema, after: Schema) -> Reasons:
    """Without rules on trial, which decide nothing."""
    ignored = {*stranded(controls, before), *(r.control for r in controls.rules if r.trial)}
    reasons = stranded(controls.following(before.entities, after.entities), after)
    return {name: reason for name, reason in reasons.items() if name not in ignored}


def may_rename(before: Schema, after: Schema) -> bool:
    """A config that only lacks fields may be an older one. One with others may rename them."""
    return not _known_fields(before).issuperset(_known_fields(after))


def refuse_stranding(controls: Controls, before: Schema, after: Schema) -> None:
    for control, reason in stranded_by_change(controls, before, after).items():
        kind, _, name = control.partition(":")
        remedy = "apply the rules without it, or with its new names, before this change"
        if kind == "list":
            remedy = (
                "rename an entity and its fields in two steps, or first run "
                f"`streamtrain unlist --entity {name} --all`"
            )
        raise ConfigError(f"schema: the {kind} {name} would stop, since {reason}; {remedy}")
    for rule in controls.rules:
        if not rule.trial and (entity := _entity_with_a_new_key(rule, before, after)):
            raise ConfigError(
                f"schema.entities.{entity}: its key has changed, so the activity that the rule "
                f"{rule.name} reads would start afresh; add the new key as another entity, and "
                "move the rule to it once it has enough history. To start afresh, first run "
                "`streamtrain rules --apply` with this config"
            )


def _entity_with_a_new_key(rule: Rule, before: Schema, after: Schema) -> str | None:
    """Activity is stored under a key's fields, so an entity with other fields loses its history."""
    old = rule.following(before.entities, before.entities).entities
    new = rule.following(before.entities, after.entities).entities
    for (_, was), (_, becomes) in zip(old, new, strict=True):
        if was.fields != becomes.fields:
            return becomes.name
    return None


def _known_fields(schema: Schema) -> set[str]:
    return {*schema.fields, *(name for name, _ in schema.derived_inputs)}


def _lacking_activity(rule: Rule, schema: Schema) -> list[str]:
    kept = {column.figure for column in schema.activity.values()}
    return [name for name, own in rule.figures(schema).items() if own not in kept]


def _lacking(rule: Rule, schema: Schema, known: set[str]) -> Iterator[str]:
    yield from _lacking_activity(rule, schema)
    for name, kind in rule.definition.all_inputs:
        if kind == "amount":
            if not schema.amount:
                yield "the amount"
        elif kind not in ("event", "computed", "raw") and name not in known:
            yield name
