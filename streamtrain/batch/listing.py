"""The work of `block`, `allow`, `unlist` and `lists`. Only keyed hashes reach the store."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np

from connectors.errors import StreamtrainError, UsageError
from streamtrain.batch.landed import landed_record
from streamtrain.config.settings import Config
from streamtrain.config.types import parse_duration
from streamtrain.errors import suggestion
from streamtrain.records.entities import Entity
from streamtrain.records.files.formats import DataFile
from streamtrain.records.files.key_lists import read_keys
from streamtrain.records.hashing import NO_KEY, KeyHasher
from streamtrain.records.key_sets import distinct, is_among
from streamtrain.records.keys import Keys
from streamtrain.records.times import NEVER, iso, micros, now
from streamtrain.records.values import tidied
from streamtrain.registry import operations
from streamtrain.store.backends import open_store
from streamtrain.store.commits.actions import Listed
from streamtrain.store.commits.controls import Listing
from streamtrain.store.logs import StoreLogs

MAX_KEYS = 5_000_000
_KEYS_SHOWN = 20


@dataclass(frozen=True)
class ChosenKeys:
    entity: str
    """NAME=KEY, or with one of the next two just the name."""
    record_id: str | None = None
    file: Path | None = None
    encoding: str = "utf-8"


class ListedKeys(msgspec.Struct, frozen=True):
    entity: str
    action: str
    keys: int
    hashes: list[str]
    """Of the first few."""
    since: str
    until: str | None
    note: str


def change_list(
    config: Config,
    chosen: ChosenKeys,
    action: Literal["allow", "block"] | None,
    duration: str | None = None,
    note: str = "",
) -> list[str]:
    """None takes the keys off both lists. Says what was done."""
    try:
        term = None if duration is None else micros(parse_duration(duration))
    except ValueError as error:
        raise UsageError(f"--for: {error}") from None
    if term == 0:
        raise UsageError("--for: give a time above 0, or leave it out to list the key for good")
    if (key := chosen.entity.partition("=")[2]) and key in note:
        raise UsageError("--note: the log keeps it for ever, so leave the key out of it")
    logs = StoreLogs(open_store(config.store))
    entity, keys = _hashes(config, chosen, logs)
    current = [each for each in _in_force(logs) if each.fields == entity.fields]
    listed = {each.action for each in current if is_among(keys, each.keys).any()}
    if action is None and not listed:
        raise StreamtrainError(f"that {entity.name} is on no list: check it")
    if action and len(keys) + sum(len(each.keys) for each in _in_force(logs)) > MAX_KEYS:
        raise UsageError(f"the lists would have over {MAX_KEYS:,} keys: take some off first")
    entry = Listed(entity.name, entity.fields, keys.astype("<u8").tobytes(), action, term)
    lines = [operations.act(logs.store, lambda _: entry, note)]
    if action == "block" and "allow" in listed:
        lines.append(
            "It is allowed too, which comes first: to have it blocked, unlist it and block it again"
        )
    return lines


def read_lists(config: Config) -> list[ListedKeys]:
    return [
        ListedKeys(
            each.entity,
            each.action,
            len(each.keys),
            [f"{key:016x}" for key in each.keys[:_KEYS_SHOWN].tolist()],
            iso(each.since),
            None if each.until == NEVER else iso(each.until),
            each.note,
        )
        for each in _in_force(StoreLogs(open_store(config.store)))
    ]


def key_of(config: Config, given: str) -> tuple[Entity, list[str]]:
    """From NAME=KEY, with commas between the values of a key of several fields."""
    name, _, key = given.partition("=")
    entity = _entity(config, name)
    fields = entity.fields
    values = [tidied(value) for value in (key.split(",") if len(fields) > 1 else [key])]
    if len(values) != len(fields) or not all(values):
        raise UsageError(f"--entity: write {name}={','.join(field.upper() for field in fields)}")
    return entity, values


def _entity(config: Config, name: str) -> Entity:
    entities = config.schema.entities
    if name not in entities:
        # The name is not repeated, since it may be a key that lacks its NAME=.
        known = suggestion(name, entities) if entities else "it has none"
        raise UsageError(f"--entity: schema.entities has no such name; {known}")
    return Entity(name, entities[name])


def _hashes(config: Config, chosen: ChosenKeys, logs: StoreLogs) -> tuple[Entity, Keys]:
    name, has_key, _ = chosen.entity.partition("=")
    entity = _entity(config, name)
    if sum(map(bool, (has_key, chosen.record_id, chosen.file))) != 1:
        raise UsageError(f"give one of --entity {name}=KEY, --of ID and --keys FILE")
    hasher = KeyHasher(logs.require_secret())
    if chosen.record_id:
        row = logs.reading(partial(landed_record, config, chosen.record_id))
        if (keys := hasher.of_rows(row, entity.fields))[0] == NO_KEY:
            raise StreamtrainError(f"that record has no {name}: choose another")
        return entity, keys
    if chosen.file is None:
        return entity, np.array([hasher.of_values(key_of(config, chosen.entity)[1])], np.uint64)
    hashes = map(hasher.of_values, read_keys(DataFile(chosen.file, chosen.encoding), entity))
    if not len(keys := distinct(np.fromiter(islice(hashes, MAX_KEYS + 1), np.uint64))):
        raise UsageError(f"--keys: {chosen.file} is empty; write one key on each line")
    return entity, keys


def _in_force(logs: StoreLogs) -> Sequence[Listing]:
    moment = now()
    return [each for each in logs.commits.state.controls.listings if each.until > moment]
