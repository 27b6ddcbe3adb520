"""The config's `serving` section."""

import re
from datetime import timedelta
from typing import Annotated

from pydantic import AfterValidator, PositiveInt
from pydantic.dataclasses import dataclass

from connectors.ports import LOOPBACK
from streamtrain.config.secrets import Secret
from streamtrain.config.types import STRICT, LocalPath, Port, PositiveDuration

_ONLINE_STORE = re.compile(
    r"(?:valkey|redis)s?://(?:[\w.-]+@)?(?:[\w.-]+|\[[\w:.]+\])(?::(\d{1,5}))?(?:/\d{0,4})?"
)


def _online_store(url: str) -> str:
    address = _ONLINE_STORE.fullmatch(url)
    if address is None or int(address[1] or 0) > 65535:
        raise ValueError(
            "write valkey://host:6379, or valkeys:// for TLS; "
            "a password goes in online_store_password"
        )
    return url


@dataclass(frozen=True, config=STRICT)
class ServingSettings:
    host: str = LOOPBACK
    port: Port = 8080
    token: Secret | None = None
    """If set, every route but the probes and /metrics asks for it as a bearer token."""
    max_body_bytes: PositiveInt = 8_000_000
    max_rows: PositiveInt = 10_000
    max_queue: PositiveInt = 1024
    max_connections: PositiveInt = 4096
    max_buffered_bytes: PositiveInt | None = None
    """Of all unfinished requests and unread replies together. Unset, four of the largest bodies."""
    idle_timeout: PositiveDuration = timedelta(seconds=620)
    """Keep it above the load balancer's, or that may reuse a closed connection. Google's is 600."""
    request_timeout: PositiveDuration = timedelta(seconds=60)
    """How long a client may take to send one request."""
    read_kafka: bool = True
    """Whether a server reads the newest events from Kafka, and not only through the trainer."""
    cache_dir: LocalPath | None = None
    """Where a server keeps the checkpoint's files. Unset, it is in the user's cache."""
    online_store: Annotated[str, AfterValidator(_online_store)] | None = None
    """Valkey or Redis. The trainer fills it, and servers read the checkpoint from there."""
    online_store_password: Secret | None = None
    online_store_ca_file: LocalPath | None = None
    online_store_timeout: PositiveDuration = timedelta(milliseconds=50)
    """How long a request waits for it, before it is answered without."""

    def __post_init__(self) -> None:
        if (self.online_store_password or self.online_store_ca_file) and not self.online_store:
            raise ValueError("online_store is missing; add it, or remove its password and ca_file")

    @property
    def buffered_bytes(self) -> int:
        return self.max_buffered_bytes or 4 * max(self.max_body_bytes, 1_000_000)
