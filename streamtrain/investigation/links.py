"""The keys that one key's events share with it, such as the cards that a device has used."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from streamtrain.investigation.keys import (
    EntityKey,
    entities_in,
    fields_of,
    frauds_among,
    labels_of,
    latest_events,
    sources_of,
)
from streamtrain.investigation.listed import KeyListings
from streamtrain.investigation.originals import LoggedEvent, Originals
from streamtrain.investigation.view import StoreView
from streamtrain.records.aggregates import PAYMENTS, KeyFields
from streamtrain.records.hashing import NO_KEY
from streamtrain.records.key_sets import firsts, is_among
from streamtrain.records.key_spelling import canonical
from streamtrain.records.masking import masked
from streamtrain.records.times import EARLIEST, NEVER, iso
from streamtrain.store.sorted_files import Records

LINKED_EVENTS = 10_000
"""Links are from this many of a key's latest events in each stream."""


class SharedEvents(NamedTuple):
    key: EntityKey
    events: int
    frauds: int
    latest: LoggedEvent
    fields: KeyFields
    """Those in which the latest has the key."""


class KeyLink(msgspec.Struct, frozen=True):
    entity: str
    key: str | None
    """With card numbers masked. None once the rows that had it have passed out of retention."""
    hash: str
    events: int
    """With the next two, of the events that have both keys."""
    shared_frauds: int
    last_seen: str
    frauds: int
    """All of the linked key's own."""
    listed: str | None
    payment: str | None
    """The id of the latest payment with both, if that was the latest event."""


def shared_events(
    view: StoreView, key: EntityKey, start: int = EARLIEST, end: int = NEVER
) -> list[SharedEvents]:
    """The keys with the most frauds in common first, and then those with the most events."""
    sources = [source for source in sources_of(view) if not source.follows]
    if not sources:
        return []
    frauds = frauds_among(view, labels_of(view, key.entity, [key.hash]))
    shared: dict[EntityKey, SharedEvents] = {}
    for source in sources:
        events = latest_events(view, source, key, LINKED_EVENTS, start, end)
        is_fraud = is_among(events["key"], frauds) & (source.name == PAYMENTS)
        for fields, entity in entities_in(view, source).items():
            hashes = events["keys"][:, source.keys.index(fields)]
            for other, place, count, own_frauds in _counted(hashes, is_fraud):
                linked, latest = EntityKey(entity, other), LoggedEvent(source, events[place])
                own = SharedEvents(linked, count, own_frauds, latest, fields)
                shared[linked] = _together(shared[linked], own) if linked in shared else own
    shared.pop(key, None)
    return sorted(shared.values(), key=lambda each: (-each.frauds, -each.events))


def _counted(hashes: Records, is_fraud: Records) -> Iterator[tuple[int, int, int, int]]:
    """Each hash in order of its first place, with that place, its count and its frauds."""
    others, places, inverse, counts = np.unique(hashes, True, True, True)
    frauds = np.bincount(inverse, is_fraud, len(others)).astype(int)
    order = np.argsort(places)
    order = order[others[order] != NO_KEY]
    columns = (column[order].tolist() for column in (others, places, counts, frauds))
    return zip(*columns, strict=True)


def _together(first: SharedEvents, second: SharedEvents) -> SharedEvents:
    later = max(first, second, key=lambda each: each.latest.time)
    return later._replace(events=first.events + second.events, frauds=first.frauds + second.frauds)


def links_of(
    view: StoreView, shared: Sequence[SharedEvents], originals: Originals
) -> list[KeyLink]:
    """`originals` must be of each one's latest event."""
    frauds, listings = fraud_counts(view, [each.key for each in shared]), KeyListings(view)
    links = []
    for each in shared:
        values = originals.key_values(each.latest, each.fields)
        links.append(
            KeyLink(
                entity=each.key.entity,
                key=key_text(values),
                hash=each.key.hash_text,
                events=each.events,
                shared_frauds=each.frauds,
                last_seen=iso(each.latest.time),
                frauds=frauds[each.key],
                listed=listings.action_for(each.key, values),
                payment=originals.payment_id(each.latest),
            )
        )
    return links


def fraud_counts(view: StoreView, keys: Sequence[EntityKey]) -> Counter[EntityKey]:
    counts: Counter[EntityKey] = Counter()
    if view.layout is None:
        return counts
    source = view.layout.log.labels
    for entity in {key.entity for key in keys}:
        labels = labels_of(view, entity, [key.hash for key in keys if key.entity == entity])
        frauds = labels[is_among(labels["key"], frauds_among(view, labels))]
        frauds = frauds[firsts(frauds["key"].copy())]
        roles = [source.keys.index(fields) for fields in fields_of(view, source, entity)]
        hashes = np.sort(frauds["keys"][:, roles], axis=1)
        # A payment with one key in two roles is one fraud.
        hashes[:, 1:][hashes[:, 1:] == hashes[:, :-1]] = NO_KEY
        distinct, own = (column.tolist() for column in np.unique(hashes, return_counts=True))
        counts.update({EntityKey(entity, each): n for each, n in zip(distinct, own, strict=True)})
    return counts


def key_text(values: Sequence[str] | None) -> str | None:
    """As people are shown it."""
    return None if values is None else ",".join(masked(canonical(value)) for value in values)
