"""Sends one window at a time, and shows what the loop makes of each."""

import json
import time
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from connectors.jars import ensure_jars
from connectors.producer import Producer
from connectors.storage import Store
from streamtrain.boosting.model import Model
from streamtrain.demo.folder import CONFIG, PAYMENTS, demo_folder
from streamtrain.demo.screen import Screen, WindowResult
from streamtrain.demo.services import Services, running_services
from streamtrain.demo.simulator import CARD_TESTING, STOLEN_CARDS, Payment, simulate_hour
from streamtrain.demo.traffic import Traffic
from streamtrain.learning.evaluation import ScoreHistogram
from streamtrain.records.parser import RecordParser
from streamtrain.registry.commits import Registry
from streamtrain.registry.entries import WindowCommitted
from streamtrain.registry.models import read_model

WINDOWS = 24
CHANGE_AT = WINDOWS // 2
PAYMENTS_PER_WINDOW = 6000


def run_demo(chosen_folder: Path | None) -> None:
    began, screen = time.monotonic(), Screen(CHANGE_AT)
    ensure_jars("spark")
    ensure_jars("broker")
    # A window matures when later records arrive, so one more is sent than is shown.
    hours = [
        simulate_hour(hour, PAYMENTS_PER_WINDOW, STOLEN_CARDS if hour < CHANGE_AT else CARD_TESTING)
        for hour in range(WINDOWS + 1)
    ]
    with demo_folder(chosen_folder) as folder:
        pq.write_table(pa.concat_tables(map(pa.Table.from_pylist, hours)), folder / PAYMENTS)
        with screen.busy("Starting Kafka") as say, running_services(folder) as services:
            try:
                screen.introduce(services.config, PAYMENTS_PER_WINDOW)
                say("Starting Spark")
                with Traffic(services.config.serving, hours[0]) as traffic:
                    for result in _stream(hours, services, traffic):
                        screen.show(result)
                        say(f"{traffic.answered:,} requests answered, {traffic.failed} failed")
            finally:
                say("Stopping the server, the trainer and Kafka")
        screen.summarise(traffic, time.monotonic() - began)
        screen.suggest(folder / CONFIG, services.config)


def _stream(
    hours: list[list[Payment]], services: Services, traffic: Traffic
) -> Iterator[WindowResult]:
    kafka, store = services.config.require_kafka(), Store(services.config.store)
    registry = Registry(store)
    first_model: Model | None = None
    with Producer(kafka.bootstrap_servers, kafka.topic) as producer:
        _send(producer, hours[0])
        for hour, (payments, next_payments) in enumerate(pairwise(hours)):
            _send(producer, next_payments)
            commit = _await_commit(services, registry, traffic, windows=hour + 1)
            frozen_auc = _auc(first_model, payments) if first_model else None
            yield WindowResult(hour, commit, frozen_auc, traffic.version)
            if first_model is None and commit.version:
                first_model = read_model(store, commit.version)


def _send(producer: Producer, payments: list[Payment]) -> None:
    for payment in payments:
        producer.send(json.dumps(payment).encode())
    producer.flush()


def _await_commit(
    services: Services, registry: Registry, traffic: Traffic, windows: int
) -> WindowCommitted:
    """Returns once the server answers with the version, if any, that the window gave."""
    services.wait_until(lambda: registry.refresh().windows >= windows)
    commit, live = registry.state.last_commit, registry.state.live
    assert commit is not None
    services.wait_until(lambda: live is None or traffic.version == live.number)
    return commit


def _auc(model: Model, payments: list[Payment]) -> float | None:
    schema = model.encoding.schema
    rows = list(map(RecordParser(schema).features, payments))
    is_fraud = np.array([payment[schema.label] == 1 for payment in payments])
    return ScoreHistogram.of(model.score(model.encoding.encode_values(rows)), is_fraud).auc()
