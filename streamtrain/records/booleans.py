"""The spellings of true and false, which are one value wherever texts are compared.

pandas writes a boolean to a CSV as `True`, and Excel and R as `TRUE`. The parser lands each text as
it was written, because stored versions and hashes know it so. Category codes, keys, segments,
classes and expressions then each look here.
"""

from collections.abc import Container

_SPELLINGS = (("true", "True", "TRUE"), ("false", "False", "FALSE"))

SPELLINGS_OF = {spelling: same for same in _SPELLINGS for spelling in same}
"""For each spelling, all those of its value, with JSON's first."""
AS_IN_JSON = {spelling: same[0] for same in _SPELLINGS for spelling in same[1:]}


def spelled_as_in(text: str, known: Container[str]) -> str:
    """The text itself, unless it is a boolean that `known` has only in another spelling."""
    if text in known:
        return text
    return next((each for each in SPELLINGS_OF.get(text, ()) if each in known), text)
