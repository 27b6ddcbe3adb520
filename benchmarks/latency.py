"""A server with 10 million cards at 2,000 requests a second, while 500 payments a second arrive.

python -m benchmarks.latency

In production the load, the broker and the trainer are on other machines. Here all first share two
cores. Then the server's main process gets one, and all else the other. A responder that does
nothing shows what the machine and the load's generator add.
"""

import asyncio
import itertools
import json
import os
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import structlog
import uvloop

from benchmarks.activity import WINDOWS, Side, card_config, own_megabytes, payments
from benchmarks.load import send_load
from benchmarks.results import REPEATS, Figures
from connectors.kafka.admin import ensure_topics
from connectors.kafka.broker import embedded_broker
from connectors.kafka.producer import Producer
from connectors.ports import LOOPBACK, free_port
from streamtrain.ingest.landing import LandingWriter, ingest_entry
from streamtrain.records.json_text import encode_json
from streamtrain.records.schema import Schema
from streamtrain.records.tables import TIME
from streamtrain.records.times import MINUTE, SECOND, now
from streamtrain.store.backends import open_store
from streamtrain.store.commits.actions import Promoted
from streamtrain.store.commits.log import CommitLog
from tests.servers import Client
from tests.services import is_listening
from tests.streaming import wait_until

CARDS, EVENTS_A_SECOND, REQUESTS_A_SECOND, SECONDS = 10_000_000, 500, 2000, 10
_SENDS_A_SECOND = 20


def feed(path: Path) -> None:
    """Sends payments to Kafka, and each second lands and publishes them as a trainer would."""
    side = Side(path, CARDS)
    kafka, writer = side.config.kafka, LandingWriter.of(side.config, Schema.of(side.config))
    with Producer(kafka.access(), kafka.topic) as producer:
        for start in itertools.count(now(), SECOND):
            rows = pa.table(payments(start, SECOND, CARDS, EVENTS_A_SECOND)).drop_columns("label")
            values = [encode_json(row) for row in rows.to_pylist()]
            for turn, some in enumerate(np.array_split(values, _SENDS_A_SECOND), 1):
                time.sleep(max(start + turn * SECOND // _SENDS_A_SECOND - now(), 0) / SECOND)
                for value in some.tolist():
                    producer.send(value)
            first = side.logs.ingest.refresh().progress(kafka.topic).offsets.get(0, 0)
            offsets = range(first, first + len(values))
            chunk = {"topic": [kafka.topic] * len(values), "partition": [0] * len(values)}
            chunk |= {"offset": offsets, "timestamp": pa.array([start] * len(values), TIME)}
            landed = writer.write(writer.parse(pa.record_batch(chunk | {"value": values})))
            ranges = {kafka.topic: {0: (offsets.start, offsets.stop)}}
            side.logs.append(ingest_entry(kafka.topic, {kafka.topic: None}, ranges, [landed]))
            side.publisher.publish()


def swap(store: Path, is_wanted) -> None:
    log = CommitLog(open_store(store))
    for number in itertools.cycle(sorted(log.refresh().versions.kept)[-2:]):
        is_wanted.wait()
        log.refresh()
        assert log.try_append(Promoted(number))
        time.sleep(1)


def respond(port: int) -> None:
    class Responder(asyncio.Protocol):
        def connection_made(self, transport):
            self._write = transport.write

        def data_received(self, _):
            self._write(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}")

    async def serve():
        server = await asyncio.get_running_loop().create_server(Responder, LOOPBACK, port)
        await server.serve_forever()

    uvloop.run(serve())


@contextmanager
def beside(work, *arguments):
    process = get_context("spawn").Process(target=work, args=arguments)
    process.start()
    try:
        yield psutil.Process(process.pid)
    finally:
        assert process.is_alive()
        process.kill()
        process.join()


def place(process: psutil.Process, cores: set[int], is_idle: bool = False) -> None:
    for thread in process.threads():
        with suppress(ProcessLookupError):
            os.sched_setaffinity(thread.id, cores)
            if is_idle:
                os.sched_setscheduler(thread.id, os.SCHED_IDLE, os.sched_param(0))


def prepared(folder: Path, port: int) -> Side:
    kafka = {"bootstrap_servers": f"{LOOPBACK}:{port}", "topic": "payments"}
    side = Side(card_config(folder, CARDS, kafka=kafka | {"decision_topic": "decisions"}), CARDS)
    side.seed()
    for hour in range(WINDOWS):
        side.step(hour)
    # A checkpoint stops ten minutes short, so a server always holds at least those payments.
    for minute in range(10, 0, -1):
        side.land(now() - minute * MINUTE, MINUTE, 60 * EVENTS_A_SECOND)
    side.publisher.publish()
    return side


def measure(side: Side, broker: psutil.Process) -> dict[str, dict[str, list[float]]]:
    found, port, idle_port = (
        defaultdict(lambda: defaultdict(list)),
        side.config.serving.port,
        free_port(),
    )
    records = [record | {"id": f"r{at}", "time": None} for at, record in enumerate(side.requests())]
    bodies = [json.dumps(record).encode() for record in records]

    def run(name: str, own_port: int) -> None:
        load = send_load(own_port, "/predict", bodies, 256, SECONDS, REQUESTS_A_SECOND)
        assert not load.failed
        for title, share in {"p99 ms": 0.99, "Median ms": 0.5}.items():
            found[title][name].append(1000 * np.quantile(load.latencies, share))

    servers_core, other_core = sorted(os.sched_getaffinity(0))[:2]
    swaps = get_context("spawn").Event()
    ensure_topics(side.config.kafka.access(), side.config.topics, 1)
    with ExitStack() as stack:
        feeder = stack.enter_context(beside(feed, side.path))
        responder = stack.enter_context(beside(respond, idle_port))
        operator = stack.enter_context(beside(swap, side.config.store, swaps))
        server = stack.enter_context(side.server())
        client = Client(f"{LOOPBACK}:{port}")
        wait_until(lambda: is_listening(idle_port) and client.metric("kafka_behind_seconds") < 0.3)
        send_load(port, "/predict", bodies, 32, 5, REQUESTS_A_SECOND)
        for _ in range(REPEATS):
            run("with no core of its own", port)
        for process in (server, responder):
            place(process, {servers_core})
        for process in (feeder, broker, operator):
            place(process, {other_core}, is_idle=True)
        for process in (psutil.Process(), *server.children()):
            place(process, {other_core})
        for _ in range(REPEATS):
            run("a responder that does nothing", idle_port)
            run("streamtrain", port)
            swaps.set()
            run("with a swap every second", port)
            swaps.clear()
            behind = client.metric("kafka_behind_seconds")
            found["Seconds behind Kafka after a run"]["streamtrain"].append(behind)
        for name, own_port in {"streamtrain": port, "the responder": idle_port}.items():
            load = send_load(own_port, "/predict", bodies, 32, 3)
            found["Requests a second at 32 connections"][name].append(len(load.latencies) / 3)
        assert (
            side.path.with_name("serve.log").read_text().count('"serving"') > REPEATS * SECONDS / 2
        )
        assert client.metric("decisions_dropped_total", "buffer_full") == 0
        found["The server's own MB"]["with its helpers"].append(own_megabytes(server))
    return found


if __name__ == "__main__":
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    with tempfile.TemporaryDirectory() as scratch, Figures("latency") as figures:
        own = prepared(Path(scratch, "job"), kafka_port := free_port())
        with embedded_broker(Path(scratch, "kafka"), kafka_port) as kafka:
            for title, runs in measure(own, psutil.Process(kafka.process.pid)).items():
                figures.compare(title, runs)
