"""A typed part of an expression, and the other types that it can be read as."""

import re
from dataclasses import dataclass, replace
from typing import get_args

from streamtrain.expressions.definition import FieldType, Input, Reading
from streamtrain.expressions.syntax import Node, call, depending_on_type, literal

_OWN_TYPES: dict[FieldType, str] = {
    "event": "timestamp",
    "amount": "double",
    "computed": "double",
    "feature": "double",
    "category": "string",
    "key": "string",
    "other": "dyn",
    "raw": "dyn",
}
_OWN_READINGS: dict[str, Reading] = {
    **dict.fromkeys(("int", "uint", "double"), "number"),
    "string": "text",
    "bool": "flag",
    "timestamp": "time",
    "map": "collection",
}
_TYPES_READ = {"number": "double", "text": "string", "flag": "bool", "time": "timestamp"}
_OF_TEXT: frozenset[Reading] = frozenset(("text", "number", "flag", "time", "scalar"))
_OF_ANYTHING: frozenset[Reading] = frozenset(get_args(Reading))
_FIELD_READINGS: dict[FieldType, frozenset[Reading]] = {
    # Records send true and false, and times, in numeric features too.
    "feature": frozenset(("number", "flag", "time")),
    "category": _OF_TEXT,
    "key": _OF_TEXT,
    "other": _OF_ANYTHING,
    "raw": _OF_ANYTHING,
}
_DERIVED_READINGS: dict[str, frozenset[Reading]] = {
    "bool": frozenset(("flag", "number")),
    "duration": frozenset(("number",)),
    "string": _OF_TEXT,
    "dyn": _OF_TEXT,
    **dict.fromkeys(("int", "double"), frozenset(("number", "flag"))),
}
CONVERTED_TYPES: dict[Reading, tuple[str, ...]] = {
    "number": ("string", "bool", "google.protobuf.Duration"),
    "text": ("int", "double", "bool"),
    "flag": ("string", "int", "double"),
    "time": ("string", "int", "double"),
    "scalar": ("string", "int"),
}
"""For each reading, the types that a value is converted from while the expression runs."""
_DESCRIPTIONS = {
    "number": "a number",
    "text": "text",
    "flag": "true or false",
    "time": "a time",
    "collection": "a list or a map",
    "duration": "a duration",
}
_NUMBER = re.compile(r"-?\d{1,15}(\.\d+)?", re.ASCII)


@dataclass(frozen=True)
class Term:
    node: Node
    type: str
    readings: frozenset[Reading] = frozenset()
    """What it can be converted to. Only fields can be."""
    name: str = ""
    """The field's, for messages."""

    @classmethod
    def of_field(cls, field: Node, kind: FieldType, quoted: frozenset[str]) -> "Term":
        own = _OWN_TYPES[kind]
        read = Input(field.name, kind, _OWN_READINGS.get(own, "as sent"))
        read = read._replace(quoted=quoted) if kind == "key" else read
        node = Node("input", value=read)
        return cls(node, own, _FIELD_READINGS.get(kind, frozenset()), field.name)

    @classmethod
    def of_derived(cls, field: Node, definition: "Term") -> "Term":
        readings = definition.readings or _DERIVED_READINGS.get(definition.type, frozenset())
        return cls(definition.node, definition.type, readings, field.name)

    @classmethod
    def of(cls, node: Node, kind: str) -> "Term":
        """A value of no known type comes from within a record, and is read as its fields are."""
        return cls(node, kind, _OF_ANYTHING if kind == "dyn" else frozenset())

    @property
    def reading(self) -> Reading | None:
        """The one that its own type is, if any."""
        return "collection" if self.type.startswith("list") else _OWN_READINGS.get(self.type)

    @property
    def is_open(self) -> bool:
        """Whether only its use can say what it is: text from a field, or a value of any type."""
        return "scalar" in self.readings

    @property
    def description(self) -> str:
        kind = _DESCRIPTIONS.get(self.reading or self.type, self.type)
        return f"{self.name} ({kind})" if self.name and self.type != "dyn" else self.name or kind

    def can_be(self, reading: Reading | None) -> bool:
        return reading is not None and (reading == self.reading or reading in self.readings)

    def read_as(self, reading: Reading) -> "Term":
        if reading == self.reading or (self.type == "dyn" and not self.readings):
            return self
        if reading not in self.readings:
            wanted = _DESCRIPTIONS.get(reading, "a single value")
            raise self.node.mistake(f"{self.description} stands where {wanted} is needed")
        if self.node.kind == "input":
            node = replace(self.node, value=self.node.value._replace(reading=reading))
        elif reading in CONVERTED_TYPES:
            node = depending_on_type(self.node, CONVERTED_TYPES[reading], f"@{reading}")
        else:
            node = self.node
        return Term(node, _TYPES_READ.get(reading, "dyn"), name=self.name)

    def as_double(self) -> Node:
        """A field's long whole number is exact, and so not yet a double."""
        node = self.read_as("number").node
        if node.kind == "literal":
            return literal(float(node.value))
        is_worked_out = self.type == "double" and node.kind == "call" and node.name != "_?_:_"
        return node if is_worked_out else call("double", node)

    def as_quoted_number(self) -> "Term | None":
        if self.node.is_text and _NUMBER.fullmatch(self.node.value):
            return Term(literal(float(self.node.value)), "double")
        return None
