"""A derived field's definition, as versions keep it. features/derived.py works it out."""

from typing import Self

import msgspec

from streamtrain.config.schema import SchemaSettings
from streamtrain.expressions.definition import Expression, Inputs


class Derived(msgspec.Struct, frozen=True):
    name: str
    expression: str
    inputs: Inputs
    is_category: bool
    is_typed: bool = False
    """False for one that was stored before expressions had types. It keeps its old values."""

    @classmethod
    def of(cls, name: str, settings: SchemaSettings) -> Self:
        inputs = settings.expression_of(name).inputs
        is_category = name in settings.categorical
        return cls(name, settings.derived[name], inputs, is_category, is_typed=True)

    @property
    def definition(self) -> Expression:
        return Expression(self.expression, self.inputs)

    @property
    def stored_name(self) -> str:
        """By its definition, so that a version keeps its own when the config gives another."""
        # Types changed nothing for one that only takes the event's time apart.
        is_of_the_time = all(kind == "event" for _, kind in self.inputs)
        is_as_untyped = not self.is_typed or (is_of_the_time and "string" not in self.expression)
        kind = "category" if self.is_category else "number"
        return f"{kind} {'=' if is_as_untyped else ':='} {self.expression}"
