"""The work of `block`, `allow`, `unlist` and `lists`. Only keyed hashes reach the store."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Literal

import msgspec
import numpy as np

from connectors.errors import StreamtrainError, UsageError
from streamtrain.batch.chosen_keys import ChosenKeys, HashedKeys, entities_named
from streamtrain.batch.traffic_share import traffic_share
from streamtrain.config.settings import Config
from streamtrain.config.types import parse_duration
from streamtrain.decisions.lists import Lists
from streamtrain.errors import LargeBlock
from streamtrain.records.entities import Entity
from streamtrain.records.hashing import KeyHasher
from streamtrain.records.key_sets import distinct, is_among
from streamtrain.records.keys import Keys
from streamtrain.records.schema import Schema
from streamtrain.records.times import NEVER, iso, micros, now
from streamtrain.registry import operations
from streamtrain.store.backends import open_store
from streamtrain.store.commits import listings
from streamtrain.store.commits.actions import Listed
from streamtrain.store.commits.listings import Listing
from streamtrain.store.commits.log import CommitState
from streamtrain.store.logs import StoreLogs

_KEYS_SHOWN = 20
_SHARE_SHOWN = 0.01


class ListedKeys(msgspec.Struct, frozen=True):
    entity: str
    action: str
    keys: int
    hashes: list[str]
    """Of the first few."""
    since: str
    until: str | None
    note: str
    by: str | None


def change_list(
    config: Config,
    chosen: ChosenKeys,
    action: Literal["allow", "block"] | None,
    duration: str | None = None,
    note: str = "",
    force: bool = False,
) -> list[str]:
    """None takes the keys off both lists. Says what was done."""
    term = _term(duration)
    chosen = replace(chosen, note=note)
    ways = (chosen.key is not None, chosen.record_id, chosen.file, chosen.every, chosen.hashes)
    if sum(map(bool, ways)) != 1:
        raise UsageError(
            "give the key in exactly one way: --entity NAME=KEY, --of ID or --keys FILE"
        )
    logs = StoreLogs(open_store(config.store))
    hasher = KeyHasher(logs.require_secret(), config.schema.placeholders)
    roles = config.schema.roles_of(chosen.name)
    if len(roles) > 1 and chosen.record_id:
        raise UsageError(
            f"--of: a record has a {chosen.name} in each role; name one, such as {roles[0]}"
        )
    if action is None:
        return _unlist_in_roles(config, chosen, hasher, logs, note)
    entities = entities_named(config, chosen.name)
    checked = [_entry(config, chosen, each, action, term, force, logs) for each in entities]
    lines = []
    for entry, remarks in checked:
        lines += [operations.act(logs.store, partial(_within_the_limit, entry), note), *remarks]
    return lines


def _entry(
    config: Config,
    chosen: ChosenKeys,
    entity: Entity,
    action: Literal["allow", "block"],
    term: int | None,
    force: bool,
    logs: StoreLogs,
) -> tuple[Listed, list[str]]:
    """With remarks for the operator."""
    hasher = KeyHasher(logs.require_secret(), config.schema.placeholders)
    hashed = chosen.hashed(entity, config, logs, hasher)
    _check_has_keys(hashed, chosen)
    entry = Listed(
        entity.name,
        entity.fields,
        hashed.keys.astype("<u8").tobytes(),
        action,
        term,
        prefixes=tuple(sorted(hashed.prefixes)),
    )
    remarks = list(_remarks(entry, hashed, _in_force(config, logs)))
    if action == "block":
        [alone] = listings.after_listing((), entry, now())
        share = logs.reading(partial(traffic_share, alone, hasher))
        if share.is_large and not force:
            raise LargeBlock(f"that would block {share}: pass --force if you mean it")
        remarks += [f"That is {share}"] * (share.share >= _SHARE_SHOWN)
    return entry, remarks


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
            each.by or None,
        )
        for each in _in_force(config, StoreLogs(open_store(config.store)))
    ]


def _term(duration: str | None) -> int | None:
    try:
        term = None if duration is None else micros(parse_duration(duration))
    except ValueError as error:
        raise UsageError(f"--for: {error}") from None
    if term == 0:
        raise UsageError("--for: give a time above 0, or leave it out to list the key for good")
    return term


def _check_has_keys(hashed: HashedKeys, chosen: ChosenKeys) -> None:
    if len(hashed.keys):
        return
    if hashed.placeholders:
        raise UsageError(
            f'that {chosen.name} is a word for "none", which every payment without one shares: '
            "to stop such payments, write a rule that compares the field with null"
        )
    raise UsageError(f"--keys: {chosen.file} is empty; write one key on each line")


def _within_the_limit(entry: Listed, state: CommitState) -> Listed:
    moment = now()
    after = state.controls.after(entry, moment).listings_at(moment)
    if sum(len(each.keys) for each in after) > listings.MAX_KEYS:
        most = listings.MAX_KEYS
        raise UsageError(f"the lists would have over {most:,} keys: take some off first")
    return entry


def _remarks(entry: Listed, hashed: HashedKeys, in_force: list[Listing]) -> Iterator[str]:
    own = [listing for listing in in_force if entry.fields in listing.all_fields]
    until = NEVER if entry.duration is None else now() + entry.duration
    longer = [each for each in own if each.action == entry.action and each.until > until]
    if count := len(_listed_among(hashed.keys, longer)):
        yield f"Keys that are already {entry.action}ed for longer, and stay so: {count:,}"
    allowed = [listing for listing in own if listing.action == "allow"]
    if entry.action == "block" and len(_listed_among(hashed.keys, allowed)):
        yield "It is also allowed, and that wins: to block it, unlist it and then block it again"
    if hashed.placeholders:
        yield f'Keys left out, as placeholders such as "unknown": {hashed.placeholders:,}'


def _unlist_in_roles(
    config: Config, chosen: ChosenKeys, hasher: KeyHasher, logs: StoreLogs, note: str
) -> list[str]:
    lines = []
    for role in config.schema.roles_of(chosen.name) or [chosen.name]:
        own = replace(chosen, entity=role + chosen.entity.removeprefix(chosen.name))
        lines += _unlist(config, own, hasher, logs, note)
    if not lines:
        raise StreamtrainError(f"that {chosen.name} is on no list: check its spelling")
    return lines


def _unlist(
    config: Config, chosen: ChosenKeys, hasher: KeyHasher, logs: StoreLogs, note: str
) -> list[str]:
    """An entity's key may have had other fields when some were listed, or have left the config."""
    own = [each for each in _in_force(config, logs) if each.entity == chosen.name]
    entities = list(dict.fromkeys(Entity(chosen.name, each.fields) for each in own))
    if chosen.name in config.schema.keys or not own:
        [current] = entities_named(config, chosen.name)
        entities = list(dict.fromkeys((current, *entities)))
    written = _as_written(chosen, entities)
    lines = []
    for entity in entities:
        in_force = [each for each in own if each.fields == entity.fields]
        if chosen.every:
            keys = _all_keys(in_force)
        elif chosen.hashes:
            keys = _listed_among(np.array(chosen.hashes, np.uint64), in_force)
        elif set(entity.fields) <= set(written.fields):
            places = [written.fields.index(name) for name in entity.fields]
            parts = ([key[at] for at in places] for key in chosen.values(written, config, logs))
            keys = _listed_among(HashedKeys.of(parts, hasher, to_unlist=True).keys, in_force)
        else:
            continue
        if len(keys):
            entry = Listed(entity.name, entity.fields, keys.astype("<u8").tobytes(), None)
            lines.append(operations.act(logs.store, lambda _, entry=entry: entry, note))  # type: ignore[misc]
    if chosen.key is not None:
        [values] = chosen.values(written, config, logs)
        fields = dict(zip(written.fields, values, strict=True))
        left = Lists(_in_force(config, StoreLogs(logs.store)), hasher).listings_of(fields, now())
        if any(listing.prefixes for listing in left):
            advice = "it is within a listed range: unlist that, or `allow` this address"
            if not lines:
                raise StreamtrainError(advice)
            lines.append(advice.capitalize())
    return lines


def _as_written(chosen: ChosenKeys, entities: list[Entity]) -> Entity:
    """The first that has as many fields as the key has values."""
    count = (chosen.key or "").count(",") + 1
    fitting = (each for each in entities if len(each.fields) == count and chosen.key is not None)
    return next(fitting, entities[0])


def _all_keys(own: list[Listing]) -> Keys:
    return distinct(np.empty(0, np.uint64), *(listing.keys for listing in own))


def _listed_among(keys: Keys, own: list[Listing]) -> Keys:
    listed = np.frombuffer(b"".join(listing.hashes for listing in own), "<u8")
    return distinct(listed[is_among(listed, keys)])


def _in_force(config: Config, logs: StoreLogs) -> list[Listing]:
    entities = Schema.of(config).entities
    return [each.following(entities) for each in logs.commits.state.controls.listings_at(now())]
