"""Two servers under load, while the trainer, Kafka, the store and Valkey each go away in turn.

python -m benchmarks.outages [files|valkey]...
"""

import json
import os
import queue
import sys
import tempfile
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import structlog

from benchmarks.results import Figures
from benchmarks.trainers import await_that, running, running_trainer
from connectors.kafka.admin import ensure_topics
from connectors.kafka.broker import embedded_broker
from connectors.kafka.producer import Producer
from connectors.ports import free_port
from streamtrain.records.times import SECOND, iso, now
from streamtrain.store.backends import open_store
from streamtrain.store.logs import StoreLogs
from tests.features.story import ACCOUNTS, story
from tests.features.test_three_topics import backtests_columns, config_for
from tests.servers import Client
from tests.services import minio, s3_environment, stopped, valkey
from tests.streaming import send

RATE, PROBED_EVERY = 20, 8
TRAINER_DOWN_SECONDS, OUTAGE_SECONDS, SETTLING_SECONDS, STEADY_SECONDS = 120, 15, 15, 15
SETTLING = "settling"
WITHOUT_KAFKA = "Kafka stopped"


class Traffic:
    """Each payment follows a login by 2 s, is scored and then sent, and is answered after 0.3 s.

    Every other payment is part of a burst at one shop.
    """

    def __init__(self, config, clients, topics):
        self.phase, self.topics, self._clients = SETTLING, topics, clients
        self._config, self._stop = config, threading.Event()
        self.served, self.failures, self.delays = defaultdict(dict), 0, defaultdict(list)
        self.slowest = defaultdict(float)
        self._probes = queue.Queue()

    def run(self):
        names = {"t": self._config.kafka.topic} | {s.name: s.topic for s in self._config.streams}
        with ExitStack() as stack:
            producers = {
                name: stack.enter_context(Producer(self._config.kafka.access(), topic))
                for name, topic in names.items()
            }
            for due, name, event in self._events():
                time.sleep(max(due - now(), 0) / SECOND)
                if name == "t":
                    self._score(event)
                producers[name].send(json.dumps(event).encode())
                self.topics[name].append(event)
                if name == "t" and event["account"].startswith("probed"):
                    self._probes.put((event, time.monotonic(), self.phase))
        self._probes.put(None)

    def probe(self):
        """Asks each server until it has a new account's first payment."""
        while probe := self._probes.get():
            payment, sent_at, phase = probe
            asked = {"account": payment["account"], "amount": 1}
            for client in self._clients if phase not in (SETTLING, WITHOUT_KAFKA) else ():
                while not self._stop.is_set():
                    columns = client.columns(asked | {"time": iso(now() + 2 * SECOND)})
                    if columns["activity.account.count_10m"] > 0:
                        break
                    time.sleep(0.02)
            self.delays[phase].append(time.monotonic() - sent_at)

    def stop(self):
        self._stop.set()

    def _score(self, payment):
        client, began = self._clients[len(self.topics["t"]) // 2 % 2], time.monotonic()
        status, answer = client.post("/predict?columns=true", payment)
        self.slowest[self.phase] = max(self.slowest[self.phase], time.monotonic() - began)
        self.failures += status != 200
        columns = np.array([*answer.get("columns", {}).values()], float)
        self.served[self.phase][payment["payment_id"]] = columns

    def _events(self):
        random, start, pending, at = np.random.default_rng(0), now() + SECOND, [], 0
        while not self._stop.is_set():
            logged_in = start + at * SECOND // RATE
            paid, name = logged_in + 2 * SECOND, f"live-{at}"
            account = f"a{random.integers(20 * ACCOUNTS)}" if at % PROBED_EVERY else f"probed-{at}"
            shop = "burst" if at % 2 else f"s{random.integers(100)}"
            payment = {"payment_id": name, "time": iso(paid), "account": account, "shop": shop}
            payment |= {"amount": 20, "channel": "web", "fraud": None}
            kind, status = (
                random.choice(["good", "failed"]),
                random.choice(["approved", "declined"]),
            )
            login = {"id": name, "user": account, "kind": kind, "ip": "ip", "at": iso(logged_in)}
            answered = paid + 3 * SECOND // 10
            answer = {"payment": name, "at": iso(answered), "status": status}
            pending += [(logged_in, "logins", login), (paid, "t", payment)]
            pending = sorted([*pending, (answered, "answers", answer)], key=lambda each: each[0])
            while pending and pending[0][0] <= logged_in:
                yield pending.pop(0)
            at += 1


class System:
    def __init__(self, folder: Path, has_valkey: bool, stack: ExitStack, servers: int = 2) -> None:
        self.folder, self.stack, self.has_valkey = folder, stack, has_valkey
        self.store_port, self.valkey_port = free_port(), free_port()
        os.environ |= s3_environment(self.store_port)
        self.broker = stack.enter_context(embedded_broker(folder / "kafka", free_port()))
        self.start_store()
        serving = {"cache_dir": "cache"}
        if has_valkey:
            self.start_valkey()
            serving = {"online_store": f"valkey://127.0.0.1:{self.valkey_port}"}
        kafka = {"bootstrap_servers": self.broker.address, "topic": "payments"}
        kafka["decision_topic"] = "decisions"
        settings = {"store": "s3://streamtrain/s", "checkpoint_dir": "scratch", "serving": serving}
        self.config = config_for(folder, kafka, **settings)
        self.history = story(range(4))
        ensure_topics(self.config.kafka.access(), self.config.topics, 2)
        send(self.config, self.history["t"])
        for stream in self.config.streams:
            send(self.config, self.history[stream.name], topic=stream.topic)
        self.start_trainer()
        logs = StoreLogs(open_store(self.config.store))
        await_that(lambda: logs.commits.refresh().progress.windows >= 2, self.trainer, 0.5)
        self.clients = [self._server(number) for number in range(servers)]

    def start_store(self):
        self.store = self.stack.enter_context(minio(self.folder / "minio", self.store_port))

    def start_valkey(self):
        self.valkey = self.stack.enter_context(valkey(self.folder, self.valkey_port))

    def start_trainer(self):
        self.trainer = self.stack.enter_context(running_trainer(self.folder / "config.yaml"))

    def _server(self, number: int) -> Client:
        os.environ["STREAMTRAIN_SERVING__PORT"] = str(port := free_port())
        command = ("-m", "streamtrain", "serve", "-c", self.folder / "config.yaml")
        log = self.folder / f"serve-{number}.log"
        self.stack.enter_context(running(*command, log=log, ready='"listening"'))
        return Client(f"127.0.0.1:{port}")


def go_through_outages(system: System, traffic: Traffic) -> dict[str, float]:
    """Gives what a metric showed of each."""
    shown = {}

    def spend(seconds: float, phase: str, metric: str | None = None) -> None:
        traffic.phase = phase
        time.sleep(seconds)
        if metric:
            shown[f"{phase}: {metric}"] = system.clients[0].metric(metric)

    def recover(name: str) -> None:
        spend(SETTLING_SECONDS, SETTLING)
        spend(STEADY_SECONDS, f"after {name}")

    spend(SETTLING_SECONDS, SETTLING)
    spend(STEADY_SECONDS, "before")
    for process in (*system.trainer.children(recursive=True), system.trainer):
        process.kill()
    spend(TRAINER_DOWN_SECONDS, "trainer killed", "kafka_behind_seconds")
    traffic.phase = "trainer back"
    system.start_trainer()
    spend(2 * STEADY_SECONDS, "trainer back")
    traffic.phase = WITHOUT_KAFKA
    time.sleep(1)
    with stopped(system.broker.process):
        spend(OUTAGE_SECONDS, WITHOUT_KAFKA, "kafka_behind_seconds")
    recover("Kafka")
    system.store.kill()
    spend(OUTAGE_SECONDS, "store killed", "model_stale")
    system.start_store()
    recover("the store")
    if system.has_valkey:
        traffic.phase = "Valkey stopped"
        with stopped(system.valkey):
            spend(OUTAGE_SECONDS / 2, "Valkey stopped", "online_store_readable")
            system.valkey.kill()
        spend(OUTAGE_SECONDS / 2, "Valkey killed", "online_store_readable")
        system.start_valkey()
        recover("Valkey, which came back empty")
    shown["at the end: decisions dropped"] = sum(
        client.metric("decisions_dropped_total", "buffer_full") for client in system.clients
    )
    return shown


def measure(folder: Path, kind: str, figures: Figures) -> None:
    with ExitStack() as stack, ThreadPoolExecutor(2) as threads:
        system = System(folder, kind == "valkey", stack)
        traffic = Traffic(system.config, system.clients, system.history)
        sending = [threads.submit(traffic.run), threads.submit(traffic.probe)]
        try:
            shown = go_through_outages(system, traffic)
        finally:
            traffic.stop()
        for each in sending:
            each.result()
    with pytest.MonkeyPatch.context() as patch:
        expected = backtests_columns(traffic.topics, system.config, patch)
    results = {}
    for phase, served in traffic.served.items():
        same = [np.allclose(own, expected[name], 1e-4, 1e-3, True) for name, own in served.items()]
        results[phase] = {"requests": len(same), "with a backtest's columns": sum(same)}
        results[phase]["slowest answer, ms"] = round(1000 * traffic.slowest[phase])
        if phase not in (SETTLING, WITHOUT_KAFKA):
            delays = np.quantile(traffic.delays[phase], [0.5, 0.99]).round(3).tolist()
            results[phase]["seconds to both servers, median and p99"] = delays
    figures.note(kind, results | shown | {"failed requests": traffic.failures})


if __name__ == "__main__":
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    with Figures("outages") as results:
        for chosen in sys.argv[1:] or ("files", "valkey"):
            with tempfile.TemporaryDirectory() as scratch:
                measure(Path(scratch), chosen, results)
