"""Activity of 10 million cards, beside 100,000, none, and MLServer on Valkey. It needs no Spark.

python -m benchmarks.activity MLSERVER_PROGRAM
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from unittest.mock import patch

import numpy as np
import psutil
import pyarrow as pa
import structlog

from benchmarks.disputes import HOUR
from benchmarks.load import send_load
from benchmarks.results import REPEATS, Figures, write_config
from benchmarks.serving import INFER, running_mlserver
from benchmarks.synthetic import feature_names, matrix_and_labels
from benchmarks.trainers import running
from connectors.ports import LOOPBACK, free_port
from connectors.processes import child_process
from streamtrain.boosting.engines.local import LocalEngine
from streamtrain.config.loading import load_config
from streamtrain.features.aggregates.news import News
from streamtrain.features.aggregates.publisher import Publisher
from streamtrain.learning.learner import Learner
from streamtrain.learning.policy import Policy
from streamtrain.learning.step import WindowStep
from streamtrain.records import times
from streamtrain.records.columns import plain_table
from streamtrain.records.schema import Schema
from streamtrain.records.tables import TIME, with_order
from streamtrain.registry.models import ArtifactCache, read_version
from streamtrain.store.backends import open_store
from streamtrain.store.catalog import RowFile
from streamtrain.store.commits.entries import StepPlanned, TrainerStarted, Window
from streamtrain.store.indexing import index_next
from streamtrain.store.ingest_log import Ingested
from streamtrain.store.logs import StoreLogs
from streamtrain.store.workers import Workers
from tests.services import is_listening
from tests.streaming import wait_until
from tests.tools import valkey_server

CARDS = {"no entity": 0, "100,000 cards": 100_000, "10 million cards": 10_000_000}
ROWS, WINDOWS, SECONDS, BATCH_ROWS = 20_000, 6, 3, 250
FEATURES, SECOND = feature_names(30), HOUR // 3600
START = (times.now() // HOUR - WINDOWS) * HOUR
"""The last window has just ended, so a request needs no time of its own."""


def payments(start: int, span: int, cards: int, rows: int) -> dict[str, np.ndarray]:
    """One card in 20 is a thief's, so activity is worth using. 5,000 cards make half the rows."""
    random = np.random.default_rng(start)
    matrix, known = matrix_and_labels(rows, len(FEATURES), start % 2**31)
    numbers = random.integers(np.where(random.random(rows) < 0.5, 5000, cards or 5000))
    instants = start + np.arange(rows) * (span // rows)
    return dict(zip(FEATURES, matrix.T, strict=True)) | {
        "id": instants,
        "time": pa.array(instants, TIME),
        "label": np.maximum(known, numbers % 20 == 0),
        "card": numbers,
        "amount": random.lognormal(3, 1, rows),
    }


def card_config(folder: Path, cards: int, **sections: object) -> Path:
    schema = {"id": "id", "time": "time", "label": "label", "features": FEATURES}
    schema |= {"amount": "amount", "entities": {"card": ["card"]}} if cards else {}
    return write_config(
        folder,
        schema=schema,
        window={"size": "1h", "label_horizon": "7d"},
        training={"reservoir_rows": 20_000, "cold_rows": 10_000},
        serving={"port": free_port(), "cache_dir": "cache"},
        **sections,
    )


def own_megabytes(server: psutil.Process) -> float:
    """With its helper processes, and without the files that they map."""
    memories = (process.memory_info() for process in (server, *server.children()))
    return sum(memory.rss - memory.shared for memory in memories) / 1e6


class Side:
    def __init__(self, path: Path, cards: int) -> None:
        self.path, self.cards, self.config = path, cards, load_config(path, {})
        self.logs, self._schema = StoreLogs(open_store(self.config.store)), Schema.of(self.config)
        self.logs.announce(TrainerStarted.of(self.config), "payments")
        self._workers = Workers(self.logs.store, HOUR, self._schema)
        self.publisher = Publisher(self.config, self.logs, self._workers)

    def seed(self) -> None:
        """Every card has paid once, two days before the first window."""

        def history(layout):
            numbers = np.arange(self.cards)
            given = {"id": numbers, "card": numbers, "amount": np.full(self.cards, 20.0)}
            given["time"] = pa.array(START - 48 * HOUR + numbers * (HOUR // self.cards), TIME)
            slim = Schema(
                "binary",
                "time",
                None,
                ("amount",),
                id="id",
                amount="amount",
                entities=self._schema.entities,
            )
            rows = with_order(plain_table(pa.record_batch(given), slim, START), 0, 0)
            return [News.of_payments(rows, layout, slim)]

        with patch.object(Workers, "events_at_a_time", 2_500_000):
            self.publisher.add_history(history, START, replaces=False)

    def land(self, start: int, span: int, rows: int) -> None:
        batch = pa.record_batch(payments(start, span, self.cards, rows))
        table = with_order(plain_table(batch, self._schema, times.now()), 0, 0)
        self.logs.append(Ingested(row_files=[RowFile.write(self.logs.store, table, HOUR)]))

    def step(self, hour: int) -> float:
        logs, start, cache = self.logs, START + hour * HOUR, ArtifactCache(self.logs.store)
        self.land(start, HOUR, ROWS)
        plan = StepPlanned(Window(start, start + HOUR, start + HOUR), logs.ingest.state.entries)
        learner = Learner(Policy.of(self.config), LocalEngine(), self._workers, cache, self._schema)
        began = time.perf_counter()
        index_next(logs, self._workers, plan.ingest_entry, None)
        self.publisher.checkpoint(start + HOUR)
        step = WindowStep(learner, plan, logs.ingest.state.catalog, logs.commits.state)
        assert logs.commits.try_append(step.run())
        return time.perf_counter() - began

    def micro_batch(self, second: int) -> float:
        self.land(START + WINDOWS * HOUR + second * SECOND, SECOND, BATCH_ROWS)
        began = time.perf_counter()
        self.publisher.publish()
        return 1000 * (time.perf_counter() - began)

    def server(self):
        log = self.path.with_name("serve.log")
        return running("-m", "streamtrain", "serve", "-c", self.path, log=log, ready='"listening"')

    def requests(self) -> list[dict]:
        rows = pa.table(payments(START + WINDOWS * HOUR + 20 * SECOND, SECOND, self.cards, 20_000))
        return rows.drop_columns(["id", "label"]).to_pylist()

    def load(self, connections: int, seconds: float, rate: float | None = None):
        bodies = [json.dumps(record, default=str).encode() for record in self.requests()]
        load = send_load(self.config.serving.port, "/predict", bodies, connections, seconds, rate)
        assert not load.failed
        return load


@contextmanager
def _mlserver_on_valkey(side: Side, program: str):
    """Valkey has each card's columns finished, so MLServer only fetches them, a batch at a time."""
    folder, port, valkey_port = side.path.parent, free_port(), free_port()
    _, model = read_version(side.logs.store, None)
    model.booster.save_model(folder / "model.ubj")
    shutil.copy(Path(__file__).with_name("valkey_runtime.py"), folder)
    command = [valkey_server(), "--bind", LOOPBACK, "--port", str(valkey_port), "--save", ""]
    with child_process([*command, "--enable-debug-command", "local"], folder / "valkey.log", 10):
        wait_until(lambda: is_listening(valkey_port))
        size = 4 * len(model.encoding.schema.remembered)
        fill = ["-p", valkey_port, "debug", "populate", side.cards, "card", size]
        client = valkey_server().with_name("valkey-cli")
        subprocess.run([client, *map(str, fill)], check=True, capture_output=True)
        runtime = {
            "implementation": "valkey_runtime.CardModel",
            "parameters": {"uri": str(folder / "model.ubj"), "extra": {"port": valkey_port}},
        }
        tensor = {"name": "x", "shape": [1, len(FEATURES) + 1], "datatype": "FP64"}
        rows = ([record[name] for name in (*FEATURES, "card")] for record in side.requests())
        bodies = [json.dumps({"inputs": [tensor | {"data": row}]}).encode() for row in rows]
        with running_mlserver(program, folder, port, runtime, batching=True):
            yield lambda: send_load(port, INFER, bodies, 32, SECONDS)


def measure(scratch: Path, mlserver: str) -> dict[str, dict[str, list[float]]]:
    sides = {
        name: Side(card_config(scratch / str(cards), cards), cards) for name, cards in CARDS.items()
    }
    found, most = defaultdict(lambda: defaultdict(list)), sides["10 million cards"]
    for name, side in sides.items():
        if side.cards:
            side.seed()
        found["Seconds a step"][name].append(median(map(side.step, range(WINDOWS))))
        if side.cards:
            assert side.logs.commits.state.live.entities
            found["ms to publish a micro-batch"][name].append(
                median(map(side.micro_batch, range(20)))
            )
    rates = found["Requests a second at 32 connections"]
    with ExitStack() as stack:
        theirs = stack.enter_context(_mlserver_on_valkey(most, mlserver))
        for side in sides.values():
            stack.enter_context(side.server())
        for _ in range(REPEATS):
            load = theirs()
            assert not load.failed
            rates["MLServer on Valkey"].append(len(load.latencies) / SECONDS)
            for name, side in sides.items():
                rates[name].append(len(side.load(32, SECONDS).latencies) / SECONDS)
    return found


if __name__ == "__main__":
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    with tempfile.TemporaryDirectory() as folder, Figures("activity") as figures:
        measured = measure(Path(folder), sys.argv[1])
        for title, runs in measured.items():
            figures.compare(title, runs)
