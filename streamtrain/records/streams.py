"""A further stream of events, as the parser reads it."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from streamtrain.config.settings import Config
from streamtrain.config.streams import StreamSettings
from streamtrain.config.types import Envelope, TimeUnit
from streamtrain.records.aggregates import KeyFields, Measure, source_of


class SharedKey(NamedTuple):
    """One entity's key, as payments have it and as a stream's events do."""

    in_payments: KeyFields
    own: KeyFields


class Stream(msgspec.Struct, frozen=True):
    name: str
    topic: str | None
    time: str | tuple[str, ...]
    id: str | None
    payment: str | None
    keys: tuple[SharedKey, ...]
    """Empty if it follows a payment."""
    outcome_observed: str | None
    served_action: str | None
    envelope: Envelope
    spelling: tuple[TimeUnit | None, str | None, str | None]
    """The unit, origin and format of its times."""
    zone: str | None = None

    @classmethod
    def of(cls, given: StreamSettings, config: Config, measures: Sequence[Measure]) -> "Stream":
        schema = config.schema
        spelling = (given.time_unit, given.time_origin, given.time_format)
        if not any(spelling):
            spelling = (schema.time_unit, schema.time_origin, schema.time_format)
        return cls(
            name=given.name,
            topic=given.topic,
            time=given.time or schema.time,
            id=given.id,
            payment=given.payment,
            keys=() if given.payment else _shared_keys(given, config, measures),
            outcome_observed=given.outcome_observed,
            served_action=given.served_action,
            envelope=given.envelope,
            spelling=spelling,
            zone=given.time_zone or schema.time_zone,
        )

    @property
    def source(self) -> str:
        return source_of(self.name)

    @property
    def own_keys(self) -> tuple[KeyFields, ...]:
        return tuple(sorted({key.own for key in self.keys}))


def _shared_keys(
    given: StreamSettings, config: Config, measures: Sequence[Measure]
) -> tuple[SharedKey, ...]:
    schema = config.schema
    keys = [
        SharedKey(schema.keys[role], fields)
        for name, fields in given.entities.items()
        for role in schema.roles_of(schema.entity_of(name))
    ]
    # An aggregate may read an entity's key that the stream does not list. It must be erasable.
    read = {name for own in measures if own.source == source_of(given.name) for name in own.fields}
    listed = {key.own for key in keys}
    unlisted = (key for key in schema.keys.values() if read.issuperset(key) and key not in listed)
    return tuple(dict.fromkeys((*keys, *(SharedKey(key, key) for key in unlisted))))
