"""The CEL library, which is imported only when there is an expression."""

import re
from functools import cache
from typing import Any

from streamtrain.expressions.definition import ExpressionError

_PLACED_ERROR = re.compile(r"ERROR: <input>:(-?\d+):(-?\d+): (.*)")
_NO_OVERLOAD = re.compile(r"found no matching overload for '(.+?)' applied to '(.*)'")
_UNDECLARED = re.compile(r"undeclared reference to '(.+?)'.*")


@cache
def cel() -> Any:
    try:
        from cel_expr_python import cel as module
    except ImportError:
        raise ExpressionError(
            "expressions need the package cel-expr-python, which is built for Python 3.11 to 3.14"
        ) from None
    return module


def string_functions() -> Any:
    from cel_expr_python.ext import ext_strings

    return ext_strings.ExtStrings()


def compiled(environment: Any, text: str, is_checked: bool) -> bytes:
    """The library's tree of the text, as Protobuf."""
    try:
        return bytes(environment.compile(text, disable_check=not is_checked).serialize())
    except (RuntimeError, TypeError) as error:
        raise _first_mistake(str(error), text) from None


def _first_mistake(message: str, text: str) -> ExpressionError:
    if "recursion" in message:
        return ExpressionError(
            "it is nested too deeply: it has over 30 operators in one chain, or brackets within "
            "brackets; group a long chain's parts in brackets"
        )
    placed = _PLACED_ERROR.search(message)
    if placed is None:
        return ExpressionError(f"it is not CEL ({message.splitlines()[0][:160]})")
    line, column, cause = int(placed[1]), int(placed[2]), placed[3]
    lines_before = text.split("\n")[: max(line - 1, 0)]
    offset = sum(len(each) + 1 for each in lines_before) + max(column - 1, 0)
    if overload := _NO_OVERLOAD.match(cause):
        operator = overload[1].strip("_@").replace("_", " ")
        return ExpressionError(f"{operator} does not take {overload[2]}", offset)
    if undeclared := _UNDECLARED.match(cause):
        return ExpressionError(f"CEL has no function {undeclared[1]}", offset)
    if cause.startswith(("Syntax error", "unsupported syntax")):
        return ExpressionError(f"it is not CEL ({cause[:160]})", offset)
    return ExpressionError(cause[:160], offset)
