"""Says which lists a key is on."""

from collections.abc import Sequence

import numpy as np

from streamtrain.decisions.actions import ACTIONS, strength
from streamtrain.decisions.lists import hashes_sought
from streamtrain.investigation.keys import EntityKey
from streamtrain.investigation.view import StoreView
from streamtrain.records.times import now
from streamtrain.store.commits.listings import Listing


class KeyListings:
    """Of the listings that are in force. Without a key's values, it cannot tell of ranges."""

    def __init__(self, view: StoreView) -> None:
        self._hasher = view.hasher
        self._entity_of = view.config.schema.entity_of
        in_force = view.state.controls.listings_at(now())
        self.in_force = [listing.following(view.schema.entities) for listing in in_force]

    def of_key(self, key: EntityKey, values: Sequence[str] | None) -> list[Listing]:
        listings = []
        for listing in self.in_force:
            if self._entity_of(listing.entity) == key.entity:
                sought = hashes_sought(values, listing.prefixes, self._hasher) if values else ()
                if any(np.uint64(each) in listing.keys for each in {key.hash, *sought}):
                    listings.append(listing)
        return listings

    def action_for(self, key: EntityKey, values: Sequence[str] | None) -> str | None:
        actions = (listing.action for listing in self.of_key(key, values))
        return max(actions, key=lambda name: strength(ACTIONS.index(name)), default=None)
