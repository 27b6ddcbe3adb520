"""Reads single JSON values. Each ValueError ends a sentence that starts with the value."""

import math
import re
from collections.abc import Mapping

NUMBER = re.compile(r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?", re.ASCII)
FLOAT32_MAX = 3.4028234663852886e38
MAX_TEXT_LENGTH = 1024

_MISSING_NUMBERS = frozenset({"", "nan", "na", "n/a", "#n/a", "null"})
_BOOLEANS = {"true": 1.0, "false": 0.0}
# For labels and flags only: as a feature, "N" may as well be north.
_ANSWERS = {"yes": 1.0, "y": 1.0, "no": 0.0, "n": 0.0}


def is_blank(value: object) -> bool:
    """Whether this stands for nothing, in any field but a category or an id."""
    if isinstance(value, str):
        return value.strip().lower() in _MISSING_NUMBERS
    return value is None or value != value


def parse_number(value: object) -> float:
    """The number, or NaN where the value is missing."""
    if isinstance(value, str):
        value = _number_from_text(value.strip().lower())
    if value is None:
        return math.nan
    if not isinstance(value, int | float):
        raise ValueError("is not a number")
    if abs(value) > FLOAT32_MAX:
        raise ValueError("is beyond the range of a 32-bit float")
    return float(value)


def _number_from_text(text: str) -> float | None:
    if NUMBER.fullmatch(text):
        return float(text)
    if text in _MISSING_NUMBERS:
        return None
    if text in _BOOLEANS:
        return _BOOLEANS[text]
    raise ValueError("is not a number")


def parse_text(value: object) -> str | None:
    """A category or an id, or None where it is missing. 7, 7.0 and "7" are the same."""
    if value is None or value == "" or value != value:
        return None
    if isinstance(value, bool):
        return "true" if value else "false"
    if not isinstance(value, str | int | float) or value in (math.inf, -math.inf):
        raise ValueError("is neither text nor a finite number")
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    if len(text) > MAX_TEXT_LENGTH:
        raise ValueError(f"is longer than {MAX_TEXT_LENGTH} characters")
    return text


def as_kind(value: object, is_category: bool) -> float | str | None:
    """The value as a category or a number, or None where it is not of that kind."""
    try:
        return parse_text(value) if is_category else parse_number(value)
    except ValueError:
        return None


def parse_binary_label(value: object) -> float:
    if isinstance(value, str):
        value = _ANSWERS.get(value.strip().lower(), value)
    try:
        label = parse_number(value)
        if label in (0, 1) or math.isnan(label):
            return abs(label)
    except ValueError:
        pass
    raise ValueError("is not a binary label; write 0 or 1")


def parse_flag(value: object) -> bool:
    try:
        return parse_binary_label(value) == 1
    except ValueError:
        raise ValueError("is neither true nor false") from None


def parse_probability(value: object) -> float:
    score = parse_number(value)
    if not 0 <= score <= 1:
        raise ValueError("is not a score from 0 to 1")
    return abs(score)


def parse_class(value: object, positions: Mapping[str, int]) -> float:
    """The class's position in `schema.classes`, or NaN where the label is missing."""
    text = parse_text(value)
    if text is None:
        return math.nan
    if text not in positions and NUMBER.fullmatch(text):
        text = parse_text(float(text))
    if text is None or text not in positions:
        raise ValueError("is not in schema.classes")
    return float(positions[text])
