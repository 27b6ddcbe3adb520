"""The `erase` command's work. It logs hashes, and the trainer's housekeeping does the rest."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from msgspec.structs import replace

from connectors.errors import SchemaRegistryError, UsageError
from streamtrain.batch.chosen_keys import keys_named
from streamtrain.batch.notes import NoteCheck
from streamtrain.config.settings import Config
from streamtrain.errors import ConfigError
from streamtrain.maintenance.parts import parts_of
from streamtrain.records.hashing import KeyHasher
from streamtrain.records.json_text import shown
from streamtrain.records.key_spelling import canonical, key_text, words_for_none
from streamtrain.records.remains import is_distinctive
from streamtrain.records.schema import Schema
from streamtrain.records.times import micros, now
from streamtrain.registry import operations
from streamtrain.store.backends import open_store
from streamtrain.store.commits import actions
from streamtrain.store.commits.erasures import Erasures
from streamtrain.store.door import Door, keys_of_ids
from streamtrain.store.logs import StoreLogs
from streamtrain.store.parts import Draft
from streamtrain.store.workers import Workers

_SHOWN_OF_A_KEY = 4


def erase_records(
    config: Config, ids: Sequence[str], entities: Sequence[str], note: str
) -> list[str]:
    """Each of `entities` is NAME=KEY, with commas between the values of a key of several fields."""
    if not (ids or entities):
        raise UsageError("say what to erase, with --id ID or --entity NAME=KEY")
    if ids and not config.schema.id:
        raise ConfigError("schema.id: name the field by which a record is found")
    logs = StoreLogs(open_store(config.store))
    keys = [key for given in entities for key in keys_named(config, given)]
    note_check = NoteCheck(note)
    for values in (*([record_id] for record_id in ids), *(values for _, values in keys)):
        note_check.check(values)
    none = words_for_none(config.schema.placeholders)
    for entity, values in keys:
        if any(key_text(value, none) is None for value in values):
            raise UsageError(
                f'--entity: that {entity.name} is a word for "none", which many share; use --id'
            )
    secret = logs.require_secret()
    hasher, asked_at = KeyHasher(secret), now()
    written = [value for _, values in keys for value in values]
    texts = (*ids, *written, *map(canonical, written))
    spellings = [hasher.of_each_spelling(values) for _, values in keys]
    erased_keys = (
        actions.ErasedKey(entity.name, entity.fields, each, asked_at, each != hashes[0])
        for (entity, _), hashes in zip(keys, spellings, strict=True)
        for each in hashes
    )
    action = actions.Erased(
        tuple(Door(secret).hashes(keys_of_ids(ids))),
        tuple(erased_keys),
        tuple(sorted({len(text.encode()) for text in texts if is_distinctive(text)})),
    )
    # Searched first, or the trainer could erase a record before it was found.
    listed = _listed(logs, action)
    unmatched = _unmatched(config, logs, action, listed)
    operations.act(logs.store, lambda _: action, note)
    names = dict(zip(action.ids, (f"the id {shown(each)}" for each in ids), strict=True))
    for (entity, values), (own, *others) in zip(keys, spellings, strict=True):
        kind = config.schema.entity_of(entity.name)
        names[own] = f"the {kind} that ends in {shown(values[-1][-_SHOWN_OF_A_KEY:])}"
        # What is found under either spelling is found.
        if not unmatched.issuperset(others):
            unmatched.discard(own)
        if listed.intersection(others):
            listed.add(own)
    unmatched, listed = unmatched & names.keys(), listed & names.keys()
    lines = [
        f"Nothing matched {name}: check its spelling"
        for each, name in names.items()
        if each in unmatched
    ]
    lines += (f"Erasing takes {names[each]} off the lists" for each in sorted(listed))
    if unmatched:
        lines.append("The erasure is logged all the same, for records that are still in Kafka")
    if len(unmatched) < len(names):
        lines.append(
            "The trainer erases the records before its next step. "
            "`streamtrain status` shows an erasure until that is done"
        )
    return lines


def _listed(logs: StoreLogs, action: actions.Erased) -> set[int]:
    listings = logs.commits.state.controls.listings
    hashes = (key.hash for key in action.keys)
    return {each for each in hashes if any(np.uint64(each) in of.keys for of in listings)}


def _unmatched(
    config: Config, logs: StoreLogs, action: actions.Erased, listed: set[int]
) -> set[int]:
    """The hashes that no list or part has. It reads only until each has been met."""
    left = {*action.ids, *(key.hash for key in action.keys)} - listed
    workers = Workers(logs.store, micros(config.window.size), Schema.of(config))
    damaged: set[str] = set()
    while True:
        state = replace(logs.commits.state, erasures=Erasures().after(action))
        draft = Draft(config, workers, state, logs.ingest.state, set(damaged))
        for part in parts_of():
            # Only dead letters need the registry, and the trainer will wait for it.
            with suppress(SchemaRegistryError):
                for found in part.find(draft):
                    if not (left := left - found.match.named):
                        return left
        if draft.damaged == damaged:
            return left
        damaged = draft.damaged  # the trainer may only have merged these away
        logs.refresh()
