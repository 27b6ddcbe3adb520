"""All that `find` and a key's page say of a key."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import msgspec

from connectors.errors import UsageError
from streamtrain.batch.chosen_keys import ChosenKeys, entities_named
from streamtrain.config.settings import Config
from streamtrain.investigation.keys import EntityKey, fields_of, latest_events, sources_of
from streamtrain.investigation.links import (
    KeyLink,
    SharedEvents,
    fraud_counts,
    key_text,
    links_of,
    shared_events,
)
from streamtrain.investigation.listed import KeyListings
from streamtrain.investigation.originals import LoggedEvent, Originals
from streamtrain.investigation.timeline import Cursor, ShownEvent, page_of_events, shown_events
from streamtrain.investigation.view import StoreView
from streamtrain.store.backends import open_store
from streamtrain.store.logs import StoreLogs


class KeyReport(msgspec.Struct, frozen=True):
    entity: str
    key: str | None
    hash: str
    listed: str | None
    frauds: int
    events: list[ShownEvent]
    has_older_events: bool
    links: list[KeyLink]
    link_count: int


@dataclass(frozen=True)
class KeyIdentity:
    """What a key's latest events say of it."""

    key: EntityKey
    values: tuple[str, ...] | None
    """None if no row that is kept has it."""
    last_seen: int | None

    @property
    def text(self) -> str | None:
        return key_text(self.values)


def identities_of(view: StoreView, keys: Sequence[EntityKey]) -> list[KeyIdentity]:
    sources = [source for source in sources_of(view) if not source.follows]
    latest = [
        [
            LoggedEvent(source, record)
            for source in sources
            for record in latest_events(view, source, key, 1)
        ]
        for key in keys
    ]
    originals = Originals(view, [event for events in latest for event in events])
    identities = []
    for key, events in zip(keys, latest, strict=True):
        spellings = (
            originals.key_values(event, fields)
            for event in events
            for fields in fields_of(view, event.source, key.entity)
            if event.record["keys"][event.source.keys.index(fields)] == key.hash
        )
        last_seen = max((event.time for event in events), default=None)
        identities.append(KeyIdentity(key, next(filter(None, spellings), None), last_seen))
    return identities


def key_report(
    view: StoreView,
    identity: KeyIdentity,
    events: Sequence[LoggedEvent],
    has_older_events: bool,
    shared: Sequence[SharedEvents],
    links_shown: slice,
) -> KeyReport:
    key = identity.key
    originals = Originals(view, [*events, *(each.latest for each in shared[links_shown])])
    return KeyReport(
        entity=key.entity,
        key=identity.text,
        hash=key.hash_text,
        listed=KeyListings(view).action_for(key, identity.values),
        frauds=fraud_counts(view, [key])[key],
        events=shown_events(view, events, originals),
        has_older_events=has_older_events,
        links=links_of(view, shared[links_shown], originals),
        link_count=len(shared),
    )


def find_key(config: Config, chosen: ChosenKeys, limit: int) -> KeyReport:
    """The `find` command's work. `limit` is of events, and again of links."""
    [role, *others] = entities_named(config, chosen.name)
    if (chosen.key is None) == (chosen.record_id is None):
        raise UsageError("give either --entity NAME=KEY, or --entity NAME and --of ID")
    if others and chosen.record_id:
        raise UsageError(
            f"--of: a record has a {chosen.name} in each role; name one, such as {role.name}"
        )
    logs = StoreLogs(open_store(config.store))
    logs.require_secret()
    [values] = chosen.values(role, config, logs)
    entity = config.schema.entity_of(role.name)
    return logs.reading(partial(_found, config, entity, values, limit))


def _found(
    config: Config, entity: str, values: list[str], limit: int, logs: StoreLogs
) -> KeyReport:
    view = StoreView(config, logs)
    key = EntityKey(entity, view.hasher.of_key(values))
    if not key.hash:
        raise UsageError(f'that {entity} is a word for "none", so it is not tracked as a key')
    events, older = page_of_events(view, key, limit, Cursor())
    identity = KeyIdentity(key, tuple(values), events[0].time if events else None)
    return key_report(view, identity, events, bool(older), shared_events(view, key), slice(limit))
