"""Runs an expression that was stored without types, as the library of that time ran it.

A version must get the values that it was trained on, wrong ones included. Nothing new is made so.
"""

from datetime import datetime, timedelta
from decimal import Decimal
from functools import lru_cache

from pydantic_core import SchemaValidator, core_schema

from streamtrain.expressions.checker import TIME_GETTERS
from streamtrain.expressions.definition import Input, Inputs
from streamtrain.expressions.program import Functions, Program
from streamtrain.expressions.references import is_has, with_fields
from streamtrain.expressions.syntax import Node, call, depending_on_type, is_missing, parse

_KNOWN_METHODS = ("size", "startsWith", "endsWith", "contains", "matches", *TIME_GETTERS)


def untyped_program(text: str, inputs: Inputs) -> Program:
    functions: Functions = {
        "@old matches": (_matches, [("string", "string")]),
        "@old string": (_string, [(each,) for each in ("double", "timestamp", "duration", "bool")]),
        "@milliseconds": (lambda span: span // timedelta(milliseconds=1), [("duration",)]),
    }
    tree = _as_it_ran(with_fields(parse(text)), inputs)
    return Program([tree], lambda value, _: value, functions)


def _as_it_ran(node: Node, inputs: Inputs) -> Node:
    if node.kind == "field":
        return Node("input", value=Input(node.name, dict(inputs).get(node.name, "any"), "as sent"))
    node = node.having(_as_it_ran(child, inputs) for child in node.children)
    if node.kind not in ("call", "method"):
        return node
    first, *others = node.children or (node,)
    has_zone = node.name in TIME_GETTERS and others
    if (
        has_zone
        or node.name == "bool"
        or (node.kind == "method" and node.name not in _KNOWN_METHODS)
    ):
        return call("@unknown")
    if is_has(node):
        return call("!_", is_missing(first))
    if node.name == "size":
        return call("size", depending_on_type(first, ["string"], "bytes"))
    if node.name == "matches":
        return call("@old matches", first, *others)
    if node.name == "string":
        types = ("double", "bool", "google.protobuf.Timestamp", "google.protobuf.Duration")
        return call("string", depending_on_type(first, types, "@old string"))
    if node.name == "getMilliseconds":
        return call("_?_:_", _is_duration(first), call("@milliseconds", first), node)
    return node


def _is_duration(node: Node) -> Node:
    return call("_==_", call("type", node), Node("name", "google.protobuf.Duration"))


def _matches(text: str, pattern: str) -> bool:
    return _validator(pattern).isinstance_python(text)


@lru_cache(maxsize=256)
def _validator(pattern: str) -> SchemaValidator:
    """It has the same Rust regex, whose \\w and \\d take more than ASCII."""
    return SchemaValidator(core_schema.str_schema(pattern=pattern))


def _string(value: bool | float | datetime | timedelta) -> str:
    if isinstance(value, bool):
        raise ValueError("no string of a bool")
    if isinstance(value, datetime):
        is_fine = value.microsecond % 1000 or not value.microsecond
        return value.isoformat(timespec="auto" if is_fine else "milliseconds")
    if isinstance(value, timedelta):
        return _duration_text(value)
    return f"{Decimal(repr(value)).normalize():f}"


def _duration_text(span: timedelta) -> str:
    """As Go writes one, such as 1h30m0s."""
    minutes, seconds = divmod(abs(span).total_seconds(), 60)
    hours, minutes = divmod(int(minutes), 60)
    larger = f"{hours}h{minutes}m" if hours else f"{minutes}m" if minutes else ""
    return f"{'-' * (span < timedelta())}{larger}{seconds:.6f}".rstrip("0").rstrip(".") + "s"
