"""The config, with its smaller sections and the rules that span several."""

import os
import tempfile
from dataclasses import field
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveInt
from pydantic.dataclasses import dataclass

from connectors.ports import LOOPBACK
from streamtrain.config.activity import ActivitySettings, check_aggregates, check_streams
from streamtrain.config.console import ConsoleSettings
from streamtrain.config.decision import DecisionSettings
from streamtrain.config.kafka import KafkaSettings
from streamtrain.config.labels import MAX_FEEDS, FeedSettings
from streamtrain.config.schema import SchemaSettings
from streamtrain.config.serving import ServingSettings
from streamtrain.config.spark import SparkSettings
from streamtrain.config.streams import MAX_STREAMS, StreamSettings
from streamtrain.config.types import (
    STRICT,
    Duration,
    HttpUrl,
    LocalPath,
    Port,
    PositiveDuration,
    RowCount,
    Share,
    StorePlace,
)
from streamtrain.errors import ConfigError

PolicyName = Literal["incremental", "frozen", "append", "full", "resample", "sliding"]
EngineName = Literal["xgboost4j", "local", "pyspark"]
Task = Literal["binary", "multiclass", "regression"]
LABEL_GRACE = timedelta(days=14)
"""How long past the horizon a label waits for its record, and an id for a label that is late."""
MAX_REJECTED_SHARE = 0.2
"""The share of a file's rows that may be rejected, unless --max-rejected says otherwise."""


@dataclass(frozen=True, config=STRICT)
class WindowSettings:
    size: PositiveDuration
    label_delay: Duration = timedelta()
    """How long after its end a window matures."""
    label_horizon: Duration | None = None
    """How long after its end a window's late frauds are still learned."""
    unlabelled: Literal["negative", "drop"] | None = None
    """What a record is taken for if it has no label when its window matures."""
    warmup: PositiveInt = 1
    """Matured windows before the first fit."""
    idle_after: Duration = timedelta(seconds=30)
    """How long a partition that brings no valid record holds the stream clock."""

    def __post_init__(self) -> None:
        if self.horizon < self.label_delay:
            raise ValueError("label_horizon is shorter than label_delay; raise it, or remove it")

    @property
    def horizon(self) -> timedelta:
        return self.label_delay if self.label_horizon is None else self.label_horizon

    @property
    def takes_late_labels(self) -> bool:
        """If not, a window's figures are final when it matures."""
        return self.horizon > self.label_delay


@dataclass(frozen=True, config=STRICT)
class TrainingSettings:
    engine: EngineName | None = None
    """Unset, the engine is xgboost4j, and for a backtest local."""
    policy: PolicyName = "incremental"
    seed: int = 0
    params: dict[str, object] = field(default_factory=dict)
    """Parameters for every fit. `cold` and `warm` override them for their own fits."""
    cold: dict[str, object] = field(default_factory=dict)
    warm: dict[str, object] = field(default_factory=dict)
    tail: Literal["replaced", "growing"] = "replaced"
    """Whether a warm fit continues the last cold fit, or the whole of its parent."""
    cold_every: PositiveInt = 10
    """With a replaced tail, at least one version in this many is a cold fit."""
    max_rounds: PositiveInt = 200
    """With a growing tail, a warm fit that would pass this gives way to a cold one."""
    reservoir_rows: RowCount | None = None
    """Rows kept for each class. Unset, this and the next two are the policy's own."""
    cold_rows: RowCount | None = None
    warm_rows: RowCount | None = None
    sliding_windows: PositiveInt = 30
    """How many windows the sliding policy trains on."""
    fit_deadline: PositiveDuration = timedelta(minutes=15)
    fit_retries: NonNegativeInt = 2
    """After these retries a window is committed without a version. The next fit has its rows."""

    @property
    def engine_name(self) -> EngineName:
        return self.engine or "xgboost4j"


@dataclass(frozen=True, config=STRICT)
class RetentionSettings:
    dead_letters: PositiveDuration = timedelta(days=30)
    dead_letter_records: PositiveInt = 1_000_000
    """Past about this many dead letters, the oldest go before their time."""
    entity_keys: PositiveInt = 20_000_000
    """For each entity and pair of entities, the most keys kept. Past it, the least active go."""
    versions: Duration = timedelta()
    """At least how long the model of a version that was live is kept, in stream time."""
    records: Duration = timedelta()
    """At least how long landed rows are kept, for `explain`."""


@dataclass(frozen=True, config=STRICT)
class GateSettings:
    tolerance: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0.05
    """A candidate is rejected if its loss is higher by this share of the live version's."""
    standard_errors: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 2
    """A rejected candidate's loss must also be higher by this many standard errors."""
    promotion: Literal["automatic", "manual"] = "automatic"
    label_check: bool = True
    segment_check: bool = True
    """Whether a candidate that is clearly worse on one of `schema.segments` is rejected."""
    release_after: NonNegativeInt = 3
    """Held frauds whose pattern has come in so many steps are real. 0 never releases any."""


@dataclass(frozen=True, config=STRICT)
class MonitoringSettings:
    review_share: Share = 0.01
    """The review budget: the share of records, highest scores first, that people look at."""


@dataclass(frozen=True, config=STRICT)
class MetricsSettings:
    host: str = LOOPBACK
    port: Port = 9108
    stall_after: PositiveDuration = timedelta(minutes=10)
    """The liveness probe fails once the loop, or one micro-batch, has stood still for this long."""


@dataclass(frozen=True, config=STRICT)
class MlflowSettings:
    tracking_uri: HttpUrl
    experiment: str | None = None
    """Unset, this and the next are the config's `name`."""
    registered_model: str | None = None


@dataclass(frozen=True, config=STRICT)
class Config:
    name: str
    store: StorePlace
    schema: SchemaSettings
    window: WindowSettings
    task: Task = "binary"
    checkpoint_dir: LocalPath | None = None
    kafka: KafkaSettings | None = None
    training: TrainingSettings = field(default_factory=TrainingSettings)
    gate: GateSettings = field(default_factory=GateSettings)
    monitoring: MonitoringSettings = field(default_factory=MonitoringSettings)
    spark: SparkSettings = field(default_factory=SparkSettings)
    retention: RetentionSettings = field(default_factory=RetentionSettings)
    decision: DecisionSettings = field(default_factory=DecisionSettings)
    serving: ServingSettings = field(default_factory=ServingSettings)
    metrics: MetricsSettings = field(default_factory=MetricsSettings)
    mlflow: MlflowSettings | None = None
    activity: ActivitySettings = field(default_factory=ActivitySettings)
    labels: tuple[FeedSettings, ...] = ()
    """The first feed that has spoken of a record stands."""
    streams: Annotated[tuple[StreamSettings, ...], Field(max_length=MAX_STREAMS)] = ()
    console: ConsoleSettings = field(default_factory=ConsoleSettings)

    def __post_init__(self) -> None:
        if self.task == "multiclass" and len(self.schema.classes) < 2:
            raise ValueError("schema.classes: list the classes of a multiclass task")
        if self.task != "multiclass" and self.schema.classes:
            raise ValueError("schema.classes: remove it, or set task to multiclass")
        self._check_labels()
        self._check_decision()
        self._check_streams()
        binary_only = {
            "window.unlabelled: negative": self.window.unlabelled == "negative",
            "window.label_horizon": self.window.takes_late_labels,
            "schema.amount": self.schema.amount,
            "schema.entities": self.schema.entities,
            "streams": self.streams,
            "kafka.decision_topic": self.decision_topic,
            "schema.pass_chance": self.schema.pass_chance,
            "schema.label_default": self.schema.label_default is not None,
            "schema.label_values": self.schema.label_values,
            "labels.values": any(feed.values for feed in self.labels),
            "labels.default": any(feed.default is not None for feed in self.labels),
        }
        for key, is_set in binary_only.items():
            if is_set and self.task != "binary":
                raise ValueError(f"{key}: only a binary task has this; remove it")
        for key in ("served_score", "incumbent_score"):
            if getattr(self.schema, key) and self.task == "multiclass":
                raise ValueError(f"schema.{key}: a multiclass task has no one score; remove it")

    def _check_streams(self) -> None:
        check_streams(self.streams, self.schema)
        check_aggregates(self.activity, self.streams, self.schema)
        if self.decision_topic and self.topics.count(self.decision_topic) > 1:
            raise ValueError("kafka.decision_topic: give it a topic of its own")
        if self.decision_topic and not self.schema.id:
            raise ValueError("schema.id: name the field by which a decision finds its payment")
        if self.kafka and self.streams and len(set(self.topics)) < len(self.topics):
            raise ValueError("streams: give each stream a topic of its own")
        if self.schema.pass_chance and not self.reads_outcomes:
            raise ValueError(
                "schema: pass_chance needs outcome_observed, which says whether it did pass"
            )

    def _check_decision(self) -> None:
        if self.decision.is_set and self.task == "multiclass":
            raise ValueError("decision: a multiclass task has no one score to flag by; remove it")
        decision = self.decision
        if (decision.costs or decision.let_through_below is not None) and not self.schema.amount:
            raise ValueError("schema.amount: name its field, which decision's costs and cap need")
        if decision.let_through is not None and (self.task != "binary" or not self.schema.id):
            raise ValueError(
                "decision.let_through: it needs a binary task, and schema.id to choose by"
            )
        if self.task == "binary" and not 0 <= (self.decision.threshold or 0) <= 1:
            raise ValueError("decision.threshold: a score is a probability; write 0 to 1")

    def _check_labels(self) -> None:
        if not (self.schema.label or self.labels):
            raise ValueError("schema.label: missing; add it, or list the feeds under labels")
        if self.labels:
            self._check_feeds()
        if self.has_label_topic and self.window.unlabelled is None:
            raise ValueError(
                "window.unlabelled: set it to negative if the label topic reports only frauds, "
                "or else to drop"
            )
        waits_for_nothing = not self.window.label_delay and self.window.label_horizon is None
        if self.has_label_topic and self.window.unlabelled == "negative" and waits_for_nothing:
            raise ValueError(
                "window.label_horizon: set it to the longest that a fraud's label can take, such "
                "as 90d; without it, every fraud that is reported late would be learned as good"
            )
        if self.has_label_topic and self.schema.id is None:
            raise ValueError("schema.id: name the field by which labels are joined to records")

    def _check_feeds(self) -> None:
        if self.kafka and self.kafka.label_topic:
            raise ValueError("kafka.label_topic: labels lists the feeds; make it a feed's topic")
        if len(self.labels) > MAX_FEEDS:
            raise ValueError(f"labels: there are over {MAX_FEEDS} feeds; list fewer")
        if len({feed.number for feed in self.labels}) < len(self.labels):
            raise ValueError("labels: two feeds have the same name or stored_as; change one")
        if self.kafka and len({self.kafka.topic, *self.label_topics}) <= len(self.label_topics):
            raise ValueError("labels: give each feed a topic of its own")
        if not self.schema.id:
            raise ValueError("schema.id: name the field by which labels are joined to records")
        for feed in self.labels:
            if not (feed.field or self.schema.label) and (feed.values or feed.default is None):
                raise ValueError(
                    f"labels: name the field with {feed.name}'s label, "
                    "or set its default to 1 if each of its records reports a fraud"
                )

    @property
    def label_topics(self) -> tuple[str, ...]:
        """Empty without a `kafka` section."""
        named = (self.kafka.label_topic, *(f.topic for f in self.labels)) if self.kafka else ()
        return tuple(filter(None, named))

    @property
    def stream_topics(self) -> tuple[str, ...]:
        return tuple(filter(None, (stream.topic for stream in self.streams))) if self.kafka else ()

    @property
    def decision_topic(self) -> str | None:
        return self.kafka.decision_topic if self.kafka else None

    @property
    def further_topics(self) -> tuple[str, ...]:
        """All but the records' own. A window waits until they have been read."""
        return (*self.label_topics, *self.stream_topics, *filter(None, [self.decision_topic]))

    @property
    def reads_served_scores(self) -> bool:
        return bool(self.schema.served_score or self.decision_topic)

    @property
    def topics(self) -> tuple[str, ...]:
        return (self.require_kafka().topic, *self.further_topics)

    @property
    def reads_outcomes(self) -> bool:
        """Whether anything says which payments went through."""
        on_records = self.schema.outcome_observed or self.schema.served_action
        return bool(on_records) or any(stream.tells_outcomes for stream in self.streams)

    @property
    def has_label_topic(self) -> bool:
        return bool(self.label_topics)

    @property
    def id_memory(self) -> timedelta:
        """How long after the stream has passed them ids and labels stay in the index."""
        has_followers = any(stream.payment for stream in self.streams)
        are_apart = self.has_label_topic or self.labels or self.schema.label_time or has_followers
        grace = max(self.window.label_delay, LABEL_GRACE if are_apart else timedelta())
        return self.window.size + self.window.horizon + grace

    @property
    def scratch_dir(self) -> Path:
        """Where Spark's checkpoints and logs go. Nothing here is needed after a restart."""
        if isinstance(self.store, Path):
            return self.checkpoint_dir or self.store / "checkpoints"
        return self.checkpoint_dir or Path(tempfile.gettempdir(), f"streamtrain-{os.getuid()}")

    def require_kafka(self) -> KafkaSettings:
        if self.kafka is None:
            raise ConfigError("kafka: add this section, with bootstrap_servers and topic")
        return self.kafka
