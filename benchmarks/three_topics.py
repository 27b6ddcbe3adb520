"""How many live requests get a backtest's columns, with payments, answers and logins in real time.

python -m benchmarks.three_topics [LAG [SECONDS]]
"""

import json
import sys
import tempfile
import time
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
from tests.streaming import send

LAG = sys.argv[1] if sys.argv[1:] else "5s"
SECONDS = int(sys.argv[2]) if sys.argv[2:] else 60
RATE, WARM_UP_SECONDS = 20, 15


def live_events(start: int) -> list[tuple[int, str, dict]]:
    """Each payment follows a login by 2 s, and is answered after 0.3 s."""
    random, events = np.random.default_rng(0), []
    for at in range((WARM_UP_SECONDS + SECONDS) * RATE):
        paid = start + 2 * SECOND + at * SECOND // RATE
        name, account = f"live-{at}", f"a{random.integers(20 * ACCOUNTS)}"
        payment = {"payment_id": name, "time": iso(paid), "account": account, "amount": 20}
        payment |= {"shop": f"s{random.integers(100)}", "channel": "web", "fraud": None}
        kind, status = random.choice(["good", "failed"]), random.choice(["approved", "declined"])
        logged_in, answered = paid - 2 * SECOND, paid + 3 * SECOND // 10
        login = {"id": name, "user": account, "kind": kind, "ip": "ip", "at": iso(logged_in)}
        answer = {"payment": name, "at": iso(answered), "status": status}
        events += [
            (logged_in, "logins", login),
            (paid, "t", payment),
            (answered, "answers", answer),
        ]
    return sorted(events, key=lambda event: event[0])


def measure(folder: Path, broker: str) -> float:
    kafka = {"bootstrap_servers": broker, "topic": "payments"}
    config = config_for(folder, kafka, activity={"lag": LAG}, serving={"port": free_port()})
    path, topics = folder / "config.yaml", story(range(4))
    names = {"t": "payments"} | {stream.name: stream.topic for stream in config.streams}
    ensure_topics(config.kafka.access(), config.topics, 1)
    for name, topic in names.items():
        send(config, topics[name], topic=topic)
    served, logs = {}, StoreLogs(open_store(config.store))
    with ExitStack() as stack:
        trainer = stack.enter_context(running_trainer(path))
        await_that(lambda: logs.commits.refresh().progress.windows >= 2, trainer)
        log = folder / "serve.log"
        stack.enter_context(
            running("-m", "streamtrain", "serve", "-c", path, log=log, ready='"listening"')
        )
        client = Client(f"127.0.0.1:{config.serving.port}")
        producers = {
            n: stack.enter_context(Producer(config.kafka.access(), t)) for n, t in names.items()
        }
        for due, name, event in live_events(now() + SECOND):
            time.sleep(max(due - now(), 0) / SECOND)
            if name == "t":
                columns = client.post("/predict?columns=true", event)[1]["columns"]
                served[event["payment_id"]] = np.array([*columns.values()], float)
            producers[name].send(json.dumps(event).encode())
            topics[name].append(event)
    with pytest.MonkeyPatch.context() as patch:
        expected = backtests_columns(topics, config, patch)
    counted = [*served][WARM_UP_SECONDS * RATE :]
    return float(np.mean([np.allclose(served[n], expected[n], 1e-4, 1e-3, True) for n in counted]))


if __name__ == "__main__":
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    with (
        tempfile.TemporaryDirectory() as scratch,
        embedded_broker(Path(scratch, "kafka"), free_port()) as kafka,
        Figures("three_topics") as figures,
    ):
        share = measure(Path(scratch, "job"), kafka.address)
        figures.compare(
            "Share of requests with all of a backtest's columns", {f"a lag of {LAG}": [share]}
        )
