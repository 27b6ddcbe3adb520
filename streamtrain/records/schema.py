"""The fields of a record and what each one means. Stored with every version."""

from collections.abc import Iterable
from dataclasses import asdict
from functools import cached_property
from typing import Self

import msgspec

from streamtrain.config.currencies import subunits_of
from streamtrain.config.outcomes import outcome_expression
from streamtrain.config.settings import Config, Task
from streamtrain.config.types import Envelope, TimeUnit
from streamtrain.expressions.definition import Expression, Inputs, record_fields
from streamtrain.records.aggregates import PAYMENTS, Figure, KeyFields, Measure
from streamtrain.records.derived import Derived
from streamtrain.records.entities import (
    ActivityColumn,
    Definitions,
    Entity,
    activity_columns,
    payment_keys,
)
from streamtrain.records.feeds import Feed, Words, words_of
from streamtrain.records.streams import Stream


def segment_column(name: str) -> str:
    return f"segment: {name}"


class Schema(msgspec.Struct, frozen=True, dict=True):
    """The config's `schema` section, with all else that says how a record is read.

    A version's schema is a copy of that of its time, so a later config cannot change its meaning.
    Its lists of fields are cached, since a server asks for them with every request.
    """

    task: Task
    time: str | tuple[str, ...]
    label: str | None
    features: tuple[str, ...]
    categorical: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    id: str | None = None
    time_unit: TimeUnit | None = None
    time_format: str | None = None
    label_time: str | None = None
    outcome_observed: str | None = None
    served_score: str | None = None
    amount: str | None = None
    retired: tuple[str, ...] = ()
    """Features that the config has dropped, and that are landed for the versions that use them."""
    required: tuple[str, ...] = ()
    time_origin: str | None = None
    label_values: Words = ()
    envelope: Envelope = "none"
    feeds: tuple[Feed, ...] = ()
    """In the order in which they stand. The schema of one feed's labels has only that feed."""
    entities: tuple[Entity, ...] = ()
    remembered: tuple[str, ...] = ()
    """The last of `features`, which no record has: activity gives them, or a frozen memory."""
    segments: tuple[str, ...] = ()
    served_version: str | None = None
    pass_chance: str | None = None
    currency: str | None = None
    rates: tuple[tuple[str, float], ...] = ()
    derived: tuple[Derived, ...] = ()
    """Those that are features. They are landed empty, and worked out where they are used."""
    unlisted: tuple[Derived, ...] = ()
    """The other derived fields. Their inputs are landed, for rules."""
    frozen: tuple[str, ...] = ()
    """The columns of a frozen memory that samples hold, for the versions that take them."""
    is_request: bool = False
    """Its records need no time, and one without is scored at the wall clock."""
    incumbent_score: str | None = None
    placeholders: tuple[str, ...] = ()
    also_kept: tuple[str, ...] = ()
    """What rules and lists read of a record."""
    outcome_test: Expression | None = None
    """In the place of `outcome_observed`, where the config has CEL."""
    served_action: str | None = None
    definitions: Definitions = Definitions()
    older_figures: tuple[Figure, ...] = ()
    """The activity columns that only older versions take."""
    streams: tuple[Stream, ...] = ()
    stream: Stream | None = None
    """The one whose events it reads, if it is a stream's schema."""
    optional_id: str | None = None
    """The id of a request that needs none. A retry is known by it."""
    time_zone: str | None = None
    subunits: tuple[tuple[str, int], ...] = ()
    """Where amounts are in minor units, how many of those make one of each currency."""

    @classmethod
    def of(cls, config: Config) -> Self:
        kafka, given = config.kafka, asdict(config.schema)
        given["entities"] = tuple(Entity(*entity) for entity in config.schema.keys.items())
        given["rates"] = tuple((c.strip().upper(), r) for c, r in config.schema.rates.items())
        if given.pop("minor_units"):
            given["subunits"] = tuple((code, subunits_of(code)) for code, _ in given["rates"])
        derived = [Derived.of(name, config.schema) for name in config.schema.derived]
        given["derived"] = tuple(each for each in derived if each.name in given["features"])
        given["unlisted"] = tuple(each for each in derived if each not in given["derived"])
        given["label_values"] = words_of(config.schema.label_values)
        del given["label_id"], given["label_default"]
        if test := outcome_expression(config.schema.outcome_observed):
            given["outcome_observed"] = None
        definitions = Definitions.of(config)
        return cls(
            task=config.task,
            outcome_test=test,
            definitions=definitions,
            streams=tuple(Stream.of(each, config, definitions.measures) for each in config.streams),
            envelope=kafka.envelope if kafka else "none",
            feeds=Feed.all_of(config),
            **given,
        )

    def remembering(self, columns: Iterable[str]) -> "Schema":
        """With these columns, and no others, after the features that records have."""
        own, columns = self.features[: len(self.features) - len(self.remembered)], tuple(columns)
        return msgspec.structs.replace(self, features=own + columns, remembered=columns)

    @property
    def as_sent(self) -> "Schema":
        return self.remembering(()) if self.remembered else self

    @property
    def activity(self) -> dict[str, ActivityColumn]:
        """Every column that its entities give, whether or not it is a feature."""
        return activity_columns(self.entities, bool(self.amount), self.definitions)

    @property
    def figures(self) -> tuple[Figure, ...]:
        """Those columns, and the ones that older versions take."""
        own = (column.figure for column in self.activity.values())
        return tuple(dict.fromkeys((*own, *self.older_figures)))

    def preset(self, entity: Entity, name: str) -> str:
        """The stored name of one of an entity's own columns."""
        return self.activity[f"activity.{entity.name}.{name}"].figure.stored_name

    @cached_property
    def entity_keys(self) -> tuple[KeyFields, ...]:
        """The keys by which payments are aggregated or looked up, in order."""
        following = [stream.source for stream in self.streams if stream.payment]
        older = (key for figure in self.older_figures for key in payment_keys(figure, following))
        return tuple(sorted({*(entity.fields for entity in self.entities), *older}))

    @cached_property
    def measures(self) -> tuple[Measure, ...]:
        """Of the records that it reads."""
        source = self.stream.source if self.stream else PAYMENTS
        return tuple(each for each in self.definitions.measures if each.source == source)

    @cached_property
    def measured_fields(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for each in self.measures for name in each.fields))

    @property
    def activity_used(self) -> dict[str, ActivityColumn]:
        every = self.activity
        return {name: every[name] for name in self.remembered if name in every}

    @property
    def families_used(self) -> dict[str, tuple[str, ...]]:
        """By entity."""
        found: dict[str, dict[str, None]] = {}
        for column in self.activity_used.values():
            found.setdefault(column.entities[0], {})[column.family] = None
        return {name: tuple(families) for name, families in found.items()}

    @property
    def frozen_columns(self) -> tuple[str, ...]:
        every = self.activity
        return (*self.frozen, *(name for name in self.remembered if name not in every))

    @property
    def entities_used(self) -> tuple[Entity, ...]:
        names = {name for column in self.activity_used.values() for name in column.entities}
        names.update(name.partition(": ")[0] for name in self.frozen_columns)
        return tuple(entity for entity in self.entities if entity.name in names)

    @cached_property
    def stored_names(self) -> tuple[str, ...]:
        """For each feature, its column in a table of rows."""
        names = {each.name: each.stored_name for each in self.derived}
        names |= {name: column.figure.stored_name for name, column in self.activity_used.items()}
        return tuple(names.get(name, name) for name in self.features)

    @cached_property
    def key_fields(self) -> tuple[str, ...]:
        """The fields that are landed as text, whether or not they are features."""
        of_entities = (name for entity in self.entities for name in entity.fields)
        older = (name for key in self.entity_keys for name in key) if self.older_figures else ()
        named = (*of_entities, *self.segments, self.currency, *older)
        return tuple(dict.fromkeys(filter(None, named)))

    @property
    def derived_inputs(self) -> Inputs:
        return tuple(each for derived in (*self.derived, *self.unlisted) for each in derived.inputs)

    @cached_property
    def kept_fields(self) -> tuple[str, ...]:
        """Those that are landed as they were sent."""
        inputs = (*self.derived_inputs, *(self.outcome_test.inputs if self.outcome_test else ()))
        names = (*record_fields(inputs), *self.also_kept, *self.measured_fields, self.served_action)
        return tuple(dict.fromkeys(filter(None, names)))

    def keeping(self, names: Iterable[str]) -> "Schema":
        return msgspec.structs.replace(self, also_kept=tuple(names))

    @cached_property
    def sent_features(self) -> tuple[str, ...]:
        derived = {each.name for each in self.derived}.difference(self.retired)
        return tuple(n for n in self.features if n not in derived) if derived else self.features

    @cached_property
    def needs_time(self) -> bool:
        inputs = (kind for derived in self.derived for _, kind in derived.inputs)
        return not self.is_request or bool(self.entities) or "event" in inputs

    @property
    def time_fields(self) -> tuple[str, ...]:
        return (self.time,) if isinstance(self.time, str) else self.time

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The fields that a table must have a column for."""
        others = (self.outcome_observed, self.amount, *self.required, *self.key_fields)
        named = (*self.time_fields * (not self.is_request), self.id, *self.sent_features, *others)
        return tuple(dict.fromkeys(filter(None, named)))

    @cached_property
    def fields(self) -> tuple[str, ...]:
        named = (
            *self.time_fields,
            *self.columns,
            self.optional_id,
            self.label,
            self.label_time,
            self.served_score,
            self.served_version,
            self.pass_chance,
            self.incumbent_score,
            *(feed.key for feed in self.feeds if not self.features),
        )
        return tuple(dict.fromkeys(filter(None, named)))
