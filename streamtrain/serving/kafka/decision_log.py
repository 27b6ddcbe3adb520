"""Sends what a server has decided to the decision topic. No answer waits for it."""

import threading
import time
from collections import deque
from collections.abc import Callable
from itertools import chain, islice, repeat

import structlog

from connectors.helper_process import Channel, helper_process
from streamtrain.config.kafka import KafkaSettings
from streamtrain.decisions.actions import ACTIONS, ALLOW
from streamtrain.decisions.contract import Ruling
from streamtrain.records.decision_fields import Served
from streamtrain.records.times import now
from streamtrain.serving.scoring.scorer import Result

MOST_WAITING = 200_000
RESERVED = 50_000
"""Further room for payments that were not plainly allowed, whose labels depend on their records."""
REASONS = ("buffer_full", "no_id")

_WRITER = "streamtrain.serving.kafka.decision_writer"
_BATCH = 2000
_PAUSE_SECONDS = 0.1
_RETRY_SECONDS = 1
_SILENT_SECONDS = 120
_LAST_SECONDS = 1.5

log = structlog.get_logger()


class DecisionLog:
    """A decision is held until the broker has confirmed it, so it may be written twice."""

    def __init__(
        self,
        kafka: KafkaSettings,
        on_written: Callable[[int], None],
        on_dropped: Callable[[str], None],
    ) -> None:
        self._kafka, self._on_written, self._on_dropped = kafka, on_written, on_dropped
        self._waiting: deque[Served] = deque()
        self._lock = threading.Lock()
        self._ends_at: float | None = None
        self._fault: str | None = None

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, result: Result) -> None:
        decided_at = now()
        rulings = chain(result.rulings or (), repeat(None))
        for payment, score, ruling in zip(result.payments, result.scores.tolist(), rulings):  # noqa: B905
            is_plain = ruling is None or (ruling.action == ALLOW and ruling.pass_chance == 1)
            if payment.id is None:
                self._on_dropped("no_id")
            elif len(self._waiting) >= MOST_WAITING + RESERVED * (not is_plain):
                self._on_dropped("buffer_full")
            else:
                served = (payment.id, payment.time, result.version, score, *_told(ruling))
                with self._lock:
                    self._waiting.append((*served, payment.lacked, decided_at))

    def run(self, stop: threading.Event) -> None:
        """Once it is stopped, it goes on for a moment with what is left."""
        while self._goes_on(stop):
            try:
                with helper_process(_WRITER) as channel:
                    channel.send(self._kafka)
                    self._write(channel, stop)
            except Exception as error:  # noqa: BLE001  (the decisions wait for another)
                self._note(f"the process that writes them has ended ({type(error).__name__})")
                time.sleep(_RETRY_SECONDS)
        if left := len(self):
            log.error("some decisions were never written", decisions=left)

    def _write(self, channel: Channel, stop: threading.Event) -> None:
        while self._goes_on(stop):
            with self._lock:
                batch = list(islice(self._waiting, _BATCH))
            if batch:
                channel.send(batch)
                if not self._await_reply(channel, stop):
                    return
                self._note(fault := channel.recv())
                if fault is None:
                    self._on_written(len(batch))
                    for _ in batch:
                        self._waiting.popleft()
            if self._fault or len(self._waiting) < _BATCH:
                stop.wait(_RETRY_SECONDS if self._fault else _PAUSE_SECONDS)

    def _await_reply(self, channel: Channel, stop: threading.Event) -> bool:
        deadline = time.monotonic() + _SILENT_SECONDS
        while self._goes_on(stop):
            if channel.poll(_PAUSE_SECONDS):
                return True
            if time.monotonic() > deadline:
                raise TimeoutError
        return False

    def _goes_on(self, stop: threading.Event) -> bool:
        if not stop.is_set():
            return True
        self._ends_at = self._ends_at or time.monotonic() + _LAST_SECONDS
        return bool(len(self)) and time.monotonic() < self._ends_at

    def _note(self, fault: str | None) -> None:
        if fault and not self._fault:
            log.error("decisions wait to be written", reason=fault)
        self._fault = fault


def _told(ruling: Ruling | None) -> tuple[str | None, str | None, float | None, tuple[str, ...]]:
    if ruling is None:
        return None, None, None, ()
    matched = (
        tuple(o.rule for o in ruling.outcomes if o.kind == "matched") if ruling.outcomes else ()
    )
    return ACTIONS[ruling.action], ruling.decided_by, ruling.pass_chance, matched
