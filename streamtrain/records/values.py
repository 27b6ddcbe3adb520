"""Reads single JSON values. Each ValueError ends a sentence that starts with the value."""

import base64
import math
import re
import struct
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

from connectors.kafka.connect import decimal_text
from streamtrain.config.decision import LEAST_CHANCE
from streamtrain.records.booleans import spelled_as_in

NUMBER = re.compile(r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?", re.ASCII)
FLOAT32_MAX = 3.4028234663852886e38
MAX_TEXT_LENGTH = 1024

MAY_BE_UNTIDY = r"[^ -~]|^ | $|\.0+$"
"""It finds every text that `tidied` could change."""
_FLOAT32 = struct.Struct("f")
_MISSING_NUMBERS = frozenset({"", "nan", "na", "n/a", "#n/a", "null"})
_BOOLEANS = {"true": 1.0, "false": 0.0}
# For labels and flags only: as a feature, "N" may as well be north.
_ANSWERS = {
    **dict.fromkeys(("yes", "y", "t", "fraud", "fraudulent"), 1.0),
    **dict.fromkeys(("no", "n", "f", "legit", "legitimate", "genuine"), 0.0),
}
_WHOLE = re.compile(r"(-?\d+)\.0+")
_ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d\d")
_CURRENCY = r"[$\xa2-\xa5\u0e3f\u20a0-\u20bf]"
_MONEY = re.compile(rf"([+-]?)(?:{_CURRENCY}\s?(.+)|(.+?)\s?{_CURRENCY})")
# One comma alone may be a decimal mark, so it is not read.
_GROUPED = re.compile(
    r"[+-]?[1-9]\d{0,2}(?:(?:,\d{3})+\.\d*|(?:,\d{3}){2,}|(?:[ '\xa0\u202f]\d{3})+(?:\.\d*)?)",
    re.ASCII,
)
_BASE64 = re.compile(r"(?:[\w+/]{4})*[\w+/]{2}[\w+/=]=", re.ASCII)


def is_blank(value: object) -> bool:
    """Whether this stands for nothing, in any field but a category or an id."""
    if isinstance(value, str):
        return value.strip().lower() in _MISSING_NUMBERS
    return value is None or value != value


def parse_number(value: object) -> float:
    """The number, or NaN where the value is missing."""
    if type(value) is float and -FLOAT32_MAX <= value <= FLOAT32_MAX:  # by far the commonest
        return value
    if isinstance(value, str):
        value = _number_from_text(value.strip().lower())
    elif isinstance(value, dict):
        value = _number_from_object(value)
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
    if NUMBER.fullmatch(bare := without_currency(text)):
        return float(bare)
    if _GROUPED.fullmatch(bare):
        return float(re.sub(r"[^\d.+-]", "", bare))
    if NUMBER.fullmatch(bare.replace(",", "", 1)):
        raise ValueError("has a comma that may be a decimal mark or group thousands; write 1234.5")
    if _BASE64.fullmatch(text):
        raise ValueError(
            "is not a number; if it is Connect's decimal, send the schema that has its scale and "
            "set kafka.envelope, or set the connector's decimal.handling.mode to string"
        )
    raise ValueError("is not a number")


def without_currency(text: str) -> str:
    """`-$5`, `$-5` and an accountant's `($5)` are all -5."""
    if len(text) > MAX_TEXT_LENGTH:
        return text
    text = text.replace("\u2212", "-")
    text = f"-{text[1:-1]}" if text[:1] + text[-1:] == "()" else text
    money = _MONEY.fullmatch(text)
    return money[1] + (money[2] or money[3]) if money else text


def is_decimal(value: Mapping[str, object]) -> bool:
    """Whether an object is Debezium's decimal with a scale of its own."""
    return value.keys() == {"scale", "value"} and isinstance(value["value"], str)


def _number_from_object(value: dict[str, Any]) -> float:
    with suppress(ArithmeticError, TypeError, ValueError):
        if is_decimal(value):
            return float(unscaled(value["value"], value["scale"]))
    raise ValueError("is not a number; name a field inside it with a dotted path")


def unscaled(digits: str, scale: int) -> Decimal:
    """Connect's decimal: base64 of a two's-complement integer, which counts units of the scale."""
    if not 0 < len(digits) <= MAX_TEXT_LENGTH:
        raise ValueError
    whole = int.from_bytes(base64.b64decode(digits, validate=True), signed=True)
    return Decimal(f"{whole}E{-scale}")


def parse_text(value: object) -> str | None:
    """A category or an id, or None where it is missing. 7, 7.0 and "7" are the same."""
    if type(value) is str and 0 < len(value) <= MAX_TEXT_LENGTH:  # by far the commonest
        return value
    if type(value) is int and -(2**64) < value < 2**64:
        return str(value)
    if value is None or value == "" or value != value:
        return None
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, dict) and is_decimal(value):
        with suppress(ArithmeticError, TypeError, ValueError):
            value = decimal_text(unscaled(value["value"], value["scale"]))
    if not isinstance(value, str | int | float) or value in (math.inf, -math.inf):
        raise ValueError("is neither text nor a finite number")
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    if len(text) > MAX_TEXT_LENGTH:
        raise ValueError(f"is longer than {MAX_TEXT_LENGTH} characters")
    return text


def parse_category(value: object) -> str | None:
    text = parse_text(value)
    return text and (tidied(text) or None)


def tidied(text: str) -> str:
    """Without padding, no-break spaces, decomposed accents or a whole number's `.00`."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", re.sub(r"[\xa0\u2007\u202f]", " ", text))
    return without_zero_fraction(text.strip())


def is_rounded(key: str) -> bool:
    """Whether a spreadsheet has cut a long number's digits, as in 4.11111E+15."""
    return "E+" in key and bool(_ROUNDED.fullmatch(key))


def without_zero_fraction(text: str) -> str:
    whole = text.endswith("0") and _WHOLE.fullmatch(text)
    return whole[1] if whole else text


def as_float32(number: Any) -> float:
    """With only the digits that a table of rows keeps."""
    return float(_FLOAT32.unpack(_FLOAT32.pack(number))[0])


def as_kind(value: object, is_category: bool) -> float | str | None:
    """The value as a category or a number, or None where it is not of that kind."""
    try:
        return parse_category(value) if is_category else parse_number(value)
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
    raise ValueError(
        "is not a binary label; write 0 or 1, or list the label's values in the config"
    )


def parse_word(value: object, meanings: Mapping[str, int | None]) -> float:
    """A label that is written as one of a feed's own words. NaN where it says nothing."""
    text = parse_category(value)
    if text is None:
        return math.nan
    if text.casefold() not in meanings:
        if is_blank(text):
            return math.nan
        raise ValueError("is not among the label's values; list it there as 1, 0 or ignore")
    meaning = meanings[text.casefold()]
    return math.nan if meaning is None else float(meaning)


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


def parse_chance(value: object) -> float:
    chance = parse_probability(value)
    if 0 < chance < LEAST_CHANCE:
        raise ValueError(f"is too small a chance to be real; send 0, or {LEAST_CHANCE:f} or more")
    return chance


def parse_class(value: object, positions: Mapping[str, int]) -> float:
    """The class's position in `schema.classes`, or NaN where the label is missing."""
    text = parse_text(value)
    text = text if text in positions else parse_category(text)
    if text is None:
        return math.nan
    text = spelled_as_in(text, positions)
    if text not in positions and NUMBER.fullmatch(text):
        text = parse_text(float(text))
    if text is None or text not in positions:
        raise ValueError("is not in schema.classes")
    return float(positions[text])
