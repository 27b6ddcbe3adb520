"""Sends records to a Kafka topic, and knows whether each one arrived."""

import threading
from collections import deque
from typing import Any, Self

from kafka import KafkaProducer

from connectors.kafka.access import KafkaAccess
from connectors.kafka.faults import connecting, explained_kafka_errors

# kafka-python buffers without limit, so the sender waits once this many are unconfirmed.
_MAX_UNCONFIRMED = 20_000
_CLOSE_SECONDS = 5


class Producer:
    """Leaving the `with` block normally means that the broker has confirmed every record.

    By default records are stamped with the present: retention would delete old stamps at once.
    """

    def __init__(self, access: KafkaAccess, topic: str, timeout_seconds: int | None = None) -> None:
        """With a timeout, it gives up on a broker or a record after about so long."""
        self._access, self._topic = access, topic
        self._unconfirmed: deque[Any] = deque()
        options = access.python_options() | {"batch_size": 256 * 1024, "linger_ms": 20}
        if timeout_seconds:
            names = ("bootstrap_timeout_ms", "max_block_ms", "request_timeout_ms")
            options |= dict.fromkeys(names, 1000 * timeout_seconds)
            options |= {"delivery_timeout_ms": 2000 * timeout_seconds, "metrics_enabled": False}
        with connecting(access):
            self._client = KafkaProducer(**options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            if error_type is None:
                self.flush()
        finally:
            # Ctrl-C can leave one of the client's locks held, and closing would then never end.
            closing = threading.Thread(target=self._client.close, args=(1,), daemon=True)
            closing.start()
            closing.join(_CLOSE_SECONDS)

    def send(
        self, value: bytes | None, key: bytes | None = None, sent_at_ms: int | None = None
    ) -> None:
        with explained_kafka_errors(self._access):
            self._unconfirmed.append(
                self._client.send(self._topic, value, key, timestamp_ms=sent_at_ms)
            )
            if len(self._unconfirmed) > _MAX_UNCONFIRMED:
                self._unconfirmed.popleft().get()

    def flush(self) -> None:
        with explained_kafka_errors(self._access):
            self._client.flush()
            while self._unconfirmed:
                self._unconfirmed.popleft().get()
