"""Refuses an expression that could take long. CEL has no loops but its macros, which multiply."""

from collections.abc import Mapping
from typing import NamedTuple

from streamtrain.expressions.definition import ExpressionError
from streamtrain.expressions.patterns import compiled_pattern
from streamtrain.expressions.syntax import Node

MAX_LENGTH = 1000
MAX_STEPS = 20_000
"""About a millisecond."""
_MAX_PATTERN_SIZE = 5000
_FIELD_LENGTH = 100
"""The characters of a field's text, or the items of its list, that the estimate allows for."""
_INNER_LENGTH = 10
_CHARACTERS_A_STEP = 20
_STEPS_A_PATTERN = 50


class _Estimate(NamedTuple):
    steps: float
    length: float
    """Of its value: characters, or items."""
    item_length: float = 1


def check_length(text: str) -> None:
    if len(text) > MAX_LENGTH:
        raise ExpressionError(f"it is over {MAX_LENGTH:,} characters; shorten it")


def check_cost(tree: Node, derived: Mapping[str, Node]) -> None:
    """`derived` has the trees of the derived fields that it names."""
    _estimate(tree, {name: _estimate(inner, {}) for name, inner in derived.items()})


def _estimate(node: Node, names: Mapping[str, _Estimate]) -> _Estimate:
    found = _of_loop(node, names) if node.kind == "loop" else _of_plain(node, names)
    if found.steps > MAX_STEPS:
        raise node.mistake(
            "it could take over a millisecond for each payment; use fewer macros, one within "
            "another, and fewer replacements"
        )
    return found


def _of_plain(node: Node, names: Mapping[str, _Estimate]) -> _Estimate:
    if node.kind in ("name", "field"):
        default = _Estimate(1, _FIELD_LENGTH, _INNER_LENGTH)
        return names.get(node.name, default)
    if node.kind == "literal":
        return _Estimate(1, len(node.value) if isinstance(node.value, str | bytes) else 1)
    parts = [_estimate(child, names) for child in node.children]
    steps = 1 + sum(part.steps for part in parts)
    longest = max((part.length for part in parts), default=0)
    longest_item = max((part.item_length for part in parts), default=1)
    if node.kind in ("list", "map"):
        return _Estimate(steps, len(parts), max(longest, longest_item))
    if node.kind in ("select", "has") or node.name == "_[_]":
        return _Estimate(steps, max(parts[0].item_length, _INNER_LENGTH), parts[0].item_length)
    length = longest
    if node.name == "_+_":
        length = sum(part.length for part in parts)
    elif node.name == "replace":
        _, old, new, *_ = parts
        length = parts[0].length * max(new.length + (old.length == 0), 1)
    elif node.name in ("join", "format", "strings.quote"):
        length = 2 * sum(part.length for part in parts) * max(longest_item, parts[-1].length)
    elif node.name == "matches":
        steps += _STEPS_A_PATTERN
        _check_pattern(node.children[1])
    return _Estimate(steps + length / _CHARACTERS_A_STEP, length, longest_item)


def _of_loop(node: Node, names: Mapping[str, _Estimate]) -> _Estimate:
    items, start, *body = node.children
    ranged = _estimate(items, names)
    item = _Estimate(1, ranged.item_length, ranged.item_length)
    inner = {**names, node.name: item, node.value: _Estimate(1, 1)}
    condition, step, _ = (_estimate(part, inner) for part in body)
    steps = ranged.steps + ranged.length * (condition.steps + step.steps)
    if start.kind != "list":
        return _Estimate(steps, 1)
    return _Estimate(steps, ranged.length, step.item_length)


def _check_pattern(pattern: Node) -> None:
    if not pattern.is_text:
        raise pattern.mistake("write the pattern in quotes, so that it is compiled only once")
    if compiled_pattern(pattern).programsize > _MAX_PATTERN_SIZE:
        raise pattern.mistake("its pattern repeats too much; use + or *")
