"""Hides the middle of card numbers in text that people are shown."""

import re

MASK = "•"
_SHOWN_FIRST, _SHOWN_LAST, _LEAST_DIGITS = 6, 4, 13
# No check digit is asked for, since a mistyped number gives a card away too.
_CARD_NUMBER = re.compile(
    r"(?<!\d)(?<!\b0\.)(?:\d{13,19}|\d{4}(?:[ -]\d{3,7}){2,3}(?:[ -]\d{1,3})?)(?!\d)"
)


def masked(text: str) -> str:
    """Each number of 13 to 19 digits keeps only its first six and last four."""
    return _CARD_NUMBER.sub(lambda number: _masked_number(number[0]), text)


def unmasked(edited: str, original: str) -> str:
    """Puts the original's numbers back into an edit of its masked text.

    A mask that could stand for two numbers is left as it is.
    """
    if edited == masked(original):
        return original
    numbers: dict[str, set[str]] = {}
    for number in _CARD_NUMBER.findall(original):
        numbers.setdefault(_masked_number(number), set()).add(number)
    for mask, candidates in numbers.items():
        if len(candidates) == 1:
            edited = edited.replace(mask, min(candidates))
    return edited


def _masked_number(number: str) -> str:
    digits = re.sub(r"\D", "", number)
    if len(digits) < _LEAST_DIGITS:
        return number
    hidden = len(digits) - _SHOWN_FIRST - _SHOWN_LAST
    return digits[:_SHOWN_FIRST] + MASK * hidden + digits[-_SHOWN_LAST:]
