"""The fields that expressions and lists read, kept beside each landed row as they were sent.

A row's features are 32-bit floats, and hold no lists. From these, a step, a backtest and `explain`
get just the values that a server did.
"""

from collections.abc import Iterable

from streamtrain.records.fields import Fields, as_object, folded, parents_of
from streamtrain.records.values import parse_category

_EXACT_IN_A_FLOAT32 = 2**24


class Rounded(float):
    """A numeric feature of a row that did not keep it as sent. It may have been a time."""


def key_value(value: object) -> str | None:
    """A kept field as one of a key's, or None if it cannot be one."""
    if isinstance(value, Rounded) and abs(value) >= _EXACT_IN_A_FLOAT32:
        return None
    try:
        return parse_category(value)
    except ValueError:
        return None


def fields_in(record: Fields, names: Iterable[str]) -> dict[str, object]:
    """By name, without those that are absent or null. No record is refused for what they hold."""
    kept = {}
    for name in names:
        value = record.get(name)
        if value is None:
            value = _find(record, name)
        if value is not None:
            kept[name] = value
    return kept


def _find(record: Fields, name: str) -> object:
    """As for a feature, that very spelling wins, and then the flatter key."""
    if (value := record.get(name)) is not None:
        return value
    for parent in reversed(parents_of(name)):
        inner = as_object(record.get(parent))
        if inner and (value := _find(inner, name[len(parent) + 1 :])) is not None:
            return value
    return _find_in_another_spelling(record, name)


def _find_in_another_spelling(record: Fields, name: str) -> object:
    wanted = folded(name)
    members: dict[str, object] = {}
    for key, value in record.items():
        spelled = folded(key)
        if value is None:
            continue
        if spelled == wanted:
            return value
        if spelled.startswith(f"{wanted}."):
            # A table has a column for each member of an object.
            members[key.split(".", name.count(".") + 1)[-1]] = value
        elif wanted.startswith(f"{spelled}.") and (inner := as_object(value)):
            rest = name.split(".", key.count(".") + 1)[-1]
            if (value := _find(inner, rest)) is not None:
                return value
    return members or None
