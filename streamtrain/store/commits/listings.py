"""The keys that are blocked or allowed, and how listing, unlisting and erasing change them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from streamtrain.records.aggregates import KeyFields
from streamtrain.records.entities import Entity, same_entity
from streamtrain.records.key_spelling import Prefix
from streamtrain.records.keys import Keys
from streamtrain.records.times import DAY, NEVER
from streamtrain.store.commits.actions import Listed

MAX_KEYS = 5_000_000
"""Of keys that are listed, and again of those whose time on a list has ended."""
_REMEMBERED = 400 * DAY
_PERIODS_KEPT = 30


class Listing(msgspec.Struct, frozen=True, omit_defaults=True):
    """Keys that share their past on a list. Its times, like a rule set's, are by the wall clock."""

    entity: str
    fields: KeyFields
    action: Literal["allow", "block"]
    hashes: bytes
    since: int
    until: int
    note: str
    by: str = ""
    earlier: tuple[tuple[int, int], ...] = ()
    """The periods for which they were listed before."""
    prefixes: tuple[Prefix, ...] = ()
    """The sizes of the ranges of addresses that may be among them."""
    former_fields: tuple[KeyFields, ...] = ()
    """What the key's fields were called before. Older records and clients have those names."""

    @property
    def keys(self) -> Keys:
        return np.frombuffer(self.hashes, "<u8")

    @property
    def control(self) -> str:
        """Its list's name in answers and metrics."""
        return f"list:{self.entity}"

    @property
    def all_fields(self) -> tuple[KeyFields, ...]:
        return (self.fields, *self.former_fields)

    def covers(self, moment: int) -> bool:
        if self.since <= moment < self.until:
            return True
        return any(since <= moment < until for since, until in self.earlier)

    def overlaps(self, first: int, last: int) -> bool:
        periods = (*self.earlier, (self.since, self.until))
        return any(since <= last and first < until for since, until in periods)

    def following(self, entities: Sequence[Entity]) -> "Listing":
        """Under the names that a config has for its entity and its fields."""
        own = Entity(self.entity, self.fields)
        renamed = same_entity(own, entities)
        if renamed is None or renamed == own or len(renamed.fields) != len(own.fields):
            return self
        former = tuple(fields for fields in self.all_fields if fields != renamed.fields)
        return replace(self, entity=renamed.name, fields=renamed.fields, former_fields=former)


def after_listing(listings: Iterable[Listing], entry: Listed, now: int) -> tuple[Listing, ...]:
    keys = np.sort(np.frombuffer(entry.hashes, "<u8"))
    if entry.action is None or entry.replaces:
        listings = _unlisted(listings, entry, keys, now)
    if entry.action:
        listings = _listed(list(listings), entry, keys, now)
    return _merged(_remembered(list(listings), now))


def after_erasing(listings: Iterable[Listing], keys: Keys) -> tuple[Listing, ...]:
    rests = (_split(listing, np.sort(keys))[1] for listing in listings)
    return tuple(rest for rest in rests if rest.hashes)


def _unlisted(
    listings: Iterable[Listing], entry: Listed, keys: Keys, now: int
) -> Iterator[Listing]:
    for listing in listings:
        # The command's config may have renamed a field that the trainer's has not yet.
        fields = listing.following([Entity(entry.entity, entry.fields)]).all_fields
        is_meant = entry.fields in fields and entry.action in (None, listing.action)
        if is_meant and listing.until > now:
            named, rest = _split(listing, keys)
            yield from (rest, replace(named, until=now))
        else:
            yield listing


def _listed(listings: list[Listing], entry: Listed, keys: Keys, now: int) -> Iterator[Listing]:
    """A key stays in one listing, and listing it again never shortens its time."""
    assert entry.action is not None
    until = NEVER if entry.duration is None else now + entry.duration
    for listing in sorted(listings, key=lambda each: -each.until):
        if (listing.fields, listing.action) != (entry.fields, entry.action):
            yield listing
            continue
        named, rest = _split(listing, keys)
        if named.hashes:
            keys = np.delete(keys, np.searchsorted(keys, named.keys))
        if listing.until >= until or not named.hashes:
            yield listing
            continue
        if listing.until <= now:
            earlier = (*listing.earlier, (listing.since, listing.until))[-_PERIODS_KEPT:]
            named = replace(named, since=now, earlier=earlier)
        yield from (rest, replace(named, until=until, note=entry.note, by=entry.by))
    yield Listing(
        entity=entry.entity,
        fields=entry.fields,
        action=entry.action,
        hashes=keys.tobytes(),
        since=now,
        until=until,
        note=entry.note,
        by=entry.by,
        prefixes=entry.prefixes,
    )


def _split(listing: Listing, in_order: Keys) -> tuple[Listing, Listing]:
    """Those of its keys that are among these, and the rest."""
    is_named: NDArray[np.bool_] = np.zeros(0, bool)
    # One key that it lacks is by far the commonest.
    if len(in_order) > 1 or (len(in_order) and in_order.tobytes() in listing.hashes):
        places = np.searchsorted(in_order[:-1], listing.keys)
        is_named = in_order[places] == listing.keys
    if not is_named.any():
        return replace(listing, hashes=b""), listing
    named, rest = listing.keys[is_named], listing.keys[~is_named]
    return replace(listing, hashes=named.tobytes()), replace(listing, hashes=rest.tobytes())


def _remembered(listings: list[Listing], now: int) -> Iterator[Listing]:
    """Those that have ended are kept for `explain`, the latest first."""
    room = MAX_KEYS
    for listing in sorted(listings, key=lambda each: -each.until):
        if listing.until <= now:
            room -= len(listing.keys)
        if listing.until > now or (room >= 0 and listing.until > now - _REMEMBERED):
            yield listing


def _merged(listings: Iterable[Listing]) -> tuple[Listing, ...]:
    """In the order in which they began."""
    parts: dict[Listing, list[bytes]] = defaultdict(list)
    for listing in listings:
        if listing.hashes:
            parts[replace(listing, hashes=b"")].append(listing.hashes)
    whole = (replace(listing, hashes=b"".join(hashes)) for listing, hashes in parts.items())
    return tuple(sorted(whole, key=lambda listing: listing.since))
