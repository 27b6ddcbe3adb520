"""Currencies' minor units, as ISO 4217 has them."""


def subunits_of(code: str) -> int:
    """100 for a dollar, 1 for a yen. Raises ValueError for a code that has no minor unit listed."""
    # Only a config in minor units should pay for this import.
    from iso4217 import Currency

    try:
        exponent = Currency(code.strip().upper()).exponent
    except ValueError:
        exponent = None
    if exponent is None:
        raise ValueError(
            f"ISO 4217 has no minor unit for {code}; "
            "leave minor_units out, and give each rate for one minor unit"
        )
    return int(10**exponent)
