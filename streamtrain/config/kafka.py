"""The config's `kafka` section."""

from datetime import timedelta
from typing import Literal

from pydantic import PositiveInt
from pydantic.dataclasses import dataclass

from connectors.kafka.access import KafkaAccess, Login, Tls
from streamtrain.config.secrets import Secret
from streamtrain.config.types import (
    STRICT,
    Envelope,
    HttpUrl,
    LocalPath,
    PositiveDuration,
    Servers,
    TopicName,
)


@dataclass(frozen=True, config=STRICT)
class SaslSettings:
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]
    username: str
    password: Secret


@dataclass(frozen=True, config=STRICT)
class TlsSettings:
    ca_file: LocalPath | None = None
    cert_file: LocalPath | None = None
    key_file: LocalPath | None = None

    def __post_init__(self) -> None:
        if (self.cert_file is None) != (self.key_file is None):
            raise ValueError("set both cert_file and key_file, or neither")


@dataclass(frozen=True, config=STRICT)
class SchemaRegistrySettings:
    url: HttpUrl
    username: str | None = None
    password: Secret | None = None
    ca_file: LocalPath | None = None

    def __post_init__(self) -> None:
        if (self.username is None) != (self.password is None):
            raise ValueError("set both username and password, or neither")

    def login(self) -> Login | None:
        if self.username is None or self.password is None:
            return None
        return Login("basic", self.username, self.password.reveal("kafka.schema_registry.password"))


@dataclass(frozen=True, config=STRICT)
class KafkaSettings:
    bootstrap_servers: Servers
    topic: TopicName
    label_topic: TopicName | None = None
    """The topic whose records hold an id, a label and perhaps the label's time."""
    batch_interval: PositiveDuration = timedelta(seconds=1)
    """The least time between the starts of two micro-batches."""
    max_batch_records: PositiveInt = 1_000_000
    """Bounds a micro-batch, so that a backlog lands in steps."""
    sasl: SaslSettings | None = None
    tls: TlsSettings | None = None
    """Even an empty section turns TLS on."""
    schema_registry: SchemaRegistrySettings | None = None
    """With a schema registry, a record may be Avro, Protobuf or framed JSON too."""
    envelope: Envelope = "none"
    """What each record is wrapped in."""
    label_envelope: Envelope = "none"

    def __post_init__(self) -> None:
        if self.label_topic == self.topic:
            raise ValueError("label_topic is the same as topic; remove it, or name another")

    @property
    def topics(self) -> tuple[str, ...]:
        return (self.topic, self.label_topic) if self.label_topic else (self.topic,)

    def access(self) -> KafkaAccess:
        """Reads the password afresh, so that a rotated one is picked up on reconnecting."""
        sasl, tls, login = self.sasl, self.tls, None
        if sasl:
            login = Login(
                sasl.mechanism, sasl.username, sasl.password.reveal("kafka.sasl.password")
            )
        return KafkaAccess(
            self.bootstrap_servers,
            login,
            Tls(tls.ca_file, tls.cert_file, tls.key_file) if tls else None,
        )
