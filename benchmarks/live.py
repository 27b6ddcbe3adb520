"""Payments in real time through Kafka, a trainer and two servers, on a folder and on MinIO.

It compares the columns that requests got with a backtest's, and times how soon a payment is seen.
python -m benchmarks.live
"""

import json
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks.results import Figures, write_config
from benchmarks.trainers import running, running_trainer
from connectors.kafka.admin import ensure_topics
from connectors.kafka.broker import embedded_broker
from connectors.kafka.producer import Producer
from connectors.ports import LOOPBACK, free_port
from streamtrain.backtest.replay import Landed
from streamtrain.config.loading import load_config
from streamtrain.config.settings import Config
from streamtrain.features.aggregates.publisher import Publisher
from streamtrain.features.columns import Columns
from streamtrain.records.batches import parse_labels, parse_records
from streamtrain.records.schema import Schema
from streamtrain.records.schema_variants import label_schema_of
from streamtrain.records.tables import features_as
from streamtrain.records.times import iso, micros, now
from streamtrain.store.backends import MemoryStore
from streamtrain.store.commits.entries import TrainerStarted
from streamtrain.store.logs import StoreLogs
from streamtrain.store.workers import Workers
from tests.servers import Client
from tests.services import minio, s3_environment

RATE, SECONDS = 40, 45
SCHEMA = {
    "id": "id",
    "time": "time",
    "label": "fraud",
    "label_time": "reported_at",
    "features": ["amount"],
    "amount": "amount",
    "entities": {"card": ["card"], "device": ["device"], "shop": ["shop"]},
}
WINDOW = {"size": "15s", "label_delay": "5s", "label_horizon": "1h", "unlabelled": "negative"}


def _payment(number: int, random: np.random.Generator) -> dict:
    """Every eighth has a new card, by which its arrival is timed."""
    card = f"new-{number}" if number % 8 == 0 else int(random.integers(300))
    keys = {"card": card, "device": int(random.integers(100)), "shop": int(random.integers(20))}
    return {"id": number, "time": iso(now()), "amount": round(random.lognormal(3), 2)} | keys


def _seconds_until_seen(client: Client, payment: dict, sent_at: float) -> float:
    """Asked as of a minute ahead, so that the lag holds nothing back. A retry never sees itself."""
    while True:
        asked = payment | {"id": "probe", "time": iso(now() + 60_000_000)}
        if client.post("/predict?columns=true", asked)[1]["columns"]["activity.card.count_1d"]:
            return time.monotonic() - sent_at
        time.sleep(0.2)


def _traffic(config: Config, clients: list[Client]):
    """Measured from when both servers have a version."""
    kafka, random = config.kafka, np.random.default_rng(0)
    sent, reports, served, delays, due = [], [], {}, [], []
    with (
        Producer(kafka.access(), kafka.topic) as payments,
        Producer(kafka.access(), kafka.label_topic) as labels,
        ThreadPoolExecutor(64) as pool,
    ):
        began, is_ready = time.monotonic(), False
        for number in count():
            time.sleep(max(began + number / RATE - time.monotonic(), 0))
            client, payment, at = (
                clients[number // 8 % 2],
                _payment(number, random),
                time.monotonic(),
            )
            if is_ready:
                served[number] = client.post("/predict?columns=true", payment)[1]["columns"]
            elif number % RATE == 0:
                is_ready = all(each.call("GET", "/v2/health/ready")[0] == 200 for each in clients)
            sent.append(json.dumps(payment).encode())
            payments.send(sent[-1])
            if is_ready and number % 8 == 0:
                delays.append(pool.submit(_seconds_until_seen, client, payment, at))
            if random.random() < (0.3 if payment["shop"] == 0 else 0.03):
                due.append((at + 2, number))
            while due and due[0][0] <= at:
                report = {"id": due.pop(0)[1], "fraud": 1, "reported_at": iso(now())}
                reports.append(json.dumps(report).encode())
                labels.send(reports[-1])
            if len(served) == RATE * SECONDS:
                payments.flush()
                return sent, reports, served, [delay.result() for delay in delays]
    raise AssertionError


def _in_a_backtest(config: Config, sent: list[bytes], reports: list[bytes]) -> np.ndarray:
    schema, logs = Schema.of(config), StoreLogs(MemoryStore())
    rows = parse_records(pa.array(sent), schema, now()).table
    told = parse_labels(pa.array(reports), [0] * len(reports), label_schema_of(schema), now()).table
    logs.commits.try_append(TrainerStarted.of(config))
    workers = Workers(logs.store, micros(config.window.size), schema)
    Landed.of(rows.append_column("row", [np.arange(len(rows))]), config, told).write(logs, workers)
    Publisher(config, logs, workers).checkpoint(now())
    every = schema.remembering(schema.activity)
    return np.column_stack(features_as(Columns.for_version(logs, config, every)(rows), every)[1:])


def measure(folder: Path, broker: str, store: str) -> tuple[float, list[float]]:
    kafka = {
        "bootstrap_servers": broker,
        "topic": folder.name,
        "label_topic": f"{folder.name}-labels",
    }
    settings = {"store": store, "kafka": kafka, "schema": SCHEMA, "window": WINDOW}
    ports = [free_port(), free_port()]
    paths = [write_config(folder / str(p), **settings, serving={"port": p}) for p in ports]
    config = load_config(paths[0], {})
    ensure_topics(config.kafka.access(), config.topics, 2)
    with ExitStack() as stack:
        stack.enter_context(running_trainer(paths[0]))
        for path in paths:
            command = ("-m", "streamtrain", "serve", "-c", path)
            stack.enter_context(
                running(*command, log=path.with_name("serve.log"), ready='"listening"')
            )
        sent, reports, served, delays = _traffic(config, [Client(f"{LOOPBACK}:{p}") for p in ports])
    expected = _in_a_backtest(config, sent, reports)[[*served]]
    found = np.array([[*columns.values()] for columns in served.values()], float)
    return np.isclose(found, expected, 1e-4, 1e-4, equal_nan=True).all(axis=1).mean(), delays


if __name__ == "__main__":
    os.environ.update(s3_environment(s3_port := free_port()))
    with (
        tempfile.TemporaryDirectory() as scratch,
        embedded_broker(Path(scratch, "kafka"), free_port()) as embedded,
        minio(Path(scratch), s3_port),
        Figures("live") as figures,
    ):
        stores = {"folder": f"{scratch}/state", "MinIO": "s3://streamtrain/live/"}
        runs = {n: measure(Path(scratch, n), embedded.address, s) for n, s in stores.items()}
        figures.compare(
            "Share of requests with a backtest's columns", {n: [r[0]] for n, r in runs.items()}
        )
        for name, share in {"Median": 0.5, "p99": 0.99}.items():
            seconds = {n: [np.quantile(r[1], share)] for n, r in runs.items()}
            figures.compare(f"{name} seconds until a server has a payment; the lag is 5", seconds)
