"""An expression as it is stored: its text, and the type that each of its fields had."""

from typing import Literal, NamedTuple

import msgspec

FieldType = Literal["event", "amount", "computed", "feature", "category", "key", "other", "raw"]
"""The event's time; the amount; the score or a column of activity; a numeric feature; a category;
a field of an entity's key; a field that only a derived field names; and one under `record`."""

Reading = Literal["number", "text", "flag", "time", "collection", "scalar", "as sent"]
"""What one use of a field takes it for. A scalar is a number or a time if it can be, or text."""

UntypedKind = Literal["event", "amount", "number", "any", "text", "flag", "time"]
"""What a field was taken for in an expression that was stored without types."""

Inputs = tuple[tuple[str, FieldType | UntypedKind], ...]

RECORD = "record."
"""The start of the name of a field that is read as it was sent."""
AMOUNT = "\x1famount"
"""Among a record's kept fields, its exact amount in the one currency. Infinite without a rate."""


class Expression(msgspec.Struct, frozen=True):
    """It needs no config, so no later change of the config can alter what it means."""

    text: str
    inputs: Inputs
    derived: tuple[tuple[str, "Expression"], ...] = ()
    """The derived fields that it names."""

    @property
    def all_inputs(self) -> Inputs:
        """With those of its derived fields."""
        of_derived = (each for _, inner in self.derived for each in inner.inputs)
        return tuple(dict.fromkeys((*self.inputs, *of_derived)))


class Input(NamedTuple):
    """One variable of a compiled expression."""

    name: str
    type: FieldType | UntypedKind
    reading: Reading
    quoted: frozenset[str] = frozenset()
    """For a key, the expression's texts. A word for "none" is a value if it is among them."""


class ExpressionError(ValueError):
    """A mistake in an expression's text."""

    def __init__(self, cause: str, offset: int | None = None) -> None:
        super().__init__(cause if offset is None else f"at character {offset + 1}: {cause}")


def record_fields(inputs: Inputs) -> tuple[str, ...]:
    """The names under which these inputs are among a record's kept fields."""
    names = (
        AMOUNT if kind == "amount" else name.removeprefix(RECORD)
        for name, kind in inputs
        if kind not in ("event", "computed")
    )
    return tuple(dict.fromkeys(names))
