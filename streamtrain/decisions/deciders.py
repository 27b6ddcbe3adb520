"""The one list of what comes before the model, in the order in which each is asked."""

from streamtrain.decisions.contract import Decider
from streamtrain.decisions.lists import Lists
from streamtrain.records.hashing import KeyHasher
from streamtrain.records.schema import Schema
from streamtrain.store.commits.controls import Controls


def control_deciders(
    controls: Controls, schema: Schema, secret: bytes, first: int, last: int
) -> list[Decider]:
    """For payments that were sent from `first` through `last`. Empty if nothing was in force."""
    deciders: list[Decider] = []
    listings = [each for each in controls.listings if each.overlaps(first, last)]
    if listings:
        followed = (listing.following(schema.entities) for listing in listings)
        deciders.append(Lists(followed, KeyHasher(secret, schema.placeholders)))
    rule_sets = controls.rule_sets_during(first, last)
    if any(each.rules for each in rule_sets):
        # Only a store with rules should pay for importing CEL.
        from streamtrain.decisions.rules import Rules

        deciders.append(Rules(rule_sets, schema))
    return deciders
