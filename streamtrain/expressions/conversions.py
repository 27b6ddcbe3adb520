"""Settles what each use of a field reads it as, so that the tree is plain CEL on plain values.

The other operand decides: `mcc == 5411` reads a number, and `mcc == "5411"` text. That is fixed
here, once, and never by how a record spells a value.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from streamtrain.expressions.checker import ARITHMETIC, EQUALITIES, LOGIC, ORDERINGS, TIME_GETTERS
from streamtrain.expressions.definition import Reading
from streamtrain.expressions.syntax import Node, call, depending_on_type, is_missing, literal
from streamtrain.expressions.terms import Term

# What each function takes its first operands for, if they have no type. The rest of a method's
# operands are as they were sent, and any other method's target is text.
_OPERANDS: dict[str, tuple[Reading, ...]] = {
    **dict.fromkeys(TIME_GETTERS, ("time", "text")),
    **dict.fromkeys(("startsWith", "endsWith", "contains", "matches"), ("text", "text")),
    **dict.fromkeys(("indexOf", "lastIndexOf", "split"), ("text", "text")),
    "replace": ("text", "text", "text"),
    "join": ("collection", "text"),
    "size": ("collection",),
    "_[_]": ("collection",),
    "timestamp": ("time",),
    "bool": ("flag",),
}
_MAY_BE_UNTIDY = re.compile(r"[^ -~]|^ | $|\.0+$")


@dataclass(frozen=True)
class Converter:
    types: Mapping[int, str]
    """The checker's, by node id."""
    fields: Mapping[Node, Term]

    def __call__(self, node: Node) -> Term:
        term = self._converted(node)
        return replace(term, node=replace(term.node, offset=node.offset))

    def _converted(self, node: Node) -> Term:
        if node.kind == "field":
            return self.fields[node]
        if node.kind == "literal":
            return Term(node, node.name)
        if node.kind == "call" and node.name == "@in":
            return self._membership(node)
        operands = [self(child) for child in node.children]
        if node.kind == "call" and (operation := _operation(node, operands)):
            return operation
        if node.kind in ("call", "method"):
            return self._function(node, operands)
        if node.kind in ("loop", "select", "has") and operands[0].type == "dyn":
            operands[0] = operands[0].read_as("collection")
        return Term.of(_of(node, *operands), self._type_of(node))

    def _type_of(self, node: Node) -> str:
        return self.types.get(node.id, "dyn")

    def _function(self, node: Node, operands: list[Term]) -> Term:
        readings = _OPERANDS.get(node.name, ("text",) if node.kind == "method" else ())
        for at, (operand, reading) in enumerate(zip(operands, readings, strict=False)):
            if not _takes_as_it_is(node.name, operand):
                operands[at] = operand.read_as(reading)
        if node.name == "string" and operands[0].type in ("double", "dyn"):
            # CEL would write 40001230.0 as 4.000123e+07.
            return Term(call("string", _as_text(operands[0])), "string")
        return Term.of(_of(node, *operands), self._type_of(node))

    def _membership(self, node: Node) -> Term:
        written = node.children[1]
        sought = self(node.children[0])
        if written.kind == "list":
            return Term(_among(node, sought, [self(item) for item in written.children]), "bool")
        items = self(written)
        kind = items.type.removeprefix("list of ")
        if kind not in ("dyn", "map"):
            sought, _ = _alike(node, sought, Term(written, kind))
            return Term(_of(node, sought, items), "bool")
        if sought.type == "dyn":
            sought = sought.read_as("text")
        items = items.read_as("collection")
        if sought.reading not in ("text", "number", "flag"):
            return Term(_of(node, sought, items), "bool")
        return Term(call("@in", sought.node, _each_as(items.node, sought.reading)), "bool")


def _takes_as_it_is(function: str, operand: Term) -> bool:
    """Whether CEL has an overload for a type other than the one in `_OPERANDS`."""
    if function == "size":
        return operand.type in ("string", "bytes")
    if function in ("timestamp", "bool"):
        return operand.type in ("string", "int") and not operand.readings
    return function in TIME_GETTERS and operand.type == "duration"


def _of(node: Node, *operands: Term) -> Node:
    return node.having(operand.node for operand in operands)


def _as_text(term: Term) -> Node:
    return depending_on_type(term.node, ("double",), "@text")


def _each_as(items: Node, reading: Reading) -> Node:
    """A list with each item, or each of a map's keys, read so. It is CEL's `map` macro."""
    item = Term.of(Node("name", "@item"), "dyn").read_as(reading).node
    result = Node("name", "@items")
    step = call("_+_", result, Node("list", "", (item,)))
    parts = (items, Node("list"), Node("literal", "bool", value=True), step, result)
    return Node("loop", "@item", parts, result.name)


def _operation(node: Node, operands: list[Term]) -> Term | None:
    if node.name in LOGIC:
        return Term(_of(node, *(operand.read_as("flag") for operand in operands)), "bool")
    if node.name in (*EQUALITIES, *ORDERINGS):
        return Term(_comparison(node, *operands), "bool")
    if node.name in ARITHMETIC:
        return _arithmetic(node, *operands)
    if node.name == "-_" and operands[0].readings and operands[0].type != "int":
        return Term(call("-_", operands[0].as_double()), "double")
    if node.name == "-_":
        return Term(_of(node, operands[0].read_as("number")), operands[0].type)
    if node.name == "_?_:_":
        return _conditional(node, *operands)
    return None


def _comparison(node: Node, left: Term, right: Term) -> Node:
    for own, other in ((left, right), (right, left)):
        # An empty category is a missing one.
        is_empty = other.node.is_text and not other.node.value and _is_category(own)
        if node.name in EQUALITIES and (other.type == "null" or is_empty):
            test = is_missing(own.node)
            return test if node.name == "_==_" else call("!_", test)
        # A record's True is read as true, so "True" must equal that too.
        if node.name in EQUALITIES and _is_a_capitalised_boolean(other) and own.can_be("text"):
            spellings = Node("list", "", (other.node, literal(other.node.value.lower())))
            test = call("@in", own.read_as("text").node, spellings)
            return test if node.name == "_==_" else call("!_", test)
    if node.name in ORDERINGS and left.is_open and right.is_open:
        # "9" is less than "10" if both are numbers. Values of two kinds are ordered as text.
        scalars = [each.read_as("scalar") for each in (left, right)]
        is_one_kind = call("_==_", *(call("type", each.node) for each in scalars))
        as_texts = _of(node, left.read_as("text"), right.read_as("text"))
        return call("_?_:_", is_one_kind, _of(node, *scalars), as_texts)
    return _of(node, *_alike(node, left, right))


def _is_a_capitalised_boolean(term: Term) -> bool:
    text = term.node.value if term.node.is_text else ""
    return text.lower() in ("true", "false") and not text.islower()


def _among(node: Node, sought: Term, items: list[Term]) -> Node:
    """Items of several types each meet the field as their own type."""
    tests: list[Node] = []
    by_reading: dict[Node, list[Node]] = {}
    for item in items:
        test = _comparison(Node("call", "_==_", offset=node.offset), sought, item)
        if test.name == "_==_":
            by_reading.setdefault(test.children[0], []).append(test.children[1])
        else:
            tests.append(test)
    tests += (call("@in", own, Node("list", "", tuple(same))) for own, same in by_reading.items())
    whole = tests[0] if tests else call("@in", sought.node, Node("list"))
    for test in tests[1:]:
        whole = call("_||_", whole, test)
    return whole


def _alike(node: Node, left: Term, right: Term) -> tuple[Term, Term]:
    """Two operands as one type, which is that of the one that has fewer ways to be read."""
    if left.is_open and right.is_open:
        return left.read_as("text"), right.read_as("text")
    if len(left.readings) < len(right.readings):
        right, left = _alike(node, right, left)
        return left, right
    if left.reading == right.reading and (left.reading or left.type == right.type):
        return left, _as_category(right) if _is_category(left) else right
    if right.reading and left.can_be(right.reading):
        return left.read_as(right.reading), _as_category(right) if _is_category(left) else right
    if left.reading and right.can_be(left.reading):
        return left, right.read_as(left.reading)
    if "dyn" in (left.type, right.type):
        return left, right
    if node.name not in ORDERINGS and left.readings and (number := right.as_quoted_number()):
        return left.read_as("number"), number
    raise node.mistake(f"{left.description} cannot be compared with {right.description}")


def _is_category(term: Term) -> bool:
    return term.node.kind == "input" and term.node.value.type in ("category", "key", "other")


def _as_category(term: Term) -> Term:
    """A category has been tidied, so "1.0" must be too, or it would never be equal."""
    if term.node.is_text and _MAY_BE_UNTIDY.search(term.node.value):
        return Term(call("@category", term.node), "string")
    return term


def _conditional(node: Node, condition: Term, first: Term, second: Term) -> Term:
    if "null" not in (first.type, second.type) and first.type != second.type:
        try:
            first, second = _alike(node, first, second)
        except ValueError:
            cause = f"it gives {first.description} or {second.description}; give one type"
            raise node.mistake(cause) from None
    if first.reading == second.reading == "number" and first.type != second.type:
        first, second = (Term(each.as_double(), "double") for each in (first, second))
    kind = first.type if first.type == second.type else "dyn"
    return Term.of(_of(node, condition.read_as("flag"), first, second), kind)


def _arithmetic(node: Node, left: Term, right: Term) -> Term:
    types = {left.type, right.type}
    is_sum = node.name == "_+_"
    if types in ({"int"}, {"uint"}, {"bytes"}):
        return Term(_of(node, left, right), left.type)
    if is_sum and "collection" in (left.reading, right.reading):
        lists = (each.read_as("collection") for each in (left, right))
        return Term(_of(node, *lists), "list of dyn")
    if is_sum and "string" in types and types <= {"string", "dyn"}:
        return Term(_of(node, left.read_as("text"), right.read_as("text")), "string")
    if node.name in ("_+_", "_-_") and (of_times := _time_arithmetic(node, left, right)):
        return of_times
    if node.name in ("_+_", "_-_") and all(e.is_open or e.type == "dyn" for e in (left, right)):
        # Two such fields may be numbers, times or texts, and only their values can tell.
        return Term(_of(node, left.read_as("scalar"), right.read_as("scalar")), "dyn")
    function = "@remainder" if node.name == "_%_" else node.name
    return Term(call(function, left.as_double(), right.as_double()), "double")


def _time_arithmetic(node: Node, left: Term, right: Term) -> Term | None:
    if left.type == right.type == "duration":
        return Term(_of(node, left, right), "duration")
    for own, other in ((left, right), (right, left)):
        # A derived duration beside a number is its seconds.
        is_seconds = own.readings and other.reading == "number"
        if own.type == "duration" and not is_seconds:
            time = other.read_as("time")
            operands = (own, time) if own is left else (time, own)
            if own is left and node.name == "_-_":
                raise node.mistake("a time cannot be taken from a duration")
            return Term(_of(node, *operands), "timestamp")
    if "timestamp" not in (left.type, right.type):
        return None
    if node.name == "_+_":
        return Term(_of(node, left, right), "timestamp")
    return Term(_of(node, left.read_as("time"), right.read_as("time")), "duration")
