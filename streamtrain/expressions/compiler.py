"""From an expression's text to a tree that can run: parse, check the types, and convert."""

from collections.abc import Callable, Iterator
from functools import lru_cache

from streamtrain.expressions.checker import TIME_GETTERS, node_types
from streamtrain.expressions.conversions import Converter
from streamtrain.expressions.cost import check_cost, check_length
from streamtrain.expressions.definition import RECORD, Expression, ExpressionError, FieldType
from streamtrain.expressions.program import Failure, Program
from streamtrain.expressions.references import fields_in, with_fields
from streamtrain.expressions.syntax import Node, call, literal, parse
from streamtrain.expressions.terms import Term

Scope = Callable[[str], FieldType | Expression]
"""Says what a name is. For one that may not be used, it raises ValueError with the reason."""

_FINE_GETTERS = ("getMinutes", "getSeconds", "getMilliseconds")
_NO_VALUES = ("list", "map", "bytes", "type", "null")


def checked(text: str, scope: Scope, is_a_test: bool) -> Expression:
    """Raises ExpressionError, with the place and the cause, unless it can run, and quickly."""
    check_length(text)
    tree = with_fields(parse(text))
    inputs: dict[str, FieldType] = {}
    derived: dict[str, Expression] = {}
    for field in fields_in(tree):
        if f"{field.name}." == RECORD:
            raise field.mistake('name one of its fields, as in record.coupon or record["a b"]')
        try:
            meaning = scope(field.name)
        except ValueError as error:
            raise field.mistake(str(error)) from None
        if isinstance(meaning, Expression):
            derived[field.name] = meaning
        else:
            inputs[field.name] = meaning
    expression = Expression(text, tuple(inputs.items()), tuple(derived.items()))
    _check(expression, is_a_test)
    return expression


@lru_cache(maxsize=1024)
def _check(expression: Expression, is_a_test: bool) -> None:
    if is_a_test:
        condition_tree(expression)
    else:
        value_tree(expression)
    derived = {name: with_fields(parse(each.text)) for name, each in expression.derived}
    check_cost(with_fields(parse(expression.text)), derived)
    _check_constants(_term(expression).node)


@lru_cache(maxsize=1024)
def is_of_the_hour(expression: Expression) -> bool:
    """Whether it reads only the event's hour or date, and so is the same for a quarter of an hour.

    Every named zone is a whole number of quarters from UTC. One written as an offset may not be.
    """
    nodes = list(_term(expression).node.walk())
    is_coarse = (n for n in nodes if n.name in TIME_GETTERS and n.name not in _FINE_GETTERS)
    zones = [(node.children[0], node.children[1:]) for node in is_coarse]
    taken_apart = sum(
        time.kind == "input" and all(zone.is_text and ":" not in zone.value for zone in own)
        for time, own in zones
    )
    inputs = [node.value for node in nodes if node.kind == "input"]
    return all(each.type == "event" for each in inputs) and taken_apart == len(inputs)


def condition_tree(expression: Expression) -> Node:
    """Of an expression that is true or false."""
    term = _term(expression)
    if term.type != "dyn" and not term.can_be("flag"):
        raise ExpressionError(f"it is neither true nor false, but {term.description}")
    return term.read_as("flag").node


def value_tree(expression: Expression) -> Node:
    """Of an expression that gives a field its value."""
    term = _term(expression)
    if term.type.startswith(_NO_VALUES):
        raise ExpressionError("it gives neither a number nor text")
    return term.node


def number_tree(expression: Expression) -> Node:
    """Of an expression that gives a number. True and false are 1 and 0."""
    term = _term(expression)
    if term.type in ("bool", "dyn", "google.protobuf.Duration") and not term.can_be("number"):
        return term.node
    if not term.can_be("number"):
        raise ExpressionError(f"it must give a number, and is {term.description}")
    return term.read_as("number").node


@lru_cache(maxsize=1024)
def _term(expression: Expression) -> Term:
    tree = with_fields(parse(expression.text))
    quoted = frozenset(node.value for node in tree.walk() if node.is_text)
    inputs, derived = dict(expression.inputs), dict(expression.derived)
    terms = {}
    for field in fields_in(tree):
        if field.name in derived:
            terms[field] = Term.of_derived(field, _term(derived[field.name]))
        else:
            terms[field] = Term.of_field(field, inputs[field.name], quoted)  # type: ignore[arg-type]
    declared = {field.name: term.type for field, term in terms.items()}
    return Converter(node_types(expression.text, tree, declared), terms)(tree)


def _check_constants(tree: Node) -> None:
    """A part that fails whatever the record, such as `duration("1d")`, is a mistake too."""
    parts = list(_constant_parts(tree))
    program = Program(parts, lambda value, _: value)
    for part, result in zip(parts, program.results({}), strict=True):
        if isinstance(result, Failure):
            advice = "; write h, m or s, as in 24h" if part.name == "duration" else ""
            raise part.mistake(f"this always fails ({result.cause}){advice}")


def _constant_parts(node: Node) -> Iterator[Node]:
    """The innermost first."""
    for child in node.children:
        yield from _constant_parts(child)
    if node.kind not in ("call", "method"):
        return
    if _is_constant(node):
        yield node
    elif node.name in TIME_GETTERS and node.children[-1].is_text:
        yield node.having([call("timestamp", literal(0)), node.children[-1]])
    elif node.name in ("_/_", "_%_") and _is_constant(node.children[1]):
        yield node.having([node.children[1], node.children[1]])


def _is_constant(node: Node) -> bool:
    return not any(part.kind in ("input", "name") for part in node.walk())
