"""An expression's tree. The library parses the text into it, and runs what we make of it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import count
from typing import Any, Literal

from streamtrain.expressions import library, messages
from streamtrain.expressions.definition import ExpressionError

NodeKind = Literal[
    "literal", "name", "select", "has", "call", "method", "list", "map", "loop", "field", "input"
]
_LOOP_PARTS = ("iter_range", "accu_init", "loop_condition", "loop_step", "result")


@dataclass(frozen=True)
class Node:
    """What `name`, `value` and `children` hold depends on the kind.

    literal       its type, and its value
    name          a macro's variable, or a type such as `int`
    select, has   the member's name, and the object
    call, method  the function, and its arguments, with a method's target first
    list, map     the items, or keys and values in turn
    loop          a macro's variable, its accumulator's name, and the five `_LOOP_PARTS`
    field         a field's whole path, in the place of the names and selects that spelled it
    input         a field that has been given a reading, with its `Input` as the value
    """

    kind: NodeKind
    name: str = ""
    children: tuple["Node", ...] = ()
    value: Any = None
    id: int = 0
    offset: int | None = None
    """Its place in the text."""

    def having(self, children: Iterable["Node"]) -> "Node":
        return replace(self, children=tuple(children))

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()

    @property
    def is_text(self) -> bool:
        return self.kind == "literal" and self.name == "string"

    def mistake(self, cause: str) -> ExpressionError:
        return ExpressionError(cause, self.offset)


def call(function: str, *arguments: Node) -> Node:
    return Node("call", function, arguments)


def literal(value: bool | int | float | str) -> Node:
    names = {bool: "bool", int: "int", float: "double", str: "string"}
    return Node("literal", names[type(value)], value=value)


NULL = Node("literal", "null", value=0)


def is_missing(node: Node) -> Node:
    """True for null, and for an error, which is what CEL makes of a field that is not there."""
    return call("@not_strictly_false", call("_==_", node, NULL))


def depending_on_type(node: Node, types: Iterable[str], function: str) -> Node:
    """The function of the node's value if that is of one of the types, and else the value."""
    # An empty loop is how CEL names a value, so that it is worked out once.
    value = Node("name", "@value")
    is_of_type = call(
        "@in", call("type", value), Node("list", "", tuple(Node("name", each) for each in types))
    )
    result = call("_?_:_", is_of_type, call(function, value), value)
    return Node("loop", "@unused", (Node("list"), node, literal(False), value, result), value.name)


def parse(text: str) -> Node:
    parsed = messages.unpacked("ParsedExpr", library.compiled(_parser(), text, is_checked=False))
    offsets = {each.id: each.offset for each in parsed.source_info.positions}
    return _read(parsed.expr, offsets)


def serialized(tree: Node) -> bytes:
    """For the library to run. Its fields must have become names."""
    parsed = messages.new("ParsedExpr")
    _write(tree, parsed.expr, count(1))
    return messages.packed(parsed)


@cache
def _parser() -> Any:
    return library.cel().NewEnv()


def _read(message: Any, offsets: dict[int, int]) -> Node:
    def node(kind: NodeKind, name: str, parts: Iterable[Any] = (), value: object = None) -> Node:
        children = tuple(_read(part, offsets) for part in parts)
        return Node(kind, name, children, value, message.id, offsets.get(message.id))

    field, own = message.ListFields()[-1]
    match field.name:
        case "constant":
            [(kind, value)] = own.ListFields()
            return node("literal", kind.name, value=value)
        case "ident":
            return node("name", own.name)
        case "select":
            return node("has" if own.test_only else "select", own.field, [own.operand])
        case "call" if own.HasField("target"):
            return node("method", own.function, [own.target, *own.args])
        case "call":
            return node("call", own.function, own.args)
        case "list":
            return node("list", "", own.elements)
        case "struct" if not own.message_name:
            return node("map", "", (part for e in own.entries for part in (e.key, e.value)))
        case "comprehension":
            parts = [getattr(own, part) for part in _LOOP_PARTS]
            return node("loop", own.iter_var, parts, own.accu_var)
    raise ExpressionError("it builds a Protobuf message; use a map", offsets.get(message.id))


def _write(node: Node, message: Any, ids: Iterator[int]) -> None:
    message.id = next(ids)
    places: list[Any] = []
    match node.kind:
        case "literal":
            setattr(message.constant, node.name, node.value)
        case "name":
            message.ident.name = node.name
        case "select" | "has":
            message.select.field = node.name
            message.select.test_only = node.kind == "has"
            places = [message.select.operand]
        case "call" | "method":
            message.call.function = node.name
            places = [message.call.target] if node.kind == "method" else []
            places += [message.call.args.add() for _ in node.children[len(places) :]]
        case "list":
            message.list.SetInParent()
            places = [message.list.elements.add() for _ in node.children]
        case "map":
            message.struct.SetInParent()
            entries = [message.struct.entries.add(id=next(ids)) for _ in node.children[::2]]
            places = [part for entry in entries for part in (entry.key, entry.value)]
        case "loop":
            message.comprehension.iter_var = node.name
            message.comprehension.accu_var = node.value
            places = [getattr(message.comprehension, part) for part in _LOOP_PARTS]
    for child, place in zip(node.children, places, strict=True):
        _write(child, place, ids)
