"""20 million payments a day through Kafka and two executors, with late labels and entities.

python -m benchmarks.cluster [WINDOWS]
"""

import json
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from confluent_kafka import Producer

from benchmarks.disputes import HOUR, START, as_json, settings
from benchmarks.metered_trainer import seconds_path
from benchmarks.results import Figures, write_config
from benchmarks.standalone import standalone_cluster
from benchmarks.synthetic import feature_names, matrix_and_labels
from benchmarks.trainers import await_that, running, send_records
from connectors.kafka.broker import embedded_broker
from connectors.ports import free_port
from streamtrain.config.loading import load_config
from streamtrain.config.settings import Config
from streamtrain.store.backends import open_store
from streamtrain.store.commits.log import CommitLog
from streamtrain.store.ingest_log import IngestLog

ROWS, CARDS, TERMINALS = 830_000, 10_000_000, 200_000
WINDOWS = int(sys.argv[1]) if sys.argv[1:] else 24
FEATURES = feature_names(30)
# The allocators must be tuned before that module's imports, as the `train` command does it.
_METERED_TRAINER = """
import runpy, streamtrain.__main__
streamtrain.__main__.tune_for_a_long_run()
runpy.run_module("benchmarks.metered_trainer", run_name="__main__", alter_sys=True)
"""


class Feed:
    """Each hour has the same features, on other ids, cards and terminals. One in 200 is a fraud."""

    def __init__(self, config: Config) -> None:
        matrix, labels = matrix_and_labels(ROWS, len(FEATURES))
        self._features = as_json(pd.DataFrame(matrix.astype(float).round(3), columns=FEATURES))
        self._is_fraud, self._due = (labels == 1) & (matrix[:, 11] > 1.4), defaultdict(list)
        self._kafka = config.kafka
        quick = {
            "linger.ms": 50,
            "compression.type": "lz4",
            "queue.buffering.max.messages": 2 * ROWS,
        }
        self._producer = Producer({"bootstrap.servers": config.kafka.bootstrap_servers} | quick)

    def send(self, hour: int) -> None:
        random = np.random.default_rng(hour)
        instants = START + hour * HOUR + np.arange(ROWS) * HOUR // ROWS
        cards, terminals = (random.integers(n, size=ROWS) for n in (CARDS, TERMINALS))
        for at in np.flatnonzero(self._is_fraud | (terminals < 200)).tolist():
            reported = int(instants[at] + random.lognormal(-0.5, 1) * HOUR)
            label = b'{"id":"%d-%d","label":1,"reported_at":%d}' % (hour, at, reported)
            self._due[(reported - START) // HOUR].append(label)
        for label in self._due.pop(hour, ()):
            self._producer.produce(self._kafka.label_topic, label)
        self._producer.flush()
        own = zip(
            instants.tolist(), cards.tolist(), terminals.tolist(), self._features, strict=True
        )
        for at, (*fields, features) in enumerate(own):
            head = b'{"id":"%d-%d","time":%d,"card":%d,"terminal":%d,"amount":20,' % (
                hour,
                at,
                *fields,
            )
            self._producer.produce(self._kafka.topic, head + features[1:], partition=at % 2)
        assert not self._producer.flush(600)


class Meter:
    """Samples the driver and the executors, each with its JVM and Python processes.

    Mapped files, such as the guides to ids, are counted apart: the kernel can take those back.
    """

    def __init__(self, driver: psutil.Process, workers: list[psutil.Process]) -> None:
        self._driver, self._workers = driver, workers
        self._peaks, self._read, self._read_before = Counter(), {}, 0

    def sample(self) -> None:
        parts = {"Python driver": [self._driver], "driver's JVM": self._driver.children()}
        parts["executors"] = [each for w in self._workers for each in w.children(recursive=True)]
        for name, processes in parts.items():
            with suppress(psutil.NoSuchProcess):
                held = [process.memory_info() for process in processes]
                own = sum(each.rss - each.shared for each in held)
                self._peaks[name] = max(self._peaks[name], own)
                if processes == [self._driver]:
                    mapped = f"{name}'s mapped files"
                    self._peaks[mapped] = max(self._peaks[mapped], held[0].shared)
                python = (process for process in processes if process.name() != "java")
                self._read |= {process.pid: process.io_counters().read_chars for process in python}

    def since_the_last(self) -> dict[str, float]:
        found = {f"peak MB, {name}": held / 1e6 for name, held in self._peaks.items()}
        read = sum(self._read.values()) - self._read_before
        self._read_before = sum(self._read.values())
        self._peaks.clear()
        return found | {"MB of files read by Python": read / 1e6}


def measure(folder: Path, broker: str, master: str, workers: list[psutil.Process]) -> list[dict]:
    given = settings(broker, "payments", delay_hours=1, horizon_hours=48) | {"training": {}}
    entities = {"card": ["card"], "terminal": ["terminal"]}
    given["schema"] |= {"features": FEATURES, "amount": "amount", "entities": entities}
    path = write_config(folder, spark={"master": master, "executor.memory": "2g"}, **given)
    config, steps = load_config(path, {}), []
    feed, log = Feed(config), CommitLog(open_store(config.store))
    send_records(config, [], partitions=2)
    command, spent = ("-c", _METERED_TRAINER, path), Counter()
    with running(*command, log=path.with_name("train.log"), ready='"training"') as trainer:
        meter = Meter(trainer, workers)
        for hour in range(WINDOWS + 2):
            feed.send(hour)
            began = time.monotonic()
            landed = IngestLog(open_store(config.store))

            def is_done(hour=hour, landed=landed) -> bool:
                meter.sample()
                is_landed = landed.refresh().counts.get("landed", 0) >= (hour + 1) * ROWS
                return is_landed and log.refresh().progress.windows >= hour - 1

            await_that(is_done, trainer, pause=0.5)
            steps.append({"seconds": time.monotonic() - began} | meter.since_the_last())
            for where, seconds in json.loads(seconds_path(path).read_text()).items():
                steps[-1][f"activity's CPU seconds, {where}"] = seconds - spent[where]
                spent[where] = seconds
            print(hour, {name: round(value, 1) for name, value in steps[-1].items()}, flush=True)
    stored = sum(file.stat().st_size for file in config.store.rglob("*") if file.is_file())
    print(f"The store: {stored / 1e6:,.0f} MB; {log.state.versions.count} versions")
    share = spent["Python driver"] / spent.total()
    print(f"The Python driver's share of activity's CPU time: {share:.1%}")
    return steps[2:]


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as scratch,
        embedded_broker(Path(scratch, "kafka"), free_port()) as kafka,
        standalone_cluster(Path(scratch)) as (url, started),
        Figures("cluster") as figures,
    ):
        hours = measure(
            Path(scratch, "job"), kafka.address, url, [psutil.Process(w.pid) for w in started]
        )
        for figure in hours[0]:
            halves = {"the first half": hours[: WINDOWS // 2], "the second": hours[WINDOWS // 2 :]}
            runs = {name: [hour[figure] for hour in half] for name, half in halves.items()}
            figures.compare(f"An hour's ingest and step: {figure}", runs)
