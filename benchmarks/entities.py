"""A memory of 10 million cards, beside one of 100,000 and beside none. It needs no Spark.

python -m benchmarks.entities
"""

import json
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean

import numpy as np
import pyarrow as pa
import structlog
from msgspec.structs import replace

from benchmarks.disputes import HOUR, START
from benchmarks.load import send_load
from benchmarks.results import REPEATS, Figures, write_config
from benchmarks.synthetic import feature_names, matrix_and_labels
from benchmarks.trainers import running
from connectors.ports import free_port
from streamtrain.boosting.engines.local import LocalEngine
from streamtrain.config.loading import load_config
from streamtrain.config.settings import Config
from streamtrain.entities.additions import additions_of, total
from streamtrain.entities.update import new_memory, with_additions
from streamtrain.learning.learner import Learner
from streamtrain.learning.policy import Policy
from streamtrain.learning.step import WindowStep
from streamtrain.records import times
from streamtrain.records.columns import plain_table
from streamtrain.records.hashing import KeyHasher
from streamtrain.records.schema import Entity, Schema
from streamtrain.records.tables import TIME, with_order
from streamtrain.registry.models import ArtifactCache
from streamtrain.store.backends import open_store
from streamtrain.store.catalog import RowFile
from streamtrain.store.commits.entries import StepPlanned, TrainerStarted, Window
from streamtrain.store.ingest_log import Ingested
from streamtrain.store.log import Restated
from streamtrain.store.logs import StoreLogs
from streamtrain.store.memory import Memory
from streamtrain.store.workers import Workers
from streamtrain.trainer.housekeeping import Housekeeper

CARDS = {"no entity": 0, "100,000 cards": 100_000, "10 million cards": 10_000_000}
ROWS, WINDOWS, SECONDS = 20_000, 40, 3
FEATURES = feature_names(30)
_CARD = Entity("card", ("card",))


def _payments(hour: int, cards: int, rows: int = ROWS) -> dict[str, np.ndarray]:
    """One card in 20 is a thief's, so the memory is worth using. 5,000 cards make half the rows."""
    random = np.random.default_rng(hour)
    matrix, known = matrix_and_labels(rows, len(FEATURES), hour)
    numbers = random.integers(np.where(random.random(rows) < 0.5, 5000, cards or 5000))
    return dict(zip(FEATURES, matrix.T, strict=True)) | {
        "time": pa.array(START + hour * HOUR + np.arange(rows) * (HOUR // rows), TIME),
        "label": np.maximum(known, numbers % 20 == 0),
        "card": numbers,
        "amount": random.lognormal(3, 1, rows),
    }


def _seed_memory(logs: StoreLogs, config: Config, cards: int) -> None:
    """As if every card had paid once in the hour before the first."""
    secret, memory = bytes(32), new_memory(_CARD, HOUR, 0)
    hashed = KeyHasher(secret).of_values
    keys = np.fromiter((hashed([str(number)]) for number in range(cards)), np.uint64, cards)
    known = (np.arange(cards) % 20 == 0).astype(np.float32)
    added = total([additions_of(keys, np.full(cards, START - HOUR), known, known + 20)])
    memory = with_additions(logs.store, memory, added, START, cards * 2)
    state = replace(logs.commits.state, memory=Memory(secret, {_CARD.name: memory}))
    assert logs.commits.write(state.entries + 1, Restated.of(state, "seeded"))
    logs.refresh()


class Side:
    def __init__(self, folder: Path, cards: int) -> None:
        self.cards, self.port = cards, free_port()
        schema = {"time": "time", "label": "label", "features": FEATURES}
        schema |= {"amount": "amount", "entities": {"card": ["card"]}} if cards else {}
        training = {"reservoir_rows": 20_000, "cold_rows": 10_000}
        self.path = write_config(
            folder, schema=schema, training=training, serving={"port": self.port}
        )
        self.config = config = load_config(self.path, {})
        self.logs, self._schema = StoreLogs(open_store(config.store)), Schema.of(config)
        self.logs.store.ensure()
        trainer = self.logs.announce(TrainerStarted.of(config), "payments")
        if cards:
            _seed_memory(self.logs, config, cards)
        workers = Workers(self.logs.store, HOUR, self._schema)
        self._learner = Learner(
            Policy.of(config), LocalEngine(), workers, ArtifactCache(self.logs.store), self._schema
        )
        self._keeper = Housekeeper(config, self.logs, workers, trainer)

    def step(self, hour: int) -> tuple[float, float]:
        """Its seconds, and the KB that it has added to the memory's folder."""
        logs, start = self.logs, START + hour * HOUR
        rows = plain_table(pa.record_batch(_payments(hour, self.cards)), self._schema, times.now())
        logs.append(Ingested(row_files=[RowFile.write(logs.store, with_order(rows, 0, 0), HOUR)]))
        plan = StepPlanned(Window(start, start + HOUR, start + HOUR), logs.ingest.state.entries)
        before, began = set(self.config.store.glob("memory/*")), time.perf_counter()
        assert logs.commits.try_append(
            WindowStep(self._learner, plan, logs.ingest.state.catalog, logs.commits.state).run()
        )
        seconds, new = time.perf_counter() - began, set(self.config.store.glob("memory/*")) - before
        written = sum(file.stat().st_size for file in new) / 1e3
        self._learner.cache.keep_in_use(logs.commits.state)
        self._keeper.maintain()
        return seconds, written

    def server(self):
        return running(
            "-m",
            "streamtrain",
            "serve",
            "-c",
            self.path,
            log=self.path.with_name("serve.log"),
            ready='"serving"',
        )

    def rate(self) -> float:
        records = pa.table(_payments(WINDOWS, self.cards, 5000)).drop_columns(["time", "label"])
        bodies = [json.dumps(record).encode() for record in records.to_pylist()]
        load = send_load(self.port, "/predict", bodies, 32, SECONDS)
        assert not load.failed
        return len(load.latencies) / SECONDS


def measure(scratch: Path) -> dict[str, dict[str, list[float]]]:
    sides = {name: Side(scratch / str(cards), cards) for name, cards in CARDS.items()}
    found = defaultdict(lambda: defaultdict(list))
    steps = [{name: side.step(hour) for name, side in sides.items()} for hour in range(WINDOWS)]
    for name, side in sides.items():
        seconds, written = zip(*(step[name] for step in steps), strict=True)
        found["Mean seconds a step"][name].append(fmean(seconds))
        if side.cards:
            assert side.logs.commits.state.live.entities
            found["Mean KB of memory written a step"][name].append(fmean(written))
    with ExitStack() as stack:
        for name, side in sides.items():
            began, server = time.monotonic(), stack.enter_context(side.server())
            found["Seconds until a server is ready"][name].append(time.monotonic() - began)
            time.sleep(1)
            found["The server's MB"][name].append(server.memory_info().rss / 1e6)
        for name in [*sides] * 3 * REPEATS:
            found["Requests a second at 32 connections"][name].append(sides[name].rate())
    return found


if __name__ == "__main__":
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    with tempfile.TemporaryDirectory() as folder, Figures("entities") as figures:
        measured = measure(Path(folder))
        ratios = {title: figures.compare(title, runs) for title, runs in measured.items()}
    [without], _, [most] = measured["The server's MB"].values()
    print(f"Bytes for each card in the server: {(each := (most - without) / 10):.0f}")
    is_slow = measured["Seconds until a server is ready"]["10 million cards"][0] > 10
    sys.exit(
        "A target is missed"
        if each >= 80 or is_slow or ratios["Requests a second at 32 connections"] < 0.85
        else 0
    )
