"""Finds the fields in a tree. `card.country` and `record["card"].country` are each one path."""

from dataclasses import replace

from streamtrain.expressions.definition import RECORD
from streamtrain.expressions.syntax import NULL, Node, call

TYPE_NAMES = frozenset(
    ("int", "uint", "double", "bool", "string", "bytes", "list", "map", "type", "null_type")
)
_NAMESPACES = frozenset({"strings"})
_RECORD = RECORD.removesuffix(".")


def with_fields(tree: Node) -> Node:
    """Each path becomes a field node. Its value is its first name, if it is spelled with [ ]."""
    asks_for_a_type = any(node.kind == "call" and node.name == "type" for node in tree.walk())
    return _resolved(tree, TYPE_NAMES if asks_for_a_type else frozenset())


def fields_in(tree: Node) -> list[Node]:
    return [node for node in tree.walk() if node.kind == "field"]


def is_has(node: Node) -> bool:
    """Whether it is the comparison with null that `has(card.country)` has become."""
    return node.kind == "call" and node.name == "_!=_" and node.children[1] == NULL


def _resolved(node: Node, bound: frozenset[str]) -> Node:
    """`bound` has the names that are no fields, such as a macro's variable."""
    if node.kind == "loop":
        items, start, *body = node.children
        inner = bound | {node.name, node.value}
        before = (_resolved(items, bound), _resolved(start, bound))
        return node.having([*before, *(_resolved(part, inner) for part in body)])
    if node.kind == "method" and _path(node.children[0], bound) in _NAMESPACES:
        namespace, *arguments = node.children
        function = replace(node, kind="call", name=f"{namespace.name}.{node.name}")
        return function.having(_resolved(each, bound) for each in arguments)
    if tested := _tested_path(node, bound):
        return replace(call("_!=_", _field(node, tested), NULL), offset=node.offset)
    if path := _path(node, bound):
        return _field(node, path)
    return node.having(_resolved(child, bound) for child in node.children)


def _field(node: Node, path: str) -> Node:
    first = next(part for part in node.walk() if part.kind == "name")
    has_brackets = any(part.kind == "call" for part in node.walk())
    return Node("field", path, (), first.name if has_brackets else None, node.id, first.offset)


def _tested_path(node: Node, bound: frozenset[str]) -> str | None:
    """Of `has(card.country)` or `"coupon" in record`."""
    if node.kind == "has" and (parent := _path(node.children[0], bound)):
        return f"{parent}.{node.name}"
    if node.kind == "call" and node.name == "@in":
        key, container = node.children
        if key.is_text and _path(container, bound) == _RECORD:
            return f"{RECORD}{key.value}"
    return None


def _path(node: Node, bound: frozenset[str]) -> str | None:
    if node.kind == "name":
        return None if node.name in bound else node.name
    if node.kind == "select":
        step = node.name
    elif node.kind == "call" and node.name == "_[_]" and node.children[1].is_text:
        step = node.children[1].value
    else:
        return None
    parent = _path(node.children[0], bound)
    return f"{parent}.{step}" if parent else None
