"""What a server and the process that reads Kafka for it say to each other."""

from collections.abc import Sequence
from typing import NamedTuple

from streamtrain.config.kafka import KafkaSettings
from streamtrain.records.schema import Schema
from streamtrain.serving.activity.unpublished import Fetched
from streamtrain.store.activity import ActivityLayout, TopicOffsets


class ReadOrder(NamedTuple):
    """It takes the place of the last order. None in its place stops the reading."""

    number: int
    kafka: KafkaSettings
    schema: Schema
    layout: ActivityLayout
    starts: dict[str, TopicOffsets]


class ReadReply(NamedTuple):
    number: int
    """Of the order that it obeys."""
    fetched: Sequence[Fetched] = ()
    fault: str | None = None
    """After one, nothing is read until the next order."""
