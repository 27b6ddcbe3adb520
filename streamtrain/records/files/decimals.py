"""Numbers with commas in them, which only the user can say how to read."""

import re

from connectors.errors import DataFileError

_NUMBER_WITH_COMMA = re.compile(r"[+-]?[\d.]*,[\d.,]*\d(?:[eE][+-]?\d+)?")
_DECIMAL_COMMA = re.compile(r"[+-]?(?:[1-9]\d{0,2}(?:\.\d{3})+|\d*)(?:,\d+)?(?:[eE][+-]?\d+)?")


def with_decimal_point(cell: str, decimal_comma: bool, place: str) -> str:
    """A number's text with a decimal point. `place` names the file, line and column."""
    if decimal_comma and _DECIMAL_COMMA.fullmatch(cell):
        return cell.replace(".", "").replace(",", ".")
    # Rejecting just these rows would drop, say, every payment over 1,000.
    if _NUMBER_WITH_COMMA.fullmatch(cell):
        raise DataFileError(
            f'{place} is "{cell}"; pass --decimal-comma if that comma is a decimal mark, '
            "or save the file without thousands separators"
        )
    return cell
