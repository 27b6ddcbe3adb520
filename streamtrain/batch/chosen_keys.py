"""The keys that an operator names for `block`, `allow`, `unlist` or `erase`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from connectors.errors import StreamtrainError, UsageError
from streamtrain.batch.landed import landed_record
from streamtrain.batch.notes import NoteCheck
from streamtrain.config.settings import Config
from streamtrain.errors import suggestion
from streamtrain.records.entities import Entity
from streamtrain.records.files.formats import DataFile
from streamtrain.records.files.key_lists import read_keys
from streamtrain.records.hashing import NO_KEY, KeyHasher
from streamtrain.records.kept_fields import key_value
from streamtrain.records.kept_rows import kept_fields_of
from streamtrain.records.key_sets import distinct
from streamtrain.records.key_spelling import Network, Prefix, network_text, networks_in
from streamtrain.records.keys import Keys
from streamtrain.records.values import tidied
from streamtrain.store.commits import listings
from streamtrain.store.logs import StoreLogs

_KEYS_AT_A_TIME = 1_000_000


@dataclass(frozen=True)
class ChosenKeys:
    entity: str
    """NAME=KEY, or with one of the next two just the name."""
    record_id: str | None = None
    file: Path | None = None
    encoding: str = "utf-8"
    every: bool = False
    """All that are listed."""
    hashes: tuple[int, ...] = ()
    """For keys that are known only as the store has them."""
    note: str = ""
    """What the log will keep beside these keys. Reading a key that it quotes raises."""

    @property
    def name(self) -> str:
        return self.entity.partition("=")[0]

    @property
    def key(self) -> str | None:
        _, has_key, key = self.entity.partition("=")
        return key if has_key else None

    def hashed(
        self, entity: Entity, config: Config, logs: StoreLogs, hasher: KeyHasher
    ) -> "HashedKeys":
        if self.hashes:
            return HashedKeys(distinct(np.array(self.hashes, np.uint64)))
        return HashedKeys.of(self.values(entity, config, logs), hasher, to_unlist=False)

    def values(self, entity: Entity, config: Config, logs: StoreLogs) -> Iterator[list[str]]:
        """Each key's, in the order of the entity's fields."""
        note = NoteCheck(self.note)
        for values in self._read(entity, config, logs):
            note.check(values)
            yield values

    def _read(self, entity: Entity, config: Config, logs: StoreLogs) -> Iterable[list[str]]:
        if self.file is not None:
            return read_keys(DataFile(self.file, self.encoding), entity)
        if self.record_id is None:
            return [key_values(entity, self.key or "")]
        row = logs.reading(partial(landed_record, config, self.record_id))
        [fields] = kept_fields_of(row, entity.fields)
        values = [key_value(fields.get(name)) for name in entity.fields]
        if None in values:
            raise StreamtrainError(f"that record has no {entity.name}: choose another")
        return [list(filter(None, values))]


@dataclass
class HashedKeys:
    keys: Keys = field(default_factory=lambda: np.empty(0, np.uint64))
    """In order, each once."""
    prefixes: set[Prefix] = field(default_factory=set)
    placeholders: int = 0
    """How many were words for "none", and so left out."""

    @classmethod
    def of(cls, keys: Iterable[list[str]], hasher: KeyHasher, to_unlist: bool) -> "HashedKeys":
        """To unlist a key, it is also sought as it is written, as older lists have it."""
        hashed = cls()
        hashes = (each for values in keys for each in hashed._hashes(values, hasher, to_unlist))
        while len(some := np.fromiter(islice(hashes, _KEYS_AT_A_TIME), np.uint64)):
            hashed.keys = distinct(hashed.keys, some)
            if len(hashed.keys) > listings.MAX_KEYS * (1 + to_unlist):
                raise UsageError(
                    f"--keys: it has over {listings.MAX_KEYS:,} keys, which the lists cannot "
                    "hold, so none is taken"
                )
        return hashed

    def _hashes(self, values: list[str], hasher: KeyHasher, to_unlist: bool) -> Iterator[int]:
        if to_unlist:
            yield from hasher.of_each_spelling(values)
        networks = _networks(values)
        for network in networks:
            if network.num_addresses > 1:
                self.prefixes.add((network.version, network.prefixlen))
            yield hasher.of_values([network_text(network)])
        if networks or to_unlist:
            return
        if (key := hasher.of_key(values)) == NO_KEY:
            self.placeholders += 1
        else:
            yield key


def _networks(values: list[str]) -> list[Network]:
    try:
        networks = [network for value in values for network in networks_in(value)]
    except ValueError:
        raise UsageError(
            "a key looks like a range of addresses, but is not a valid one; write a range as "
            "198.51.100.0/24 or 198.51.100.7-198.51.100.9"
        ) from None
    if networks and len(values) > 1:
        raise UsageError("a range of addresses needs an entity whose key is the address alone")
    return networks


def keys_named(config: Config, given: str) -> list[tuple[Entity, list[str]]]:
    """From NAME=KEY: that key in each of its entity's roles, whichever of them is named."""
    name, _, key = given.partition("=")
    entities = entities_named(config, config.schema.entity_of(name))
    return [(entity, key_values(entity, key)) for entity in entities]


def key_values(entity: Entity, key: str) -> list[str]:
    """A key of several fields has commas between their values."""
    fields = entity.fields
    values = [tidied(value) for value in (key.split(",") if len(fields) > 1 else [key])]
    if len(values) != len(fields) or not all(values):
        spelled = ",".join(name.upper() for name in fields)
        raise UsageError(f"--entity: write {entity.name}={spelled}")
    return values


def entities_named(config: Config, name: str) -> list[Entity]:
    """The entity or the role of that name. An entity with roles stands for all of them."""
    schema = config.schema
    if not (roles := schema.roles_of(name)):
        # The name is not repeated, since it may be a key that lacks its NAME=.
        known = suggestion(name, {*schema.entities, *schema.keys}) if schema.keys else "it has none"
        raise UsageError(f"--entity: schema.entities has no such name; {known}")
    return [Entity(role, schema.keys[role]) for role in roles]
