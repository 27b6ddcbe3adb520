"""Entities, such as a card or a device, and the columns that their activity gives."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple, Self

import msgspec

from streamtrain.config.activity import key_in
from streamtrain.config.presets import (
    FAMILIES,
    MET,
    MET_REVERSED,
    NEW_PARTNERS,
    PAIRS,
    SHARE,
    WITH_THE_LABEL_DELAY,
)
from streamtrain.config.settings import Config
from streamtrain.records.aggregates import (
    PAYMENTS,
    Aggregate,
    Figure,
    KeyFields,
    Measure,
    Timing,
    source_of,
)
from streamtrain.records.times import micros

DECLARED = "declared"
"""The family of the columns that a config declares."""


class Entity(msgspec.Struct, frozen=True):
    """Each role of an entity that has several is one of these."""

    name: str
    fields: KeyFields

    @property
    def key_column(self) -> str:
        """Has its key's hash, by which a sampled row can be erased."""
        return f"{self.name}: key"


class Declared(NamedTuple):
    name: str
    by: KeyFields
    """The fields of a payment that have the key."""
    aggregate: Aggregate
    has_a_share: bool = False


class Definitions(msgspec.Struct, frozen=True, omit_defaults=True):
    """All that defines activity's columns, besides the entities."""

    timing: Timing | None = None
    roles: tuple[tuple[Entity, ...], ...] = ()
    """For each entity that has several."""
    declared: tuple[Declared, ...] = ()
    measures: tuple[Measure, ...] = ()

    @classmethod
    def of(cls, config: Config) -> Self:
        schema = config.schema
        # A row never sees itself, so there is always some lag.
        timing = Timing(max(micros(config.activity.lag), 1), micros(config.window.label_delay))
        streams = {stream.name: stream for stream in config.streams}
        declared, measures = [], []
        for each in config.activity.aggregates:
            stream, source = streams.get(each.stream or ""), source_of(each.stream)
            measure = Measure(source, *each.expressions(schema, stream), each.takes_any_value)
            measures.append(measure)
            if each.has_a_share:
                measures.append(Measure(source, None, None))
            for role in (role for name in each.by for role in schema.roles_of(name)):
                key = (stream and key_in(stream, role, schema)) or schema.keys[role]
                aggregate = Aggregate(source, key, each.op, measure.name, micros(each.over))
                declared.append(Declared(each.name, schema.keys[role], aggregate, each.has_a_share))
        roles = (
            tuple(Entity(role, schema.keys[role]) for role in schema.roles_of(name))
            for name in schema.entities
        )
        return cls(
            timing,
            tuple(own for own in roles if len(own) > 1),
            tuple(declared),
            distinct_measures(measures),
        )

    def other_roles(self, key: KeyFields) -> list[Entity]:
        own = (roles for roles in self.roles if any(role.fields == key for role in roles))
        return [role for roles in own for role in roles if role.fields != key]


def distinct_measures(measures: Sequence[Measure]) -> tuple[Measure, ...]:
    """The first of each name."""
    by_name: dict[str, Measure] = {}
    for measure in measures:
        by_name.setdefault(measure.name, measure)
    return tuple(by_name.values())


class ActivityColumn(NamedTuple):
    figure: Figure
    family: str
    entities: tuple[str, ...]
    """Its own, and for a pair the partner."""


@lru_cache(maxsize=64)
def activity_columns(
    entities: tuple[Entity, ...], has_amount: bool, definitions: Definitions
) -> dict[str, ActivityColumn]:
    """By the names that users see."""
    columns: dict[str, ActivityColumn] = {}
    for entity in entities:
        own = (
            *_presets(entity, has_amount, definitions.timing),
            *_pairs(entity, entities, definitions.timing),
            *_declared(entity, entity, definitions),
            *_in_other_roles(entity, has_amount, definitions),
            *_reversed_pairs(entity, definitions),
        )
        columns |= {f"activity.{entity.name}.{name}": column for name, column in own}
    return columns


_Named = Iterator[tuple[str, ActivityColumn]]


def _presets(entity: Entity, has_amount: bool, timing: Timing | None) -> _Named:
    for family, names in FAMILIES.items():
        for name in names if has_amount or family != "amounts" else ():
            own = timing if name in WITH_THE_LABEL_DELAY else _lag_alone(timing)
            figure = Figure(entity.fields, name, timing=own)
            yield name, ActivityColumn(figure, family, (entity.name,))


def _pairs(entity: Entity, entities: Sequence[Entity], timing: Timing | None) -> _Named:
    others = [other for other in entities if other.fields != entity.fields]
    for other in others:
        figure = Figure(entity.fields, NEW_PARTNERS, other.fields, _lag_alone(timing))
        names = (entity.name, other.name)
        yield NEW_PARTNERS.format(other.name), ActivityColumn(figure, PAIRS, names)
    for other in (other for other in others if other.name > entity.name):
        key, partner = sorted((entity.fields, other.fields))
        figure = Figure(key, MET, partner, _lag_alone(timing))
        yield MET.format(other.name), ActivityColumn(figure, PAIRS, (entity.name, other.name))


def _declared(entity: Entity, role: Entity, definitions: Definitions) -> _Named:
    timing = _lag_alone(definitions.timing)
    for name, by, aggregate, has_a_share in definitions.declared:
        if by == role.fields:
            figure = Figure(entity.fields, "", timing=timing, aggregate=aggregate)
            column = ActivityColumn(figure, DECLARED, (entity.name,))
            yield name, column
            if has_a_share:
                yield SHARE.format(name), column._replace(figure=figure._replace(name=SHARE))


def _in_other_roles(entity: Entity, has_amount: bool, definitions: Definitions) -> _Named:
    """What a sender's key has done as a receiver, for instance."""
    own = {column.figure for _, column in _declared(entity, entity, definitions)}
    for role in definitions.other_roles(entity.fields):
        for name, column in _presets(entity, has_amount, definitions.timing):
            figure = column.figure._replace(role=role.fields)
            yield f"as_{role.name}.{name}", column._replace(figure=figure)
        for name, column in _declared(entity, role, definitions):
            # A stream with one key for all roles has nothing more to say.
            if column.figure not in own:
                yield f"as_{role.name}.{name}", column


def _reversed_pairs(entity: Entity, definitions: Definitions) -> _Named:
    """Whether this receiver has paid this sender, for instance. It reads the pair's own table."""
    for other in definitions.other_roles(entity.fields):
        if other.name > entity.name:
            first, second = sorted((entity.fields, other.fields))
            figure = Figure(second, MET, first, _lag_alone(definitions.timing), role=first)
            names = (entity.name, other.name)
            yield MET_REVERSED.format(other.name), ActivityColumn(figure, PAIRS, names)


def _lag_alone(timing: Timing | None) -> Timing | None:
    """So that a change of the label delay leaves the columns that do not depend on it."""
    return timing and timing._replace(label_delay=0)


def payment_keys(figure: Figure, following: Sequence[str]) -> tuple[KeyFields, ...]:
    """The keys that payments must be landed with. `following` are the sources that take them."""
    own = figure.aggregate
    by_payment = own.key if own and own.source in (PAYMENTS, *following) else ()
    return tuple(filter(None, (*figure.keys, figure.role, by_payment)))


def same_entity(old: Entity, entities: Sequence[Entity]) -> Entity | None:
    """What it is in another config: the one with its key's fields, or else with its name."""
    if old in entities:
        return old
    by_fields = (each for each in entities if each.fields == old.fields)
    by_name = (each for each in entities if each.name == old.name)
    return next(by_fields, None) or next(by_name, None)
