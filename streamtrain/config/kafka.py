"""The config's `kafka` section."""

from datetime import timedelta
from typing import Annotated, Literal

from pydantic import Field, PositiveInt
from pydantic.dataclasses import dataclass

from connectors.kafka.access import KafkaAccess, Tls
from connectors.kafka.logins import AnyLogin, Login, MskLogin, OAuthLogin
from connectors.kafka.registry import SchemaRegistry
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

_GroupName = Annotated[str, Field(min_length=1)]
_NEEDED = {"OAUTHBEARER": {"token_url", "client_id", "client_secret"}, "AWS_MSK_IAM": set[str]()}


@dataclass(frozen=True, config=STRICT)
class SaslSettings:
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM"]
    username: str | None = None
    password: Secret | None = None
    token_url: HttpUrl | None = None
    client_id: str | None = None
    client_secret: Secret | None = None
    scope: str | None = None
    extensions: dict[Annotated[str, Field(pattern="^[A-Za-z]+$")], str] | None = None
    """Such as Confluent Cloud's logicalCluster and identityPoolId."""

    def __post_init__(self) -> None:
        needed = _NEEDED.get(self.mechanism, {"username", "password"})
        given = {name for name, value in vars(self).items() if value is not None} - {"mechanism"}
        if absent := sorted(needed - given):
            raise ValueError(f"{self.mechanism} needs {' and '.join(absent)}")
        optional = {"scope", "extensions"} if self.mechanism == "OAUTHBEARER" else set()
        if unused := sorted(given - needed - optional):
            raise ValueError(f"{self.mechanism} takes no {unused[0]}; remove it")

    def login(self) -> AnyLogin:
        if self.username is not None and self.password:
            return Login(self.mechanism, self.username, self.password.reveal("kafka.sasl.password"))
        if self.token_url and self.client_id is not None and self.client_secret:
            secret = self.client_secret.reveal("kafka.sasl.client_secret")
            return OAuthLogin(
                self.token_url, self.client_id, secret, self.scope, self.extensions or {}
            )
        return MskLogin()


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
    decision_topic: TopicName | None = None
    """Servers write each decision there, and the trainer reads them as what was served."""
    consumer_group: Annotated[bool | _GroupName, Field(union_mode="left_to_right")] = True
    """Where the trainer shows its offsets to lag tools. True stands for streamtrain-NAME."""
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
        if self.is_on_msk and not self.tls:
            raise ValueError("AWS_MSK_IAM needs TLS; add tls: {}")

    @property
    def is_on_msk(self) -> bool:
        return self.sasl is not None and self.sasl.mechanism == "AWS_MSK_IAM"

    def access(self) -> KafkaAccess:
        """Reads the password afresh, so that a rotated one is picked up on reconnecting."""
        tls = self.tls
        return KafkaAccess(
            self.bootstrap_servers,
            self.sasl.login() if self.sasl else None,
            Tls(tls.ca_file, tls.cert_file, tls.key_file) if tls else None,
        )

    def registry(self) -> SchemaRegistry | None:
        given = self.schema_registry
        return SchemaRegistry(given.url, given.login(), Tls(given.ca_file)) if given else None
