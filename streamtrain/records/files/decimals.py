"""Numbers with commas in them, which only the user can say how to read."""

import re

from connectors.errors import DataFileError
from streamtrain.records.key_spelling import address_in
from streamtrain.records.values import as_kind, without_currency

_NUMBER_WITH_COMMA = re.compile(r"[+-]?[\d.]*,[\d.,]*\d(?:[eE][+-]?\d+)?")
_DECIMAL_COMMA = re.compile(r"[+-]?(?:[1-9]\d{0,2}(?:\.\d{3})+|\d*)(?:,\d+)?(?:[eE][+-]?\d+)?")
_THOUSANDS_COMMA = re.compile(r"[+-]?[1-9]\d{0,2}(?:,\d{2,3})*,\d{3}(?:\.\d*)?")


def is_like_a_number(cell: str) -> bool:
    """Whether it is one under some reading of its commas."""
    bare = re.sub(r"\s", "", without_currency(cell))
    return as_kind(cell, False) is not None or bool(_NUMBER_WITH_COMMA.fullmatch(bare))


def with_decimal_point(cell: str, decimal_comma: bool | None, place: str) -> str:
    """A number's text with a decimal point. `place` names the file, line and column.

    `decimal_comma` is False if commas group thousands, and None if the user has not said.
    """
    bare = without_currency(cell)
    if number := _as_told(bare, decimal_comma):
        return number
    # Rejecting just these rows would drop, say, every payment over 1,000.
    if _NUMBER_WITH_COMMA.fullmatch(bare) and (decimal_comma or as_kind(bare, False) is None):
        raise DataFileError(
            f'{place} is "{cell}"; pass --decimal-comma if that comma is a decimal mark, '
            "or --thousands-comma if it groups thousands"
        )
    return cell


def with_decimal_point_if_a_number(cell: str, decimal_comma: bool) -> str:
    """For a field that only expressions read, which may hold any text."""
    if ("," not in cell and "." not in cell) or address_in(cell) is not None:
        return cell
    return _as_told(without_currency(cell), decimal_comma) or cell


def _as_told(bare: str, decimal_comma: bool | None) -> str | None:
    """None unless it is a number in the way that the user has said."""
    if decimal_comma and _DECIMAL_COMMA.fullmatch(spaceless := re.sub(r"\s", "", bare)):
        return spaceless.replace(".", "").replace(",", ".")
    if decimal_comma is False and _THOUSANDS_COMMA.fullmatch(bare):
        return bare.replace(",", "")
    return None
