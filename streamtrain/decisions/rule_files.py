"""Reads a file of rules, and checks it against a config and against the values that fields have."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Annotated

import pyarrow as pa
from pydantic import Field, TypeAdapter, ValidationError
from pydantic.dataclasses import dataclass

from streamtrain.config.loading import parse_yaml
from streamtrain.config.settings import Config
from streamtrain.config.types import STRICT
from streamtrain.errors import ConfigError, nearest
from streamtrain.expressions.compiler import checked, condition_tree
from streamtrain.expressions.definition import RECORD, Expression, FieldType
from streamtrain.records.kept_rows import kept_fields_of
from streamtrain.records.readings import Readings
from streamtrain.records.schema import Schema
from streamtrain.store.commits.rules import SCORE, ActionName, Rule

MAX_RULES = 100
_MOST_BYTES = 1_000_000
_ROWS_LOOKED_AT = 2000
_WANTED = {"flag": "true or false", "time": "a time"}


@dataclass(frozen=True, config=STRICT)
class WrittenRule:
    name: Annotated[str, Field(pattern=r"^[\w.-]{1,64}$")]
    when: str
    then: ActionName
    trial: bool = False


def read_rules(path: Path, config: Config) -> tuple[Rule, ...]:
    """Raises unless every one of them can be used."""
    try:
        with path.open("rb") as file:
            content = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read the rules {path}: {error.strerror}") from error
    given = parse_yaml(content, str(path)) if len(content) <= _MOST_BYTES else None
    if not isinstance(given, list) or len(given) > MAX_RULES:
        raise ConfigError(
            f"{path}: write a list of at most {MAX_RULES} rules, each with name, when and then, "
            "or [] for none"
        )
    try:
        return checked_rules(TypeAdapter(list[WrittenRule]).validate_python(given), config)
    except ValidationError as error:
        first = error.errors()[0]
        number, *keys = first["loc"]
        place = ", ".join([f"rule {int(number) + 1}", *map(str, keys)])
        raise ConfigError(f"{path}, {place}: {first['msg']}") from None
    except ValueError as error:
        raise ConfigError(f"{path}: {error}") from None


def checked_rules(written: Iterable[WrittenRule], config: Config) -> tuple[Rule, ...]:
    schema = Schema.of(config)
    if schema.task == "multiclass":
        raise ValueError("a multiclass task has no one score to decide by, so it takes no rules")
    rules: dict[str, Rule] = {}
    for rule in written:
        try:
            if rule.name in rules:
                raise ValueError("two rules have this name; rename one")
            when = checked(rule.when, partial(_meaning, config, schema), is_a_test=True)
        except ValueError as error:
            raise ValueError(f"{rule.name}: {error}") from None
        rules[rule.name] = Rule(
            name=rule.name,
            when=rule.when,
            then=rule.then,
            trial=rule.trial,
            expression=when.text,
            inputs=when.inputs,
            is_typed=True,
            derived=when.derived,
        ).following(schema.entities, schema.entities)
    return tuple(rules.values())


def _meaning(config: Config, schema: Schema, name: str) -> FieldType | Expression:
    if name == SCORE or name in schema.activity:
        return "computed"
    if name in config.schema.derived:
        return config.schema.expression_of(name)
    if kind := config.schema.field_type(name):
        return kind
    of_derived = [own for own, kind in schema.derived_inputs if kind == "other"]
    if name in (*of_derived, *schema.time_fields, *schema.required, schema.incumbent_score):
        return "other"
    known = (SCORE, *schema.columns, *of_derived, *config.schema.derived, *schema.activity)
    meant = nearest(name, known)
    if name.startswith("activity."):
        advice = (
            f"did you mean {meant}?" if meant else "check schema.entities and activity.aggregates"
        )
        raise ValueError(f"the config has no column {name}; {advice}")
    advice = f"did you mean {meant}? Or" if meant else "to read it as it is sent,"
    raise ValueError(f"the config has no field {name}; {advice} write {RECORD}{name}")


def refuse_misreadings(rules: Iterable[Rule], rows: pa.Table, schema: Schema) -> None:
    """A config does not say which fields hold flags or times, but rows can show that one does not.

    They only ever refuse a rule. What a rule means never depends on them.
    """
    readings, rows = Readings(schema), rows[-_ROWS_LOOKED_AT:]
    for rule in rules:
        inputs = (
            node.value for node in condition_tree(rule.definition).walk() if node.kind == "input"
        )
        for wanted in inputs:
            if wanted.reading not in _WANTED or wanted.type == "event":
                continue
            name, read = wanted.name.removeprefix(RECORD), readings.reader(wanted)
            values = (read(own[name], 0) for own in kept_fields_of(rows, [name]) if name in own)
            are_unread = [type(each) in (str, float, int) for each in values if each is not None]
            if sum(are_unread) > len(are_unread) / 2:
                raise ConfigError(
                    f"{rule.name}: it takes {wanted.name} for {_WANTED[wanted.reading]}, which "
                    "most of its values are not; compare it with a value"
                )
