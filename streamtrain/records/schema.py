"""The fields of a record and what each one means. Stored with every version."""

from dataclasses import asdict
from typing import Self

import msgspec

from streamtrain.config.settings import Config, Task, TimeUnit


class Schema(msgspec.Struct, frozen=True):
    task: Task
    time: str
    label: str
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

    @classmethod
    def of(cls, config: Config) -> Self:
        return cls(task=config.task, **asdict(config.schema))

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
    def required_fields(self) -> tuple[str, ...]:
        named = (self.time, self.id, *self.features, self.outcome_observed, self.amount)
        return tuple(dict.fromkeys(filter(None, named)))

    @property
    def fields(self) -> tuple[str, ...]:
        named = (*self.required_fields, self.label, self.label_time, self.served_score)
        return tuple(dict.fromkeys(filter(None, named)))

    @property
    def numeric_fields(self) -> tuple[str, ...]:
        quantities = (name for name in self.features if name not in self.categorical)
        label = None if self.task == "multiclass" else self.label
        named = (*quantities, label, self.amount, self.served_score)
        return tuple(dict.fromkeys(filter(None, named)))
