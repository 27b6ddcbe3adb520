"""Reads one key's events from the key index, the latest first, however many it has."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamtrain.batch.chosen_keys import keys_named
from streamtrain.features.aggregates.key_index import KeyIndex, has_any
from streamtrain.investigation.view import StoreView
from streamtrain.labels.standing import standing
from streamtrain.records.aggregates import KeyFields
from streamtrain.records.keys import Keys
from streamtrain.records.times import EARLIEST, NEVER
from streamtrain.store.activity import Source
from streamtrain.store.events import EVENT, as_type
from streamtrain.store.sorted_files import Records


class EntityKey(NamedTuple):
    """As the store knows it. It stands for the key in each of its entity's roles."""

    entity: str
    hash: int

    @classmethod
    def of(cls, view: StoreView, given: str) -> "EntityKey":
        """From NAME=KEY."""
        [(role, values), *_] = keys_named(view.config, given)
        return cls(view.config.schema.entity_of(role.name), view.hasher.of_key(values))

    @property
    def hash_text(self) -> str:
        return f"{self.hash:016x}"


def sources_of(view: StoreView) -> list[Source]:
    """The payments, and those of the config's streams that the event log has."""
    if view.layout is None:
        return []
    log, wanted = view.layout.log, {stream.source for stream in view.schema.streams}
    return [log.payments, *(source for source in log.streams if source.name in wanted)]


def entities_in(view: StoreView, source: Source) -> dict[KeyFields, str]:
    """For each of a source's keys, the name of its entity."""
    settings = view.config.schema
    in_payments = {fields: settings.entity_of(role) for role, fields in settings.keys.items()}
    theirs = {key.own: key.in_payments for key in source.shared}
    known = ((own, in_payments.get(theirs.get(own, own))) for own in source.keys)
    return {own: entity for own, entity in known if entity}


def fields_of(view: StoreView, source: Source, entity: str) -> list[KeyFields]:
    return [fields for fields, name in entities_in(view, source).items() if name == entity]


def latest_events(
    view: StoreView,
    source: Source,
    key: EntityKey,
    count: int,
    start: int = EARLIEST,
    end: int = NEVER,
) -> Records:
    """Up to `count` of those from `start` through `end`, newest first, always in one order."""
    hashes = np.array([key.hash], np.uint64)
    events = _events_of(view, source, key.entity, hashes, count, start, end)
    names = [name for name in ("identity", "key", "time") if name in (events.dtype.names or ())]
    return events[np.lexsort([events[name] for name in names])[::-1][:count]]


def labels_of(view: StoreView, entity: str, hashes: Sequence[int]) -> Records:
    """Every fraud report of these keys, and what has reversed any."""
    assert view.layout is not None
    keys = np.array(hashes, np.uint64)
    return _events_of(view, view.layout.log.labels, entity, keys, NEVER, EARLIEST, NEVER)


def frauds_among(view: StoreView, labels: Records) -> Keys:
    """The hashed ids of the payments that stand as frauds."""
    assert view.layout is not None
    latest = standing(as_type(labels, EVENT), view.layout.log.feeds)
    return np.asarray(latest["key"][latest["label"] == 1])


def _events_of(
    view: StoreView, source: Source, entity: str, hashes: Keys, count: int, start: int, end: int
) -> Records:
    """At least the latest `count`. It reads the files with the latest events first, and stops."""
    assert view.layout is not None
    log, roles = view.event_log, fields_of(view, source, entity)
    events = log.joined(source.name, [])
    for at, by in enumerate(roles):
        # An event with the key in two roles counts under the first.
        earlier_roles = dict.fromkeys(roles[:at], hashes)
        index = KeyIndex.of(log, source.name, by)
        for listed in (None, *sorted(index.files, key=lambda each: -each.latest)):
            if listed is None:
                recent = view.unindexed_events(source.name)
                more = recent[has_any(source, {by: hashes}, recent)]
            elif listed.latest >= start and listed.earliest <= end:
                more = index.find(hashes, [listed])
            else:
                continue
            if not len(more):
                continue
            is_wanted = (start <= more["time"]) & (more["time"] <= end)
            more = view.admitted(more[is_wanted & ~has_any(source, earlier_roles, more)], source)
            events = log.joined(source.name, [events, more])
            if len(events) >= count:
                start = int(np.partition(events["time"], -count)[-count])
                events = events[events["time"] >= start]
    return events
