"""The decider that looks keys up among those that are blocked or allowed."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from streamtrain.decisions.actions import ACTIONS, strength
from streamtrain.decisions.contract import NO_RULING, Decider, Payments, Ruling
from streamtrain.records.aggregates import KeyFields
from streamtrain.records.fields import Fields
from streamtrain.records.hashing import KeyHasher
from streamtrain.records.kept_fields import key_value
from streamtrain.records.key_spelling import Prefix, address_in, ranges_around
from streamtrain.store.commits.listings import Listing


class Lists(Decider):
    def __init__(self, listings: Iterable[Listing], hasher: KeyHasher) -> None:
        by_fields = defaultdict(list)
        for listing in listings:
            for fields in listing.all_fields:
                by_fields[fields].append(listing)
        self._indexes = [_SortedListings(fields, own, hasher) for fields, own in by_fields.items()]
        self.fields = tuple(dict.fromkeys(name for fields in by_fields for name in fields))

    def decide(self, payments: Payments, so_far: Sequence[Ruling]) -> list[Ruling]:
        return list(map(self._ruling, payments.fields, payments.sent_at))

    def listings_of(self, fields: Fields, moment: int) -> list[Listing]:
        named = (listing for index in self._indexes for listing in index.listings_of(fields))
        return [listing for listing in named if listing.covers(moment)]

    def _ruling(self, fields: Fields, moment: int) -> Ruling:
        rulings = (
            Ruling.of(ACTIONS.index(listing.action), listing.control)
            for listing in self.listings_of(fields, moment)
        )
        return max(rulings, key=lambda ruling: strength(ruling.action), default=NO_RULING)


class _SortedListings:
    """The listings whose keys have the same fields. It takes 12 bytes a key."""

    def __init__(self, fields: KeyFields, listings: list[Listing], hasher: KeyHasher) -> None:
        self._fields = fields
        self._listings = listings
        self._hasher = hasher
        self._prefixes = sorted({prefix for listing in listings for prefix in listing.prefixes})
        keys = np.frombuffer(b"".join(listing.hashes for listing in listings), np.uint64)
        sizes = [len(listing.keys) for listing in listings]
        owners = np.repeat(np.arange(len(listings), dtype=np.uint32), sizes)
        order = np.argsort(keys, kind="stable")
        self._keys = keys[order].data
        self._owners = owners[order].data

    def listings_of(self, fields: Fields) -> Iterator[Listing]:
        values = [key_value(fields.get(name)) for name in self._fields]
        for key in hashes_sought(values, self._prefixes, self._hasher):
            at = bisect_left(self._keys, key)
            while at < len(self._keys) and self._keys[at] == key:
                yield self._listings[self._owners[at]]
                at += 1


def hashes_sought(
    values: Sequence[str | None], prefixes: Sequence[Prefix], hasher: KeyHasher
) -> Sequence[int]:
    """All that a key may be listed under: each spelling, and each range of these sizes."""
    own = hasher.of_each_spelling(values)
    address = address_in(values[0]) if prefixes and values[0] else None
    if address is None or address.is_unspecified:
        return own
    return [*own, *(hasher.of_values([text]) for text in ranges_around(address, prefixes))]
