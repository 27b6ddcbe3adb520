"""Has the library's type checker give each node its type, or refuse the expression.

CEL converts nothing, and our fields are read in several ways: a category compares with a number.
So the checker is told of operators on mixed types. `conversions` then allows each such use only
where a field can be read that way.
"""

from collections.abc import Iterator, Mapping
from functools import cache
from itertools import permutations, product
from typing import Any

from streamtrain.expressions import library, messages
from streamtrain.expressions.definition import RECORD
from streamtrain.expressions.references import fields_in, is_has
from streamtrain.expressions.syntax import Node

ARITHMETIC = ("_+_", "_-_", "_*_", "_/_", "_%_")
LOGIC = ("_&&_", "_||_", "!_")
EQUALITIES = ("_==_", "_!=_")
ORDERINGS = ("_<_", "_<=_", "_>_", "_>=_")
TIME_GETTERS = (
    *("getFullYear", "getMonth", "getDayOfYear", "getDayOfMonth", "getDate", "getDayOfWeek"),
    *("getHours", "getMinutes", "getSeconds", "getMilliseconds"),
)

# Fields are declared within a container, so that one may be called `type` or `list`.
_CONTAINER = "fields"
_SCALARS = ("int", "double", "string", "bool", "timestamp", "duration")
_AS_NUMBERS = ("int", "double", "string", "bool", "duration")
_FIELDS = ("double", "string")
_PRIMITIVES = {1: "bool", 2: "int", 3: "uint", 4: "double", 5: "string", 6: "bytes"}
_WELL_KNOWN = {2: "timestamp", 3: "duration"}

_Signature = tuple[str, tuple[str, ...], str]
"""A function, the types that it takes, and the one that it gives."""


def node_types(text: str, tree: Node, declared: Mapping[str, str]) -> dict[int, str]:
    """By node id. `declared` has the CEL type of each field."""
    variables = {RECORD.removesuffix("."): "dyn"}
    for field in fields_in(tree):
        if field.value:
            variables.setdefault(field.value, "dyn")
        elif not field.name.startswith(RECORD):
            variables[field.name] = declared[field.name]
    variables |= {name: "dyn" for name in _conditions(tree) if name in variables}
    environment = library.cel().NewEnv(
        variables={f"{_CONTAINER}.{name}": _type(kind) for name, kind in variables.items()},
        container=_CONTAINER,
        extensions=[library.string_functions(), _mixed_operators()],
    )
    checked = messages.unpacked("CheckedExpr", library.compiled(environment, text, is_checked=True))
    return {entry.id: _name_of(entry.type) for entry in checked.type_map}


def _conditions(tree: Node) -> Iterator[str]:
    """The fields that the checker must leave to `conversions`, since it takes no overload there.

    It has its own code for && and ||, and gives `has(a.b)` the type of a variable called `a.b`.
    """
    for node in tree.walk():
        if node.kind == "call" and node.name in (*LOGIC, "_?_:_"):
            operands = node.children[:1] if node.name == "_?_:_" else node.children
            yield from (each.name for each in operands if each.kind == "field")
        elif is_has(node):
            yield node.children[0].name


def _name_of(kind: Any) -> str:
    if kind.HasField("primitive"):
        return _PRIMITIVES[kind.primitive]
    if kind.HasField("well_known"):
        return _WELL_KNOWN.get(kind.well_known, "dyn")
    if kind.HasField("list"):
        return f"list of {_name_of(kind.list.element)}"
    return next((name for name in ("null", "map", "type") if kind.HasField(name)), "dyn")


def _type(name: str) -> Any:
    types = library.cel().Type
    if name.startswith("list of "):
        return types.List(_type(name.removeprefix("list of ")))
    return getattr(types, name.upper())


@cache
def _mixed_operators() -> Any:
    cel = library.cel()
    overloads: dict[str, list[Any]] = {}
    for function, taken, given in dict.fromkeys(_mixed_signatures()):
        name = f"mixed {function} {' '.join(taken)}"
        types = [_type(each) for each in taken]
        overload = cel.Overload(name, _type(given), types, function in TIME_GETTERS)
        overloads.setdefault(function, []).append(overload)
    return cel.CelExtension("mixed", [cel.FunctionDecl(*each) for each in overloads.items()])


def _mixed_signatures() -> Iterator[_Signature]:
    # No overload can name null, which any field may be compared with.
    for operator, left in product(EQUALITIES, _SCALARS):
        yield operator, (left, "dyn"), "bool"
    for left, right in permutations(_SCALARS, 2):
        yield from ((operator, (left, right), "bool") for operator in ORDERINGS)
        yield "@in", (left, f"list of {right}"), "bool"
    for branches in permutations(("int", "double", "string", "bool"), 2):
        yield "_?_:_", ("bool", *branches), "dyn"
    yield from _mixed_arithmetic()
    for field, getter in product(_FIELDS, TIME_GETTERS):
        yield getter, (field,), "int"
        yield getter, (field, "string"), "int"
    yield "timestamp", ("double",), "timestamp"
    yield "bool", ("double",), "bool"


def _mixed_arithmetic() -> Iterator[_Signature]:
    yield "-_", ("string",), "double"
    for field in _FIELDS:
        yield "_-_", ("timestamp", field), "duration"
        yield "_-_", (field, "timestamp"), "duration"
    for operator, (left, right) in product(ARITHMETIC, product(_AS_NUMBERS, repeat=2)):
        if _is_standard(operator, left, right):
            continue
        may_be_times = "duration" in (left, right) or left == right == "string"
        yield operator, (left, right), "dyn" if may_be_times else "double"


def _is_standard(operator: str, left: str, right: str) -> bool:
    operators = {
        "int": ARITHMETIC,
        "double": ("_+_", "_-_", "_*_", "_/_"),
        "duration": ("_+_", "_-_"),
        "string": ("_+_",),
    }
    return left == right and operator in operators.get(left, ())
