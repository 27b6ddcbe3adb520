"""The fields of a record and what each one means. Stored with every version."""

from dataclasses import asdict
from typing import Self

import msgspec

from streamtrain.config.settings import Config, Task, TimeUnit
from streamtrain.config.types import Envelope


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

    @classmethod
    def of(cls, config: Config) -> Self:
        kafka = config.kafka
        return cls(
            task=config.task,
            envelope=kafka.envelope if kafka else "none",
            label_envelope=kafka.label_envelope if kafka else "none",
            **asdict(config.schema),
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
            envelope=self.label_envelope,
        )

    def for_scoring(self, reader: "Schema") -> "Schema":
        """A version's features alone, in records that are as today's config, `reader`, says."""
        unknown_yet = (
            reader.label,
            reader.label_time,
            reader.outcome_observed,
            reader.served_score,
        )
        return Schema(
            self.task,
            (),
            None,
            self.features,
            self.categorical,
            self.classes,
            required=tuple(name for name in reader.required if name not in unknown_yet),
            envelope=reader.envelope,
        )

    def also_for(self, older: "Schema") -> "Schema":
        gone = tuple(name for name in older.features if name not in self.features)
        return msgspec.structs.replace(
            self,
            features=self.features + gone,
            categorical=self.categorical + tuple(n for n in gone if n in older.categorical),
            retired=self.retired + gone,
        )

    def has_features_of(self, other: "Schema") -> bool:
        return self.features == other.features and set(self.categorical) == set(other.categorical)

    @property
    def time_fields(self) -> tuple[str, ...]:
        return (self.time,) if isinstance(self.time, str) else self.time

    @property
    def columns(self) -> tuple[str, ...]:
        """The fields that a table must have a column for."""
        others = (self.outcome_observed, self.amount, *self.required)
        named = (*self.time_fields, self.id, *self.features, *others)
        return tuple(dict.fromkeys(filter(None, named)))

    @property
    def fields(self) -> tuple[str, ...]:
        named = (*self.columns, self.label, self.label_time, self.served_score)
        return tuple(dict.fromkeys(filter(None, named)))

    @property
    def numeric_fields(self) -> tuple[str, ...]:
        quantities = (name for name in self.features if name not in self.categorical)
        label = None if self.task == "multiclass" else self.label
        named = (*quantities, label, self.amount, self.served_score)
        return tuple(dict.fromkeys(filter(None, named)))
