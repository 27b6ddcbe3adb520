"""A checkout: it has each simulated payment scored, sends it to Kafka, and counts both.

It never retries a request. Port 8000 gives the counts. /stop ends the payments first, and /burst
first sends a backlog that no server is asked about.
"""

import itertools
import json
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.request import urlopen

from connectors.kafka.admin import ensure_topics
from connectors.kafka.producer import Producer
from streamtrain import load_config
from streamtrain.demo import simulator

PAYMENTS_A_SECOND, TIMEOUT_SECONDS = 40, 10
BURST_PAYMENTS, BURST_TERMINAL = 90_000, "burst"
TOPICS = {"payments": "payments", "labels": "chargebacks", "events": "answers"}
SERVER = sys.argv[1]

config = load_config("/etc/streamtrain/config.yaml")
access = config.require_kafka().access()
# Half of the requests share a connection that is kept open, as a client's pool would.
kept_open = HTTPConnection(SERVER, timeout=TIMEOUT_SECONDS)
counts: Counter[str] = Counter(payments=0, labels=0, events=0, answered=0, version=0)
counting = threading.Lock()
failures: list[str] = []
stop = threading.Event()
# A request to a Service with no ready pod can leave a conntrack entry with no NAT, which fails the
# next connection from the same port. So those requests use ports that the kernel never picks.
ports_before_an_answer = itertools.count(10_000)


def simulated(prefix: str) -> Iterator[simulator.Payment]:
    """Without end. Each has its `fraud` and `status`, and no time yet."""
    for batch in itertools.count():
        payments = simulator.simulate_hour(0, 1000, simulator.STOLEN_CARDS, seed=batch)
        payments = simulator.with_statuses(simulator.at_terminals(payments, 0, batch), batch)
        for at, payment in enumerate(payments):
            yield payment | {"payment_id": f"{prefix}{batch}-{at}"}


def made_now(story: simulator.Payment) -> simulator.Payment:
    """The payment as the checkout knows it."""
    known = {name: value for name, value in story.items() if name not in ("fraud", "status")}
    return known | {"time": datetime.now(UTC).isoformat()}


@contextmanager
def open_producers() -> Iterator[dict[str, Producer]]:
    with ExitStack() as stack:
        yield {kind: stack.enter_context(Producer(access, topic)) for kind, topic in TOPICS.items()}


def send(
    producers: dict[str, Producer], payment: simulator.Payment, story: simulator.Payment
) -> None:
    named = {name: payment[name] for name in ("payment_id", "time")}
    records = {"payments": payment, "events": named | {"status": story["status"]}}
    if story["fraud"]:
        records["labels"] = named | {"fraud": 1, "reported_at": named["time"]}
    for kind, record in records.items():
        producers[kind].send(json.dumps(record).encode())
        with counting:
            counts[kind] += 1


def new_connection() -> HTTPConnection:
    source = None if counts["answered"] else ("", next(ports_before_an_answer))
    return HTTPConnection(SERVER, timeout=TIMEOUT_SECONDS, source_address=source)


def score(payment: simulator.Payment, is_pooled: bool) -> None:
    connection = kept_open if is_pooled else new_connection()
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
    ensure_topics(access, config.topics)
    with open_producers() as producers:
        for number, story in enumerate(simulated("p")):
            began, payment = time.monotonic(), made_now(story)
            if counts["answered"] or number % PAYMENTS_A_SECOND == 0:
                score(payment, is_pooled=counts["answered"] > 0 and number % 2 == 0)
            send(producers, payment, story)
            if stop.wait(began + 1 / PAYMENTS_A_SECOND - time.monotonic()):
                return


def burst() -> None:
    """One in a hundred is declined at a terminal that has no other payments."""
    with open_producers() as producers:
        for number, story in enumerate(itertools.islice(simulated("b"), BURST_PAYMENTS)):
            if number % 100 == 0:
                story |= {"terminal": BURST_TERMINAL, "status": "declined"}
                counts["burst_declines"] += 1
            send(producers, made_now(story), story)


def burst_declines() -> dict[str, object]:
    payment = made_now(next(simulated("asked"))) | {"terminal": BURST_TERMINAL}
    url = f"http://{SERVER}/predict?columns=true"
    with urlopen(url, json.dumps(payment).encode(), TIMEOUT_SECONDS) as reply:
        columns = json.load(reply)["columns"]
    return {"sent": counts["burst_declines"], "counted": columns["activity.terminal.declines_1d"]}


class Counts(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path == "/burst":
            burst()
        elif self.path == "/stop":
            stop.set()
            paying.join()
            time.sleep(3)  # for the servers' last decisions
        is_asked = self.path == "/burst-declines"
        answer = burst_declines() if is_asked else {**counts, "failures": failures}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())


paying = threading.Thread(target=pay, daemon=True)
paying.start()
HTTPServer(("127.0.0.1", 8000), Counts).serve_forever()
