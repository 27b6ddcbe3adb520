"""Simulated payments in real time, for as long as a deployment is left running."""

import heapq
import itertools
import json
import random
import threading
import time
from datetime import UTC, datetime

from connectors.errors import UsageError
from connectors.kafka.admin import ensure_topics
from connectors.kafka.producer import Producer
from streamtrain.config.settings import Config
from streamtrain.demo.simulator import (
    CARD_TESTING,
    STOLEN_CARDS,
    Payment,
    at_terminals,
    simulate_hour,
)
from streamtrain.demo.traffic import ask
from streamtrain.records.schema import Schema

_WINDOWS_BETWEEN_CHANGES = 30


def simulate(config: Config, rate: int, server: str | None, stop: threading.Event) -> None:
    """Each payment is scored first, and goes on the topic with its score and version."""
    kafka, window = config.require_kafka(), config.window.size.total_seconds()
    _refuse_other_data(config)
    ensure_topics(kafka.access(), config.topics)
    reports: list[tuple[float, str]] = []
    began, delay = int(time.time()), config.window.label_delay.total_seconds()
    with (
        Producer(kafka.access(), kafka.topic) as payments,
        Producer(kafka.access(), kafka.label_topic or kafka.topic) as labels,
    ):
        for second in itertools.count(began):
            if stop.wait(max(second - time.time(), 0)):
                return
            hour = int((second - began) / window)
            thieves = (STOLEN_CARDS, CARD_TESTING)[hour // _WINDOWS_BETWEEN_CHANGES % 2]
            simulated = simulate_hour(0, rate, thieves, seed=second)
            batch = _payments_of(second, at_terminals(simulated, hour, seed=second))
            answers = ask(server, batch) if server else None
            for payment, answer in zip(batch, answers or [{}] * rate, strict=True):
                if kafka.label_topic and payment.pop("fraud"):
                    due = second + random.lognormvariate(-1, 1) * delay
                    heapq.heappush(reports, (due, str(payment["payment_id"])))
                payments.send(json.dumps(payment | answer).encode())
            while reports and reports[0][0] <= second:
                due, payment_id = heapq.heappop(reports)
                report = {"payment_id": payment_id, "fraud": 1, "reported_at": _iso(due)}
                labels.send(json.dumps(report).encode())


def _refuse_other_data(config: Config) -> None:
    """A real model would learn the made-up payments and frauds, if they reached its topics."""
    [payment] = at_terminals(simulate_hour(0, 1, STOLEN_CARDS), hour=0)
    if lacking := [name for name in Schema.of(config).sent_features if name not in payment]:
        raise UsageError(
            f"simulated payments have no {lacking[0]}, so this config is for other data, and "
            "nothing is sent to its topics: use one like the demo's, or `produce` a file"
        )


def _payments_of(second: int, simulated: list[Payment]) -> list[Payment]:
    return [
        payment | {"payment_id": f"p{second}-{at}", "time": _iso(second + at / len(simulated))}
        for at, payment in enumerate(simulated)
    ]


def _iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()
