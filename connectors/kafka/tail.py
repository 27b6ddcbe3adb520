"""Follows the ends of some topics, without joining a group."""

import time
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from kafka import KafkaConsumer, TopicPartition

from connectors.kafka.access import KafkaAccess
from connectors.kafka.admin import Offsets
from connectors.kafka.faults import connecting, explained_kafka_errors

_TIMEOUT_MS = 3000
_RECORDS_A_TURN = 10_000
_MOST_SECONDS_A_TURN = 0.25
_NEW_PARTITIONS_SEEN_MS = 5000


class Turn(NamedTuple):
    records: list[Any]
    reached: Offsets
    ends: Offsets
    """As the turn began. They include what an open transaction holds back."""


class Tail:
    """It reads committed records. A partition that `starts` lacks is read from its beginning."""

    def __init__(self, access: KafkaAccess, starts: Mapping[str, Offsets]) -> None:
        self._access = access
        self._reached = {topic: dict(offsets) for topic, offsets in starts.items()}
        options = access.python_options() | {
            "isolation_level": "read_committed",
            "enable_auto_commit": False,
            "auto_offset_reset": "earliest",
            "allow_auto_create_topics": False,
            # A request for the offsets queues behind the fetch that is open.
            "fetch_max_wait_ms": 10,
            "bootstrap_timeout_ms": _TIMEOUT_MS,
            "metadata_max_age_ms": _NEW_PARTITIONS_SEEN_MS,
            "metrics_enabled": False,
        }
        with connecting(access):
            self._consumer = KafkaConsumer(**options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._consumer.close(autocommit=False, timeout_ms=_TIMEOUT_MS)

    def read(self) -> dict[str, Turn]:
        """By topic, what it has now. Only the request for the ends shows that Kafka is there."""
        consumer, reached = self._consumer, self._reached
        records: dict[str, list[Any]] = {topic: [] for topic in reached}
        with explained_kafka_errors(self._access):
            places = self._assigned()
            ends = consumer.end_offsets(places, _TIMEOUT_MS)
            deadline, count, wait_ms = time.monotonic() + _MOST_SECONDS_A_TURN, 0, 0
            while count < _RECORDS_A_TURN and time.monotonic() < deadline:
                for place, own in consumer.poll(wait_ms, _RECORDS_A_TURN).items():
                    records[place.topic] += own
                    reached[place.topic][place.partition] = own[-1].offset + 1
                    count += len(own)
                # The last offsets may hold only the markers of transactions.
                for place in (p for p in places if reached[p.topic][p.partition] < ends[p]):
                    if (position := consumer.position(place, _TIMEOUT_MS)) is not None:
                        reached[place.topic][place.partition] = position
                if all(reached[p.topic][p.partition] >= end for p, end in ends.items()):
                    break
                wait_ms = 20
        highest = {p: max(end, consumer.highwater(p) or 0) for p, end in ends.items()}
        return {
            topic: Turn(
                own,
                dict(reached[topic]),
                {p.partition: end for p, end in highest.items() if p.topic == topic},
            )
            for topic, own in records.items()
        }

    def _assigned(self) -> list[TopicPartition]:
        consumer = self._consumer
        for topic, reached in self._reached.items() if consumer.assignment() else ():
            for partition in consumer.partitions_for_topic(topic):
                reached.setdefault(partition, 0)
        places = [TopicPartition(topic, at) for topic, own in self._reached.items() for at in own]
        if set(places) != consumer.assignment():
            consumer.assign(places)
            for place in places:
                consumer.seek(place, self._reached[place.topic][place.partition])
        return places
