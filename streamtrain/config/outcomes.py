"""`outcome_observed`, which is a field's name or a test in CEL."""

import re

from streamtrain.expressions.definition import RECORD, Expression, FieldType

# A field's name may have spaces, dots and brackets, so only an operator or a call marks CEL.
_LIKE_CEL = re.compile(r"[=!]=|[<>]|&&|\|\||^\s*!|\sin\s*\[|\bhas\(|\.\w+\(")


def outcome_expression(text: str | None) -> Expression | None:
    """None for a field's name. Raises ValueError for a mistake."""
    if not (text and _LIKE_CEL.search(text)):
        return None
    # Only a config with an expression should pay for this import.
    from streamtrain.expressions.compiler import checked

    try:
        return checked(text, any_field, is_a_test=True)
    except ValueError as error:
        raise ValueError(f"outcome_observed: {error}") from None


def any_field(name: str) -> FieldType:
    """The type of a name where the config does not list the fields."""
    return "raw" if name.startswith(RECORD) else "other"
