"""Keeps a server's activity fresh from Kafka, whether or not the trainer is there."""

import threading
import time
from concurrent.futures import Executor, ThreadPoolExecutor
from itertools import count

import structlog

from connectors.helper_process import Channel, helper_process
from streamtrain.config.kafka import KafkaSettings
from streamtrain.records.times import SECOND, now
from streamtrain.serving.activity.served import Assignment, ServedActivity
from streamtrain.serving.kafka.messages import ReadOrder, ReadReply

_READER = "streamtrain.serving.kafka.event_reader"
_LOOK_SECONDS = 0.1
_RETRY_SECONDS = 1
_RESTART_SECONDS = 5
_SILENT_SECONDS = 120
"""A process that has said nothing for so long hangs, and is replaced."""

log = structlog.get_logger()


class NewestEvents:
    def __init__(self, kafka: KafkaSettings, activity: ServedActivity) -> None:
        self._kafka, self._activity = kafka, activity
        self._numbers = count()
        self._drained_at = now()
        self.fault: str | None = None
        self.has_tried = threading.Event()
        """Set once it has caught up, has failed, or has found nothing to read."""

    def seconds_behind(self) -> float:
        """Since the last moment at which it had read all of every topic, or else since it began."""
        if self._activity.layout is None:
            self._drained_at = now()
        self._drained_at = max(self._drained_at, self._activity.kafka_drained_at)
        return (now() - self._drained_at) / SECOND

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            if self._activity.assignment(None) is None:
                self.has_tried.set()
                stop.wait(_LOOK_SECONDS)
                continue
            try:
                with ThreadPoolExecutor(1) as senders, helper_process(_READER) as channel:
                    self._follow(channel, senders, stop)
            except Exception as error:  # noqa: BLE001  (a server goes on without Kafka)
                self._fail(f"the process that reads Kafka has ended ({type(error).__name__})")
                stop.wait(_RESTART_SECONDS)

    def _follow(self, channel: Channel, senders: Executor, stop: threading.Event) -> None:
        current: Assignment | None = None
        number, heard_at = -1, time.monotonic()
        while not stop.is_set():
            if (wanted := self._activity.assignment(current)) is not current:
                current, number, heard_at = wanted, next(self._numbers), time.monotonic()
                order = self._order(number, wanted) if wanted else None
                # The reader may be in the middle of a long reply, which this thread must take.
                senders.submit(channel.send, order)
            if not channel.poll(_LOOK_SECONDS):
                if current and time.monotonic() - heard_at > _SILENT_SECONDS:
                    raise TimeoutError
                continue
            reply: ReadReply = channel.recv()
            heard_at = time.monotonic()
            if current is None or reply.number != number:
                continue
            if reply.fault:
                self._fail(reply.fault)
                current = None
                stop.wait(_RETRY_SECONDS)
            else:
                self._take(current, reply)

    def _order(self, number: int, assignment: Assignment) -> ReadOrder:
        _, schema, layout, starts = assignment
        return ReadOrder(number, self._kafka, schema, layout, starts)

    def _take(self, assignment: Assignment, reply: ReadReply) -> None:
        self._activity.add(assignment, reply.fetched)
        if self.fault:
            log.info("reading the newest events from Kafka again")
        self.fault = None
        if self._activity.kafka_drained_at:
            self.has_tried.set()

    def _fail(self, reason: str) -> None:
        if self.fault is None:
            log.warning("activity comes only through the trainer, without Kafka", reason=reason)
        self.fault = reason
        self.has_tried.set()
