"""Finds a schema's fields in a record: by a flat key, by a dotted path, or spelled another way."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache

from streamtrain.errors import RecordRejected
from streamtrain.records.json_text import decode_json, shown
from streamtrain.records.schema import Schema
from streamtrain.records.values import MAX_TEXT_LENGTH, is_blank, is_decimal

KeyPath = tuple[str, ...]
"""The keys that lead from a record down to one of its values."""
Fields = Mapping[str, object]


def folded(name: str) -> str:
    """The same for names that differ only in case, spaces, `_` and `-`."""
    return _folded(name) if len(name) <= MAX_TEXT_LENGTH else name


@lru_cache(maxsize=16_384)
def _folded(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name.casefold())


def parents_of(name: str) -> list[str]:
    return [name[:at] for at, character in enumerate(name) if character == "."]


def as_object(value: object) -> Fields | None:
    """The value as an object, if it is one or holds one as text, as a JSON column does."""
    if isinstance(value, str) and value.startswith("{"):
        with suppress(RecordRejected):
            value = decode_json(value.encode())
    return value if isinstance(value, dict) else None


def leaves(record: Fields, above: str = "") -> Iterator[tuple[str, object]]:
    """Each value that is no object, with its dotted path."""
    for key, value in record.items():
        if (inner := as_object(value)) is None or is_decimal(inner):
            yield above + key, value
        else:
            yield from leaves(inner, f"{above}{key}.")


class FieldFinder:
    def __init__(self, schema: Schema) -> None:
        self._names = frozenset(schema.fields)
        self._features = frozenset((*schema.features, *schema.key_fields))
        spellings = Counter(map(folded, self._names))
        self._aliases = {folded(n): n for n in self._features if spellings[folded(n)] == 1}
        self._parents = {folded(parent) for name in self._names for parent in parents_of(name)}
        scored = {*self._features, schema.amount or ""}.difference(schema.retired)
        self._scored_under = [
            (folded(up), name) for name in sorted(scored) for up in parents_of(name)
        ]

    def field_at(self, keys: KeyPath) -> str | None:
        path = ".".join(keys)
        return path if path in self._names else self._aliases.get(folded(path))

    def has_fields_under(self, keys: KeyPath) -> bool:
        return folded(".".join(keys)) in self._parents

    def walk(self, record: Fields, above: KeyPath = ()) -> Iterator[tuple[KeyPath, object]]:
        """Every key of the record, and of the objects in it that could hold a field."""
        for key, value in record.items():
            yield (keys := (*above, key)), value
            if self._parents and self.has_fields_under(keys) and (inner := as_object(value)):
                yield from self.walk(inner, keys)

    def flat(self, record: Fields) -> Fields:
        """Each field under its own name. That very spelling wins, and then the flatter key."""
        if not self._parents and (
            record.keys() >= self._features or self._names.issuperset(record)
        ):
            return record
        found: dict[str, object] = {}
        ranks: dict[str, tuple[bool, int]] = {}
        clashes: dict[str, tuple[bool, int]] = {}
        scalars: dict[str, object] = {}
        for keys, value in self.walk(record):
            if (name := self.field_at(keys)) is None:
                if self.has_fields_under(keys) and as_object(value) is None and not is_blank(value):
                    scalars[folded(".".join(keys))] = value
                continue
            rank = (".".join(keys) != name, len(keys))
            if name not in ranks or rank < ranks[name]:
                found[name], ranks[name] = value, rank
            elif rank == ranks[name] and value != found[name]:
                clashes[name] = rank
        for name, rank in clashes.items():
            if rank == ranks[name]:
                raise RecordRejected(f"{name}: two keys spell it, and they differ; send one")
        for parent, name in self._scored_under if scalars else ():
            if parent in scalars and name not in found:
                rule = f"{name}: a value stands where its object should be"
                raise RecordRejected(f"{rule}: {shown(scalars[parent])}; send the object", rule)
        return found
