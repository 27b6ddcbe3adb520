"""Finds keys, by their names or their values, and which of them are worth keeping activity for.

A key is never a feature: trees would learn it by heart, and a server would list its raw values.
"""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from streamtrain.config.schema import MAX_ENTITIES
from streamtrain.records.encoding import MAX_SET_SPLIT_CATEGORIES
from streamtrain.scaffold.ids import ENTITY_WORDS, ID_WORDS, has_id_name
from streamtrain.scaffold.sample import Column, words_of

CODE_WORDS = {
    *("mcc", "code", "zip", "zipcode", "postal", "postcode", "bin", "type", "category", "city"),
    *("country", "currency", "state", "region", "channel", "mode", "method", "status"),
}
_MARK_WORDS = ID_WORDS | {"fingerprint", "hash", "token"}
_KEY_WORDS = ENTITY_WORDS | {"email", "ip", "orig", "dest", "pan", "iban", "cookie"}
# As in months_as_customer and payments_per_card.
_MEASURE_WORDS = {
    *("as", "per", "since", "with", "count", "cnt", "n", "total", "avg", "mean", "sum", "age"),
    *("seconds", "minutes", "hours", "days", "months", "years", "distance", "balance", "amount"),
}
_ROLE_WORDS = {
    *("source", "target", "src", "dst", "from", "to", "orig", "origin", "dest", "destination"),
    *("sender", "receiver", "recipient", "payer", "payee", "buyer", "seller", "debtor", "creditor"),
    *("originator", "beneficiary", "counterparty", "account"),
}
_PLACE_WORDS = {
    *("lat", "latitude", "long", "lon", "lng", "longitude", "zip", "zipcode", "postal"),
    *("postcode", "city", "street", "pop", "population"),
}
_PLACEHOLDER_WORDS = {
    *("guest", "anonymous", "void", "noreply", "noemail", "no", "none", "dummy", "default"),
    *("unknown", "placeholder"),
}
_LEAST_SHARED = 0.1
_ADDRESS = re.compile(r"\d+(\.\d+){3}|[\da-f]*(:[\da-f]*){3,7}|\S+@\S+\.\w+", re.IGNORECASE)
_LEAST_KEYS, _LEAST_REPEATS, _LONG_NUMBER = 20, 20, 9
# Neighbouring values of a quantity are about as common as each other, which gives about 0.5.
_UNRELATED_NEIGHBOURS = 3


def is_key(column: Column) -> bool:
    if column.distinct < 2 or column.binary_labels is not None:
        return False
    is_marked = has_id_name(column) or column.words[-1] in _MARK_WORDS
    if column.numbers is not None and not column.is_whole and not _is_named(column):
        return False
    if _is_named(column):
        return is_marked or (
            column.distinct >= _LEAST_KEYS and (column.numbers is None or column.is_whole)
        )
    if all(map(_ADDRESS.fullmatch, list(column.counts)[:20])) and column.numbers is None:
        return True
    if column.distinct <= MAX_SET_SPLIT_CATEGORIES or column.words[-1] in CODE_WORDS:
        return False
    return is_marked or column.numbers is None or _numbers_things(column)


def choose_entities(keys: list[Column]) -> tuple[dict[str, Column], dict[Column, str]]:
    """Each entity by its name, and why each other key is none."""
    chosen: dict[str, Column] = {}
    passed_over = {}
    for column in sorted(keys, key=lambda column: not _is_named(column)):
        if reason := next(_objections(column, list(chosen.values())), None):
            passed_over[column] = reason
        else:
            chosen[_name_for(column, chosen)] = column
    # A card and an address that go together so far will part in an attack, so they get any room.
    for column in filter(_is_named, list(passed_over)):
        is_new_kind = all(_stem(column)[-1:] != _stem(other)[-1:] for other in chosen.values())
        if is_new_kind and len(chosen) < MAX_ENTITIES and not any(_objections(column, [])):
            chosen[_name_for(column, chosen)] = column
            del passed_over[column]
    return chosen, passed_over


def find_roles(chosen: dict[str, Column]) -> list[list[str]]:
    """The groups of entities that are one kind of key, such as a sender and a receiver."""
    groups: list[list[str]] = []
    for name, column in chosen.items():
        own = (group for group in groups if _share_keys(chosen[group[0]], column))
        if group := next(own, None):
            group.append(name)
        else:
            groups.append([name])
    return [group for group in groups if len(group) > 1]


def _share_keys(one: Column, other: Column) -> bool:
    # Customers and terminals may both be numbered from 1.
    if one.numbers is not None and not all(_ROLE_WORDS & {*c.words} for c in (one, other)):
        return False
    shared = len(one.counts.keys() & other.counts.keys())
    return shared >= max(_LEAST_SHARED * min(one.distinct, other.distinct), _LEAST_KEYS / 2)


def find_placeholder(key: Column) -> str | None:
    """A value such as guest@shop.com that stands for everyone who gave none."""
    [(value, count), (_, next_count)] = key.counts.most_common(2)
    is_named = not _PLACEHOLDER_WORDS.isdisjoint(words_of(value))
    return value if is_named and count >= 3 * next_count else None


def only_names(column: Column, keys: Iterable[Column]) -> Column | None:
    """The key that a column would let trees learn by heart, as a cardholder's postcode does."""
    is_a_place = _PLACE_WORDS & {*column.words}
    if column.distinct <= _LEAST_KEYS or (column.numbers is not None and not is_a_place):
        return None
    for key in keys:
        if column.distinct > key.distinct / 4 and _follows_from(column, key):
            return key
    return None


def _follows_from(column: Column, key: Column) -> bool:
    both = set(zip(column.texts or (), key.texts or (), strict=True))
    pairs = len({pair for pair in both if pair[1]})
    # A card says nothing of the payments that were made without one.
    if len({value for value, own in both if value and own}) < 0.8 * column.distinct:
        return False
    # Among keys that seldom repeat, nearly any column would seem to follow from another.
    return pairs - key.distinct <= 0.02 * min(key.distinct, key.counts.total() - key.distinct)


def _name_for(column: Column, chosen: dict[str, Column]) -> str:
    names = ("_".join(words)[-60:] for words in (_stem(column), column.words))
    return next((n for n in names if n and n not in chosen), f"key_{len(chosen) + 1}")


def _stem(column: Column) -> list[str]:
    """Its name's words, without those that only say that it is a key."""
    words = [word for word in column.words if word not in _MARK_WORDS | {"name", "address"}]
    return [word[:-2] if word[:-2] in _KEY_WORDS and word[-2:] == "id" else word for word in words]


def _is_named(column: Column) -> bool:
    stem = _stem(column)
    is_a_measure = (
        column.numbers is not None
        and column.words[-1] not in _MARK_WORDS
        and any(word in _MEASURE_WORDS or word.endswith("balance") for word in stem)
    )
    return bool(stem) and stem[-1] in _KEY_WORDS and not is_a_measure


def _numbers_things(column: Column) -> bool:
    """Whether its whole numbers name things, and measure nothing."""
    if min(map(len, column.counts)) >= _LONG_NUMBER:
        return True
    assert column.numbers is not None
    found, counts = np.unique(column.numbers[~np.isnan(column.numbers)], return_counts=True)
    gaps = np.diff(counts) ** 2 / (counts[1:] + counts[:-1])
    return bool(len(found) > np.ptp(found) / 3 and np.median(gaps) > _UNRELATED_NEIGHBOURS)


def _objections(column: Column, chosen: list[Column]) -> Iterator[str]:
    repeats = column.counts.total() - column.distinct
    if repeats < max(min(_LEAST_REPEATS, len(column.cells) / 10), len(column.cells) / 1000):
        yield "hardly any of its values comes twice"
    for other in chosen:
        # An order's id, which only retries repeat, keeps no history that could stand in for it.
        follows = other.counts.total() >= 1.5 * other.distinct and _follows_from(column, other)
        if follows and (not _is_named(column) or column.distinct >= 0.95 * other.distinct):
            yield f"it follows from {other.name}"
    if len(chosen) >= MAX_ENTITIES:
        yield f"there are {MAX_ENTITIES} already"
