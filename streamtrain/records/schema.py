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

    @classmethod
    def of(cls, config: Config) -> Self:
        return cls(task=config.task, **asdict(config.schema))

    @property
    def required_fields(self) -> tuple[str, ...]:
        """The columns that a file must have."""
        return (self.time, *([self.id] if self.id else []), *self.features)

    @property
    def numeric_fields(self) -> tuple[str, ...]:
        quantities = (name for name in self.features if name not in self.categorical)
        return (*quantities, *([] if self.task == "multiclass" else [self.label]))
