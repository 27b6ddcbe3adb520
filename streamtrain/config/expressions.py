"""CEL expressions over a record's fields: which fields one reads, as what, and its value."""

import re
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from functools import cache
from itertools import islice, product
from typing import Any, Literal

Kind = Literal["event", "amount", "number", "any", "text", "flag", "time"]
"""The event's time, the amount, a numeric feature, or what a field's text is read as."""
Inputs = tuple[tuple[str, Kind], ...]

MAX_LENGTH = 1000
_MOST_TRIALS = 5000
_A_TIME = datetime(2024, 1, 1, tzinfo=UTC)
_SAMPLES: dict[Kind, object] = {"event": _A_TIME, "time": _A_TIME, "text": "1"}
_TYPES = {"int", "uint", "double", "bool", "string", "bytes", "list", "map", "type", "null_type"}
_QUOTED = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""")
_PATH = re.compile(r"(?<![\w.])[A-Za-z_]\w*(?:\.\w+)*\b(?!\s*\()")
_BOUND = re.compile(r"\.(?:all|exists|exists_one|map|filter)\(\s*(\w+)")


@cache
def _program(expression: str) -> Any:
    # It takes a second to import, which only a config with an expression should pay.
    import cel

    return cel.compile(expression)


def evaluate(expression: str, values: Mapping[str, object]) -> object:
    """`values` are by dotted path. Raises ValueError on CEL's errors, as for a missing one."""
    context: dict[str, Any] = {}
    try:
        for path, value in values.items():
            *parents, name = path.split(".")
            inner = context
            for parent in parents:
                inner = inner.setdefault(parent, {})
            if value is not None:
                inner[name] = value
        return _program(expression).execute(context)
    except (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError) as error:
        raise ValueError(str(error)) from None


def fields_of(expression: str) -> tuple[str, ...]:
    if len(expression) > MAX_LENGTH:
        raise ValueError(f"it is over {MAX_LENGTH:,} characters; shorten it")
    try:
        roots = set(_program(expression).variables())
    except ValueError as error:
        raise ValueError(f"it is not CEL ({str(error).splitlines()[0][-160:]})") from None
    bare = _QUOTED.sub('""', expression)
    roots -= {*_BOUND.findall(bare), *(name for name in _TYPES if "type(" in bare)}
    return tuple(dict.fromkeys(p for p in _PATH.findall(bare) if p.split(".")[0] in roots))


def inputs_of(expression: str, known: Callable[[str], Sequence[Kind]]) -> Inputs:
    """Each field with the first of its kinds under which the expression has a value.

    CEL converts nothing, and a record's 7 and "7" are the same. So this is settled once, not for
    each record. `known` gives the kinds that the config allows a field, or none for any.
    """
    fields, fault = fields_of(expression), ""
    # A number never equals "5411", and CEL would not say so.
    quotes_a_number = any(re.fullmatch(r"-?[\d.]+", q[1:-1]) for q in _QUOTED.findall(expression))
    free: tuple[Kind, ...] = ("text", "any") if quotes_a_number else ("any", "text")
    choices = product(*(known(name) or (*free, "flag", "time") for name in fields))
    for kinds in islice(choices, _MOST_TRIALS):
        inputs = tuple(zip(fields, kinds, strict=True))
        try:
            # Either side of && or || can hide the other's error, so both are tried true and false.
            for number, flag in product((1.5, 1e9), (True, False)):
                given: dict[Kind, object] = {**_SAMPLES, "flag": flag}
                values = {n: given.get(kind, number + at) for at, (n, kind) in enumerate(inputs)}
                if isinstance(evaluate(expression, values), list | dict | bytes):
                    raise ValueError("It gives neither a number nor text")
        except ValueError as error:
            fault = fault or str(error).partition(". ")[0]
        else:
            return inputs
    raise ValueError(f"{fault[:160]}; a field's number is a double, so write 100.0 and not 100")
