"""A server's start and its own memory, with 100,000 cards and with 50 million.

python -m benchmarks.many_cards

Only the checkpoint has the further cards: their states are copies of real ones, under other keys.
"""

import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import structlog
from msgspec.structs import replace

from benchmarks.activity import WINDOWS, Side, card_config, own_megabytes
from benchmarks.results import Figures
from connectors.kafka.admin import ensure_topics
from connectors.kafka.broker import embedded_broker
from connectors.ports import free_port
from streamtrain.features.aggregates.series import Series
from streamtrain.features.aggregates.states import StateFiles
from streamtrain.ingest.offset_poller import fetch_topics
from streamtrain.ingest.offsets import log_baselines
from streamtrain.store.activity import ActivityChange
from streamtrain.store.ingest_log import Ingested
from streamtrain.store.runs import Run
from streamtrain.store.sorted_files import SHARD_RECORDS
from tests.servers import Client

FEW, MANY = 100_000, 50_000_000


def add_cards(side: Side) -> None:
    old = side.logs.ingest.refresh().catalog.activity
    runs, random = dict(old.checkpoint.runs), np.random.default_rng(0)
    parts = (MANY - FEW) // SHARD_RECORDS + 1
    for table in old.layout.tables:
        files, written = StateFiles(side.logs.store, table), []
        real, width = files.read(runs[table.name][0].files), 2**64 // parts
        for part in range(parts):
            keys = np.sort(random.integers(width, size=SHARD_RECORDS, dtype="u8")) + part * width
            like = real[random.integers(len(real), size=SHARD_RECORDS)]
            written += files.write(Series(keys, like.times, like.values))
        runs[table.name] = (Run(tuple(written)), *runs[table.name])
    new = replace(old, checkpoint=replace(old.checkpoint, runs=runs))
    assert side.logs.append(Ingested(activity=ActivityChange.between(old, new)))


def measure(side: Side, name: str, found: dict) -> None:
    for start in ("Seconds until ready, with an empty disk", "With its files on disk"):
        began = time.monotonic()
        with side.server() as server:
            found[start][name].append(time.monotonic() - began)
            if start.startswith("With"):
                client = Client(f"127.0.0.1:{side.config.serving.port}")
                rate = len(side.load(32, 5).latencies) / 5
                assert client.metric("memory_keys") >= (MANY if "million" in name else FEW)
                assert client.metric("kafka_behind_seconds") < 5
                found["Requests a second"][name].append(rate)
                found["Its own MB after those, with its helpers"][name].append(
                    own_megabytes(server)
                )
                found["MB on its disk"][name].append(client.metric("activity_mapped_bytes") / 1e6)


if __name__ == "__main__":
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    with (
        tempfile.TemporaryDirectory() as scratch,
        embedded_broker(Path(scratch, "kafka"), free_port()) as broker,
        Figures("many_cards") as figures,
    ):
        kafka = {"bootstrap_servers": broker.address, "topic": "payments", "decision_topic": "d"}
        own = Side(card_config(Path(scratch, "job"), FEW, kafka=kafka), FEW)
        ensure_topics(own.config.kafka.access(), own.config.topics, 1)
        log_baselines(own.logs, fetch_topics(own.config), own.logs.commits.state.trainer)
        own.seed()
        for hour in range(WINDOWS):
            own.step(hour)
        measured = defaultdict(lambda: defaultdict(list))
        measure(own, "100,000 cards", measured)
        add_cards(own)
        measure(own, "50 million cards", measured)
        for title, runs in measured.items():
            figures.compare(title, runs)
