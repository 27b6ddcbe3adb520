"""A checkout: it has each simulated payment scored, sends it to Kafka, and counts both.

It never retries a request. Port 8000 gives the counts, and /stop ends the payments first.
"""

import itertools
import json
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack
from datetime import UTC, datetime
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, HTTPServer

from connectors.kafka.admin import ensure_topics
from connectors.kafka.producer import Producer
from streamtrain import load_config
from streamtrain.demo import simulator

PAYMENTS_A_SECOND, TIMEOUT_SECONDS = 40, 10
# Half of the requests share a connection that is kept open, as a client's pool would.
kept_open = HTTPConnection(sys.argv[1], timeout=TIMEOUT_SECONDS)
counts: Counter[str] = Counter(payments=0, labels=0, events=0, answered=0, version=0)
failures: list[str] = []
stop = threading.Event()


def score(payment: simulator.Payment, is_pooled: bool) -> None:
    connection = kept_open if is_pooled else HTTPConnection(sys.argv[1], timeout=TIMEOUT_SECONDS)
    try:
        connection.request("POST", "/predict", json.dumps(payment))
        reply = connection.getresponse()
        body = reply.read()
        if reply.status != 200:
            raise HTTPException(reply.status, body)
        counts["answered"] += 1
        counts["version"] = max(counts["version"], json.loads(body)["version"])
    except (OSError, HTTPException) as error:
        connection.close()
        # No server is ready before the first version.
        if counts["answered"]:
            failures.append(f"{payment['time']} {error!r}")
    if not is_pooled:
        connection.close()


def pay() -> None:
    config = load_config("/etc/streamtrain/config.yaml")
    access = config.require_kafka().access()
    ensure_topics(access, config.topics)
    with ExitStack() as stack:
        topics = {"payments": "payments", "labels": "chargebacks", "events": "answers"}
        producers = {kind: stack.enter_context(Producer(access, t)) for kind, t in topics.items()}

        def send(kind: str, record: simulator.Payment) -> None:
            producers[kind].send(json.dumps(record).encode())
            counts[kind] += 1

        for batch in itertools.count():
            payments = simulator.simulate_hour(0, 1000, simulator.STOLEN_CARDS, seed=batch)
            payments = simulator.with_statuses(simulator.at_terminals(payments, 0, batch), batch)
            for at, payment in enumerate(payments):
                if stop.wait(1 / PAYMENTS_A_SECOND):
                    return
                named = {"payment_id": f"p{batch}-{at}", "time": datetime.now(UTC).isoformat()}
                is_fraud, status = payment.pop("fraud"), payment.pop("status")
                if counts["answered"] or at % PAYMENTS_A_SECOND == 0:
                    score(payment | named, is_pooled=at % 2 == 0)
                send("payments", payment | named)
                send("events", named | {"status": status})
                if is_fraud:
                    send("labels", named | {"fraud": 1, "reported_at": named["time"]})


class Counts(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path == "/stop":
            stop.set()
            paying.join()
            time.sleep(3)  # for the servers' last decisions
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({**counts, "failures": failures}).encode())


paying = threading.Thread(target=pay, daemon=True)
paying.start()
HTTPServer(("127.0.0.1", 8000), Counts).serve_forever()
