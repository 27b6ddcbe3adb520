"""Every config key, with its default and its rules."""

import re
from collections import Counter
from dataclasses import field
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, PositiveInt
from pydantic.dataclasses import dataclass

from connectors.ports import LOOPBACK
from streamtrain.config.durations import parse_duration
from streamtrain.errors import ConfigError


def _above_zero(duration: timedelta) -> timedelta:
    if duration < timedelta(milliseconds=1):
        raise ValueError("must be 1ms or more")
    return duration


def _folder(value: object) -> object:
    if "://" in str(value):
        raise ValueError("must be a folder on this machine or a mounted volume, not a URL")
    return value


def _servers(value: object) -> str:
    entries = [str(entry) for entry in value] if isinstance(value, list) else str(value).split(",")
    for entry in entries:
        address = re.fullmatch(r"\s*(?:[\w.-]+|\[[\w:.%]+\]):(\d{1,5})\s*", entry)
        if address is None or int(address[1]) > 65535:
            raise ValueError("write host:port, or several with commas between")
    return ",".join(entry.strip() for entry in entries)


def _topic(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", name):
        raise ValueError("a topic's name has only letters, digits, dots, hyphens and underscores")
    return name


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"{repeated[0]} is listed twice; list it once")
    return names


Task = Literal["binary", "multiclass", "regression"]
TimeUnit = Literal["s", "ms", "us"]
Duration = Annotated[timedelta, BeforeValidator(parse_duration)]
PositiveDuration = Annotated[Duration, AfterValidator(_above_zero)]
Folder = Annotated[Path, BeforeValidator(_folder)]
Names = Annotated[tuple[str, ...], AfterValidator(_distinct)]
Port = Annotated[int, Field(ge=0, le=65535)]

MAX_REJECTED_SHARE = 0.2
"""Of a file's rows, unless --max-rejected says otherwise."""

_STRICT = ConfigDict(extra="forbid")


@dataclass(frozen=True, config=_STRICT)
class KafkaSettings:
    bootstrap_servers: Annotated[str, BeforeValidator(_servers)]
    topic: Annotated[str, AfterValidator(_topic)]
    batch_interval: PositiveDuration = timedelta(seconds=1)
    """How often a micro-batch starts."""
    max_batch_records: PositiveInt = 100_000
    """Bounds a micro-batch, so that a backlog lands in steps."""


@dataclass(frozen=True, config=_STRICT)
class SchemaSettings:
    time: str
    label: str
    features: Annotated[Names, Field(min_length=1)]
    """In the model's column order."""
    id: str | None = None
    time_unit: TimeUnit | None = None
    """The unit of times that are numbers."""
    time_format: str | None = None
    """A strptime pattern for times that do not start with the year."""
    classes: Names = ()
    categorical: Names = ()

    def __post_init__(self) -> None:
        if self.label in self.features:
            raise ValueError(f"the label {self.label} is among the features; take it out of them")
        if strays := [name for name in self.categorical if name not in self.features]:
            raise ValueError(f"{strays[0]} is categorical but no feature; add it to features")


@dataclass(frozen=True, config=_STRICT)
class WindowSettings:
    size: PositiveDuration
    label_delay: Duration = timedelta()
    """How long after its end a window matures."""
    warmup: PositiveInt = 1
    """Matured windows before the first fit."""
    idle_after: Duration = timedelta(seconds=30)
    """How long a silent partition holds the stream clock."""


@dataclass(frozen=True, config=_STRICT)
class TrainingSettings:
    engine: Literal["xgboost4j", "local"] = "xgboost4j"
    policy: Literal["incremental"] = "incremental"
    seed: int = 0
    params: dict[str, object] = field(default_factory=dict)
    """For every fit; `cold` and `warm` override them for theirs."""
    cold: dict[str, object] = field(default_factory=dict)
    warm: dict[str, object] = field(default_factory=dict)
    max_rounds: PositiveInt = 200
    """The tree budget: a warm fit that would pass it gives way to a cold one."""
    reservoir_rows: PositiveInt = 60_000
    """Rows kept for each class."""
    cold_rows: PositiveInt = 60_000
    """Rows that a cold fit draws for each class."""
    warm_rows: PositiveInt = 10_000
    """Rows that a warm fit draws for each class."""


@dataclass(frozen=True, config=_STRICT)
class ServingSettings:
    host: str = LOOPBACK
    port: Port = 8080


@dataclass(frozen=True, config=_STRICT)
class MetricsSettings:
    host: str = LOOPBACK
    port: Port = 9108


@dataclass(frozen=True, config=_STRICT)
class Config:
    name: str
    store: Folder
    schema: SchemaSettings
    window: WindowSettings
    task: Task = "binary"
    checkpoint_dir: Folder | None = None
    kafka: KafkaSettings | None = None
    training: TrainingSettings = field(default_factory=TrainingSettings)
    serving: ServingSettings = field(default_factory=ServingSettings)
    metrics: MetricsSettings = field(default_factory=MetricsSettings)

    def __post_init__(self) -> None:
        if self.task == "multiclass" and len(self.schema.classes) < 2:
            raise ValueError("schema.classes: list the classes of a multiclass task")
        if self.task != "multiclass" and self.schema.classes:
            raise ValueError("schema.classes: remove it, or set task to multiclass")

    @property
    def scratch_dir(self) -> Path:
        """Where Spark's checkpoints and logs go. Nothing here is needed after a restart."""
        return self.checkpoint_dir or self.store / "checkpoints"

    def require_kafka(self) -> KafkaSettings:
        if self.kafka is None:
            raise ConfigError("kafka: add this section, with bootstrap_servers and topic")
        return self.kafka
