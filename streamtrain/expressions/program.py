"""Runs several compiled expressions on one record's values."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from google.protobuf.timestamp_pb2 import Timestamp

from streamtrain.expressions import library
from streamtrain.expressions.definition import ExpressionError, Input
from streamtrain.expressions.patterns import compiled_pattern
from streamtrain.expressions.syntax import Node, call, literal, serialized
from streamtrain.expressions.terms import CONVERTED_TYPES

Convert = Callable[[Any, str], object]
"""Gives a value that is met while an expression runs as a `Reading`, or as a "category"."""
Functions = Mapping[str, tuple[Callable[..., object], Sequence[tuple[str, ...]]]]
"""By name, each with the types of the arguments that it takes."""

_MISSING = ("No value with name", "Key not found")


class Failure(NamedTuple):
    """CEL's error, in the place of a value."""

    cause: str
    """It may quote the record, so it must reach no log."""

    @property
    def is_for_a_missing_field(self) -> bool:
        return self.cause.startswith(_MISSING)


class Program:
    """It holds the library's objects, so a task builds its own. Any thread may use one."""

    def __init__(
        self, trees: Sequence[Node], convert: Convert, functions: Functions | None = None
    ) -> None:
        inputs = (node.value for tree in trees for node in tree.walk() if node.kind == "input")
        self.variables: dict[Input, str] = {
            each: f"input{at}" for at, each in enumerate(dict.fromkeys(inputs))
        }
        self._patterns: list[Any] = []
        runnable = [self._runnable(tree) for tree in trees]
        self._environment = self._environment_with(
            {**self._functions(convert), **(functions or {})}
        )
        self._each = [self._loaded(tree) for tree in runnable]
        # One call into the library rules out all the tests that are plainly false.
        unless_false = tuple(call("@not_strictly_false", tree) for tree in runnable)
        self._screen = self._loaded(Node("list", "", unless_false))
        types = library.cel().Type
        self._error = types.ERROR
        scalars = ("BOOL", "DOUBLE", "INT", "STRING", "UINT", "TIMESTAMP", "DURATION")
        self._scalars = [getattr(types, name) for name in scalars]

    def results(self, values: Mapping[str, object]) -> list[object]:
        """`values` are by `variables`, without the missing ones. A result may be a Failure."""
        activation = self._environment.Activation(values)
        return [self._result(each, activation) for each in self._each]

    def unless_false(self, values: Mapping[str, object]) -> Iterator[tuple[int, object]]:
        """Of tests: the place and the result of each one that is true, or that fails."""
        activation = self._environment.Activation(values)
        try:
            are_open = self._screen.eval(activation).plain_value()
        except RuntimeError:
            are_open = None
        if not isinstance(are_open, list):
            are_open = [True] * len(self._each)
        if True not in are_open:
            return
        for at, is_open in enumerate(are_open):
            if is_open and (result := self._result(self._each[at], activation)) is not False:
                yield at, result

    def _result(self, loaded: Any, activation: Any) -> object:
        try:
            value = loaded.eval(activation)
            kind = value.type()
            if kind == self._error:
                return Failure(value.value().partition(": ")[2])
            # The library miscounts references to None, so it must never be asked for a null.
            return value.value() if kind in self._scalars else None
        except (RuntimeError, ValueError, OverflowError) as error:  # such as a list too long
            return Failure(str(error))

    def _runnable(self, node: Node) -> Node:
        if node.kind == "input":
            return Node("name", self.variables[node.value])
        node = node.having(map(self._runnable, node.children))
        if node.name == "matches" and node.kind in ("call", "method") and node.children[1].is_text:
            self._patterns.append(compiled_pattern(node.children[1]))
            return call("@matches", node.children[0], literal(len(self._patterns) - 1))
        return replace(node, offset=None)

    def _loaded(self, tree: Node) -> Any:
        try:
            loaded = self._environment.deserialize(serialized(tree))
        except RuntimeError:
            raise ExpressionError("it is nested too deeply; write it more simply") from None
        # The first use builds it, which two threads must not do at once.
        loaded.eval()
        return loaded

    def _functions(self, convert: Convert) -> Functions:
        patterns = self._patterns
        functions: dict[str, Any] = {
            "@matches": (
                lambda text, at: patterns[at].search(text.encode()) is not None,
                [("string", "int")],
            ),
            "@remainder": (_remainder, [("double", "double")]),
            "@category": (partial(_converted, convert, "category"), [("string",)]),
        }
        for reading, types in CONVERTED_TYPES.items():
            taken = [(each.rpartition(".")[2],) for each in types]
            functions[f"@{reading}"] = (partial(_converted, convert, reading), taken)
        return functions

    def _environment_with(self, functions: Functions) -> Any:
        cel = library.cel()

        def overload(name: str, function: Callable[..., object], taken: tuple[str, ...]) -> Any:
            types = [getattr(cel.Type, each.upper()) for each in taken]
            return cel.Overload(f"{name} {taken}", cel.Type.DYN, types, impl=function)

        declared = [
            cel.FunctionDecl(name, [overload(name, function, taken) for taken in signatures])
            for name, (function, signatures) in functions.items()
        ]
        return cel.NewEnv(extensions=[library.string_functions()], functions=declared)


def timestamp(instant: int) -> object:
    """A time in microseconds, as the library takes one in a variable of any type."""
    seconds, micros = divmod(instant, 1_000_000)
    return Timestamp(seconds=seconds, nanos=micros * 1000)


def _converted(convert: Convert, reading: str, value: object) -> object:
    converted = convert(value, reading)
    return value if converted is None else converted


def _remainder(dividend: float, divisor: float) -> float:
    return math.fmod(dividend, divisor) if divisor and math.isfinite(dividend) else math.nan
