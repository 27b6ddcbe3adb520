"""When a count of frauds is too far from what was expected to be believed."""

from typing import Literal

from scipy.special import pdtr, pdtrc

FACTOR = 4
_TAIL = 1e-6


def verdict(positives: int, least: float, most: float) -> Literal["plausible", "high", "low"]:
    """`least` and `most` bound the expected count. Either may be NaN, if it is unknown."""
    if positives > FACTOR * most and pdtrc(positives - 1, most) < _TAIL:
        return "high"
    return "low" if positives < least / FACTOR and pdtr(positives, least) < _TAIL else "plausible"
