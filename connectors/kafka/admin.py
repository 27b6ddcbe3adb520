"""Looks at and creates Kafka topics, and sets a consumer group's offsets."""

import time
import uuid
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import filterfalse
from typing import Self

from kafka import KafkaAdminClient, OffsetAndMetadata, TopicPartition
from kafka.admin import OffsetSpec
from kafka.errors import (
    CoordinatorLoadInProgressError,
    CoordinatorNotAvailableError,
    NoError,
    NotCoordinatorError,
    TopicAlreadyExistsError,
    UnknownTopicOrPartitionError,
    for_code,
)

from connectors.kafka.access import KafkaAccess
from connectors.kafka.faults import connecting, explained_kafka_errors

Offsets = dict[int, int]

_READ_UNCOMMITTED = 0
_READ_COMMITTED = 1
# Worth a retry. A new cluster answers with these while it creates __consumer_offsets.
_COORDINATOR_ERRORS = (
    CoordinatorNotAvailableError,
    CoordinatorLoadInProgressError,
    NotCoordinatorError,
)
_COORDINATOR_PAUSES = (0.2, 0.5, 1, 2, 4)


@dataclass(frozen=True)
class Topic:
    id: str | None
    """Changes when the topic is deleted and created again. Kafka before 2.8 has none."""
    first_offsets: Offsets
    end_offsets: Offsets
    """Where a reader of committed records would stop now: the last stable offsets."""
    blocked: Offsets = field(default_factory=dict)
    """For each partition with an open transaction, the offsets from that transaction's first on.

    They include other producers' records. None of them can be read until the transaction ends.
    """

    @property
    def high_watermarks(self) -> Offsets:
        """The end of all that has been sent, whether or not it can be read yet."""
        return {at: end + self.blocked.get(at, 0) for at, end in self.end_offsets.items()}


def topic_id(given: object) -> str | None:
    """None for each way of saying that there is none, such as an id of all zeros."""
    return None if str(given) in ("None", str(uuid.UUID(int=0))) else str(given)


class Cluster:
    """One admin connection. Every call gives up after about `timeout_seconds`."""

    def __init__(self, access: KafkaAccess, timeout_seconds: float = 30) -> None:
        self._access = access
        timeout_ms = int(timeout_seconds * 1000)
        with connecting(access):
            self._admin = KafkaAdminClient(
                **access.python_options(),
                bootstrap_timeout_ms=timeout_ms,
                request_timeout_ms=timeout_ms,
                reconnect_backoff_max_ms=1000,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._admin.close()

    def describe(self, name: str) -> Topic | None:
        """The topic's id and offsets, or None if there is no such topic."""
        with explained_kafka_errors(self._access):
            [topic] = self._admin.describe_topics([name])
            if topic["error_code"] == UnknownTopicOrPartitionError.errno:
                return None
            if topic["error_code"]:
                raise for_code(topic["error_code"])(name)
            partitions = [TopicPartition(name, p["partition_index"]) for p in topic["partitions"]]
            firsts = self._offsets(partitions, OffsetSpec.EARLIEST, _READ_COMMITTED)
            # In this order, records that are sent between the two calls do not look blocked.
            sent = self._offsets(partitions, OffsetSpec.LATEST, _READ_UNCOMMITTED)
            ends = self._offsets(partitions, OffsetSpec.LATEST, _READ_COMMITTED)
        blocked = {at: sent[at] - end for at, end in ends.items() if sent[at] > end}
        return Topic(topic_id(topic.get("topic_id")), firsts, ends, blocked)

    def commit_offsets(self, group: str, offsets: Mapping[str, Offsets]) -> None:
        """Kafka refuses this for a group that has members."""
        commits = {
            TopicPartition(topic, partition): OffsetAndMetadata(offset, "", -1)
            for topic, own in offsets.items()
            for partition, offset in own.items()
        }
        with explained_kafka_errors(self._access):
            for pause in _COORDINATOR_PAUSES:
                with suppress(*_COORDINATOR_ERRORS):
                    self._commit(group, commits)
                    return
                time.sleep(pause)
            self._commit(group, commits)

    def _commit(self, group: str, commits: dict[TopicPartition, OffsetAndMetadata]) -> None:
        for result in self._admin.alter_group_offsets(group, commits).values():
            if result is not NoError:
                raise result(group)

    def _offsets(
        self, partitions: list[TopicPartition], which: OffsetSpec, isolation_level: int
    ) -> Offsets:
        found = self._admin.list_partition_offsets(
            dict.fromkeys(partitions, which), isolation_level=isolation_level
        )
        return {place.partition: answer.offset for place, answer in found.items()}


def ensure_topics(access: KafkaAccess, names: Iterable[str], partitions: int | None = None) -> None:
    options = {"num_partitions": partitions} if partitions else {}
    with Cluster(access) as cluster:
        for name in filterfalse(cluster.describe, names):
            with explained_kafka_errors(access), suppress(TopicAlreadyExistsError):
                cluster._admin.create_topics({name: options}, wait_for_metadata=True)
