"""Our server beside MLServer, across swaps, and under rough traffic.

python -m benchmarks.serving MLSERVER_PROGRAM [versus|swaps|rough]...
"""

import json
import multiprocessing
import os
import re
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import psutil
import xgboost

from benchmarks.load import send_load
from benchmarks.results import REPEATS, Figures, write_config
from benchmarks.rough_clients import rough_clients
from benchmarks.stores import publish
from benchmarks.synthetic import feature_names, matrix_and_labels
from connectors.ports import LOOPBACK, free_port
from connectors.processes import child_process
from streamtrain.boosting.model import Model
from streamtrain.config.loading import load_config
from streamtrain.records.encoding import Encoding
from streamtrain.records.schema import Schema
from streamtrain.store.backends import open_store
from streamtrain.store.commits.actions import Promoted
from streamtrain.store.commits.log import CommitLog

INFER = "/v2/models/bench/infer"
FEATURES, TREES = 30, 300
SECONDS = 5
ASGI_SERVERS = ("uvicorn", "granian")
SWAPS, SWAP_SECONDS = 100, 1
"""A promotion may take a second to go live, so more often would let one overtake another."""
SPELLS = 10
"""Spells with and without swaps take turns, so that a machine's moods weigh on both alike."""


def _tensors(rows: np.ndarray) -> list[bytes]:
    tensor = {"name": "x", "shape": [1, rows.shape[1]], "datatype": "FP32"}
    return [json.dumps({"inputs": [tensor | {"data": row}]}).encode() for row in rows.tolist()]


@contextmanager
def _until_ready(command, folder: Path, port: int) -> Iterator[psutil.Process]:
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    with child_process(command, folder / "server.log", 10, environment) as server:
        for _ in range(600):
            with suppress(OSError):
                urlopen(f"http://{LOOPBACK}:{port}/v2/models/bench/ready").close()
                break
            time.sleep(0.1)
        yield psutil.Process(server.pid)


def running_mlserver(program: str, folder: Path, port: int, runtime: dict, batching: bool):
    ports = {"http_port": port, "grpc_port": free_port(), "metrics_port": free_port()}
    tuned = {"parallel_workers": 0, "debug": False, "gzip_enabled": False, "host": LOOPBACK}
    folders = dict.fromkeys(("metrics_dir", "environments_dir"), str(folder / "mlserver"))
    batches = {"max_batch_size": 32, "max_batch_time": 0.002} if batching else {}
    (folder / "settings.json").write_text(json.dumps(ports | tuned | folders))
    (folder / "model-settings.json").write_text(json.dumps({"name": "bench"} | runtime | batches))
    return _until_ready([program, "start", folder], folder, port)


class Bench:
    def __init__(self, folder: Path, mlserver: str) -> None:
        self.folder, self.mlserver, self.port = folder, mlserver, free_port()
        schema = {"time": "time", "label": "label", "features": feature_names(FEATURES)}
        self.path = write_config(folder, schema=schema, serving={"port": self.port})
        self.config = load_config(self.path, {})
        rows, self.scores = matrix_and_labels(500, FEATURES)[0], {}
        for seed in (1, 2, 3):
            features, labels = matrix_and_labels(20_000, FEATURES, seed)
            matrix = xgboost.DMatrix(features, labels)
            booster = xgboost.train({"objective": "binary:logistic", "max_depth": 6}, matrix, TREES)
            model = Model(booster, Encoding.following(None, Schema.of(self.config)))
            self.scores[publish(self.config, model, features).number] = model.score(rows)
        booster.save_model(folder / "model.ubj")
        self.bodies = _tensors(rows)

    @contextmanager
    def _running(self, *command: str | Path) -> Iterator[psutil.Process]:
        with _until_ready(command, self.folder, self.port) as server:
            assert not send_load(self.port, INFER, self.bodies, 4, 1).failed
            yield server

    def ours(self):
        return self._running(sys.executable, "-m", "streamtrain", "serve", "-c", self.path)

    def behind(self, server: str):
        return self._running(sys.executable, "-m", "benchmarks.asgi", server, self.path)

    @contextmanager
    def theirs(self, batching: bool) -> Iterator[None]:
        runtime = {
            "implementation": "mlserver_xgboost.XGBoostModel",
            "parameters": {"uri": "./model.ubj"},
        }
        with running_mlserver(self.mlserver, self.folder, self.port, runtime, batching):
            assert not send_load(self.port, INFER, self.bodies, 4, 1).failed
            yield

    def rate(self) -> float:
        load = send_load(self.port, INFER, self.bodies, 32, SECONDS)
        assert not load.failed
        return len(load.latencies) / SECONDS

    def median_ms(self) -> float:
        load = send_load(self.port, INFER, self.bodies, 1, SECONDS)
        assert not load.failed
        return 1000 * float(np.median(load.latencies))


def versus(bench: Bench, figures: Figures) -> None:
    found = defaultdict(list)
    for _ in range(REPEATS):
        with bench.ours():
            found["our rate"].append(bench.rate())
            found["our latency"].append(bench.median_ms())
        with bench.theirs(batching=True):
            found["their rate"].append(bench.rate())
        with bench.theirs(batching=False):
            found["their latency"].append(bench.median_ms())
        for server in ASGI_SERVERS:
            with bench.behind(server):
                found[server].append(bench.rate())
    rates = {"MLServer": found["their rate"], "streamtrain": found["our rate"]}
    rates |= {f"our scorer behind {server}": found[server] for server in ASGI_SERVERS}
    figures.compare("Requests a second at 32 connections", rates)
    latencies = {"streamtrain": found["our latency"], "MLServer": found["their latency"]}
    figures.compare("Median ms at one connection", latencies)


def _swap(store: Path) -> None:
    registry, began = CommitLog(open_store(store)), time.monotonic()
    registry.refresh()
    for swap in range(SWAPS // SPELLS):
        time.sleep(max(began + swap * SWAP_SECONDS - time.monotonic(), 0))
        assert registry.try_append(Promoted(registry.state.live.number % 3 + 1))


def _check_answers(bench: Bench, answers: list[tuple[float, int, bytes]], since: int) -> float:
    """Gives the longest time from a promotion to the first answer by its version."""
    seen = []
    for wall_time, position, body in answers:
        answer = json.loads(body)
        version, [score] = int(answer["model_version"]), answer["outputs"][0]["data"]
        assert abs(score - bench.scores[version][position]) < 1e-5
        seen.append((wall_time, version))
    times, versions = np.array(seen).T
    log = CommitLog(open_store(bench.config.store))
    promotions = [(logged.wall_time / 1e6, logged.entry) for logged in log.read()][since:]
    assert len(promotions) == SWAPS
    return max(times[(times > at) & (versions == to.version)][0] - at for at, to in promotions)


def swaps(bench: Bench, figures: Figures) -> None:
    p99s, memory, delays = defaultdict(list), defaultdict(list), []
    store, seconds = bench.config.store, SWAPS // SPELLS * SWAP_SECONDS + 0.5
    for _ in range(REPEATS):
        since, calm, swapping = CommitLog(open_store(store)).refresh().entries, [], []
        # Spawned, since after a fork each write to memory would slow the load's generator.
        with bench.ours() as server, multiprocessing.get_context("spawn").Pool(1) as operator:
            operator.apply(feature_names, [1])
            send = partial(send_load, bench.port, INFER, bench.bodies, 256, rate=bench.rate() / 2)
            for spell in range(1, SPELLS + 1):
                calm.append(send(seconds / 2))
                promotions = operator.apply_async(_swap, [store])
                swapping.append(send(seconds))
                promotions.get()
                if spell in (SPELLS // 2, SPELLS):
                    swapped = spell * SWAPS // SPELLS
                    memory[f"after {swapped} swaps"].append(server.memory_info().rss / 1e6)
        assert not any(load.failed for load in calm + swapping)
        delays.append(_check_answers(bench, [a for load in swapping for a in load.answers], since))
        for name, loads in {"without swaps": calm, "across 100 swaps": swapping}.items():
            p99s[name].append(1000 * np.quantile(np.hstack([x.latencies for x in loads]), 0.99))
    figures.compare("p99 ms at half of capacity, with no failed or wrong answer", p99s)
    figures.compare("The server's MB", memory)
    figures.compare("Seconds from a promotion to its first answer", {"the slowest": delays})


def rough(bench: Bench, figures: Figures) -> None:
    found = defaultdict(list)
    for _ in range(REPEATS):
        with bench.ours() as server, rough_clients(bench.port, feature_names(FEATURES)) as answered:
            load = send_load(bench.port, INFER, bench.bodies, 64, 4 * SECONDS, rate=200)
            peak = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.pid}/status").read_text())
            found["large bodies answered"].append(answered.value)
            began = time.monotonic()
            server.terminate()
            server.wait(60)
            found["seconds from SIGTERM to exit"].append(time.monotonic() - began)
        assert not load.failed
        found["peak MB"].append(int(peak[1]) * 1024 / 1e6)
        found["p99 ms of one-row requests"].append(1000 * np.quantile(load.latencies, 0.99))
    for name, runs in found.items():
        figures.compare(f"Under rough traffic: {name}", {"streamtrain": runs})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, Figures("serving") as results:
        prepared = Bench(Path(scratch), sys.argv[1])
        studies = {study.__name__: study for study in (versus, swaps, rough)}
        for chosen in sys.argv[2:] or studies:
            studies[chosen](prepared, results)
