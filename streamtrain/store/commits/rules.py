"""A rule as it is stored. It carries its fields' types and its entities' keys."""

from collections.abc import Sequence
from typing import Literal, cast

import msgspec
from msgspec.structs import replace

from streamtrain.expressions.definition import Expression, FieldType, Inputs, record_fields
from streamtrain.records.aggregates import Figure
from streamtrain.records.entities import Definitions, Entity, activity_columns, same_entity
from streamtrain.records.keys import hash_text
from streamtrain.records.schema import Schema

ActionName = Literal["allow", "review", "block", "challenge"]
SCORE = "score"


class Rule(msgspec.Struct, frozen=True):
    name: str
    when: str
    then: ActionName
    trial: bool
    expression: str
    """`when`. In a rule that was stored without types, it has its derived fields written out."""
    inputs: Inputs
    is_typed: bool = False
    derived: tuple[tuple[str, Expression], ...] = ()
    entities: tuple[tuple[str, Entity], ...] = ()
    """The name that `when` has for each entity, and that entity in the trainer's config."""

    @property
    def definition(self) -> Expression:
        inputs = self.inputs
        if not self.is_typed:
            inputs = tuple((name, _type_of_untyped(name, kind)) for name, kind in inputs)
        return Expression(self.expression, inputs, self.derived)

    @property
    def fields(self) -> tuple[str, ...]:
        """Those that it reads of a record."""
        return record_fields(self.definition.all_inputs)

    @property
    def control(self) -> str:
        """Its name in answers and metrics."""
        return f"rule:{self.name}"

    @property
    def identity(self) -> str:
        """What its matches are counted under. Any change to the rule starts a new count."""
        texts = (str(self.trial), self.expression, *(each.text for _, each in self.derived))
        return f"{self.name} {self.then} {hash_text(' '.join(texts)):016x}"

    @property
    def activity_columns(self) -> list[str]:
        computed = (name for name, kind in self.definition.inputs if kind == "computed")
        return [name for name in computed if name != SCORE]

    def figures(self, schema: Schema) -> dict[str, Figure | None]:
        """By column, as that config defines it. Its entities serve a rule with none of its own."""
        as_written = tuple(Entity(name, own.fields) for name, own in self._bound(schema.entities))
        every = activity_columns(as_written, True, schema.definitions)
        return {n: every[n].figure if n in every else None for n in self.activity_columns}

    def following(self, before: Sequence[Entity], after: Sequence[Entity]) -> "Rule":
        """With those of its entities that one config has, as the next one has them."""
        known = {entity.fields for entity in before}
        own = (
            (name, (old.fields in known and same_entity(old, after)) or old)
            for name, old in self._bound(before)
        )
        return replace(self, entities=tuple(own))

    def _bound(self, entities: Sequence[Entity]) -> tuple[tuple[str, Entity], ...]:
        if self.entities:
            return self.entities
        every = activity_columns(tuple(entities), True, Definitions())
        named = {name for n in self.activity_columns if n in every for name in every[n].entities}
        named.update(column.split(".")[1] for column in self.activity_columns)
        return tuple((entity.name, entity) for entity in entities if entity.name in named)


def action_in(identity: str) -> ActionName:
    return cast(ActionName, identity.split(" ")[1])


def _type_of_untyped(name: str, kind: str) -> FieldType:
    if kind == "event":
        return "event"
    if kind == "amount":
        return "amount"
    if name == SCORE or name.startswith("activity."):
        return "computed"
    return "feature" if kind == "number" else "other"
