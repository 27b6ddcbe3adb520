"""The fields of a record and what each one means. Stored with every version."""

from collections.abc import Collection, Iterable
from dataclasses import asdict
from typing import Self

import msgspec

from streamtrain.config.settings import Config, Task, TimeUnit
from streamtrain.config.types import Envelope

_TERMS = ("recent", "mid-term", "long-term")


class Entity(msgspec.Struct, frozen=True):
    name: str
    fields: tuple[str, ...]

    @property
    def key_column(self) -> str:
        """Has its key's hash, by which a sampled row can be erased."""
        return f"{self.name}: key"

    def columns(self, has_amount: bool) -> tuple[str, ...]:
        """What its memory gives a row, named for a reviewer to read."""
        figures = [f"{term} {figure}" for figure in ("fraud rate", "frauds") for term in _TERMS]
        figures += ["amount over its usual"] * has_amount
        return tuple(f"{self.name}: {figure}" for figure in figures)

    def is_among(self, features: Collection[str]) -> bool:
        """Whether a model with these features takes its columns."""
        return self.columns(has_amount=False)[0] in features


def segment_column(name: str) -> str:
    return f"segment: {name}"


class Schema(msgspec.Struct, frozen=True):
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
    label_id: str | None = None
    label_default: int | None = None
    envelope: Envelope = "none"
    label_envelope: Envelope = "none"
    entities: tuple[Entity, ...] = ()
    remembered: tuple[str, ...] = ()
    """The last of `features`, which no record has: the entities' memory gives them."""
    segments: tuple[str, ...] = ()
    served_version: str | None = None
    pass_chance: str | None = None

    @classmethod
    def of(cls, config: Config) -> Self:
        kafka, given = config.kafka, asdict(config.schema)
        given["entities"] = tuple(Entity(*entity) for entity in config.schema.entities.items())
        return cls(
            task=config.task,
            envelope=kafka.envelope if kafka else "none",
            label_envelope=kafka.label_envelope if kafka else "none",
            **given,
        )

    def remembering(self, entities: Iterable[Entity]) -> "Schema":
        """With these entities' columns, and no others', after the features that records have."""
        own = self.features[: len(self.features) - len(self.remembered)]
        columns = tuple(n for entity in entities for n in entity.columns(bool(self.amount)))
        return msgspec.structs.replace(self, features=own + columns, remembered=columns)

    @property
    def as_sent(self) -> "Schema":
        return self.remembering(()) if self.remembered else self

    @property
    def entities_used(self) -> tuple[Entity, ...]:
        return tuple(e for e in self.entities if e.is_among(self.remembered))

    @property
    def key_fields(self) -> tuple[str, ...]:
        """The fields that are landed as text, whether or not they are features."""
        of_entities = (name for entity in self.entities for name in entity.fields)
        return tuple(dict.fromkeys((*of_entities, *self.segments)))

    def for_samples(self) -> "Schema":
        """A sampled row's `features` also hold its entities' columns and keys, and its segments."""
        whole = self.remembering(self.entities)
        texts = (*(e.key_column for e in self.entities), *map(segment_column, self.segments))
        return msgspec.structs.replace(
            whole, features=whole.features + texts, categorical=whole.categorical + texts
        )

    def for_labels(self) -> "Schema":
        """The fields of a label record."""
        return msgspec.structs.replace(
            self,
            time=(),
            id=self.label_id or self.id,
            features=(),
            categorical=(),
            outcome_observed=None,
            served_score=None,
            amount=None,
            required=(),
            entities=(),
            segments=(),
            served_version=None,
            pass_chance=None,
            envelope=self.label_envelope,
        )

    def for_scoring(self, reader: "Schema") -> "Schema":
        """Only what a version needs, of records that are as today's config, `reader`, says."""
        unknown_yet = (
            reader.label,
            reader.label_time,
            reader.outcome_observed,
            reader.served_score,
            reader.served_version,
            reader.pass_chance,
        )
        return Schema(
            self.task,
            (),
            None,
            self.as_sent.features,
            self.categorical,
            self.classes,
            amount=self.amount if self.remembered else None,
            entities=self.entities_used,
            required=tuple(name for name in reader.required if name not in unknown_yet),
            envelope=reader.envelope,
        )

    def also_for(self, older: "Schema") -> "Schema":
        gone = tuple(name for name in older.as_sent.features if name not in self.features)
        names = {entity.name for entity in self.entities}
        return msgspec.structs.replace(
            self,
            features=self.features + gone,
            categorical=self.categorical + tuple(n for n in gone if n in older.categorical),
            retired=self.retired + gone,
            entities=(*self.entities, *(e for e in older.entities_used if e.name not in names)),
        )

    def has_features_of(self, other: "Schema") -> bool:
        ours, theirs = (
            (s.as_sent.features, set(s.categorical), set(s.entities), s.entities and s.amount)
            for s in (self, other)
        )
        return ours == theirs

    @property
    def time_fields(self) -> tuple[str, ...]:
        return (self.time,) if isinstance(self.time, str) else self.time

    @property
    def columns(self) -> tuple[str, ...]:
        """The fields that a table must have a column for."""
        others = (self.outcome_observed, self.amount, *self.required, *self.key_fields)
        named = (*self.time_fields, self.id, *self.features, *others)
        return tuple(dict.fromkeys(filter(None, named)))

    @property
    def fields(self) -> tuple[str, ...]:
        named = (
            *self.columns,
            self.label,
            self.label_time,
            self.served_score,
            self.served_version,
            self.pass_chance,
        )
        return tuple(dict.fromkeys(filter(None, named)))

    @property
    def numeric_fields(self) -> tuple[str, ...]:
        quantities = (name for name in self.features if name not in self.categorical)
        label = None if self.task == "multiclass" else self.label
        named = (
            *quantities,
            label,
            self.amount,
            self.served_score,
            self.served_version,
            self.pass_chance,
        )
        return tuple(dict.fromkeys(filter(None, named)))
