"""How long the console's pages take with 10 million payments kept, beside 100,000.

python -m benchmarks.console [FOLDER]

The stores are filled through the trainer's own code, without Spark. FOLDER keeps them for a rerun.
"""

import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from html import unescape
from pathlib import Path
from urllib.request import urlopen

import duckdb
import numpy as np
import pyarrow as pa
import structlog

from benchmarks.results import Figures
from connectors.ports import free_port
from connectors.processes import child_process
from streamtrain.config.loading import load_config
from streamtrain.decisions.rule_files import WrittenRule, checked_rules
from streamtrain.ingest.landing import ingest_entry, land_through_the_door
from streamtrain.records.hashing import KeyHasher
from streamtrain.records.tables import TIME
from streamtrain.records.times import DAY, HOUR, SECOND, now
from streamtrain.store.backends import open_store
from streamtrain.store.commits.actions import RulesApplied
from streamtrain.store.logs import StoreLogs
from tests.commands import COMMAND
from tests.features.story import ANSWERS, LOGINS
from tests.payments import FIRST_HOUR, LENIENT
from tests.rig import Rig
from tests.services import fetched
from tests.streaming import wait_until

SIZES = {"100,000 payments": 100_000, "10 million payments": 10_000_000}
HOURS, WINDOW_HOURS, PAGES_OF_A_KIND = 30 * 24, 6, 20
PAYMENTS_AN_ACCOUNT, HOT_SHARE, FRAUD_SHARE = 25, 0.2, 0.005
SETTINGS = {
    "kafka": {"label_topic": "disputes"},
    "schema": {
        "features": ["amount", "risk"],
        "categorical": [],
        "amount": "amount",
        "entities": {"account": ["account"], "device": ["device"], "merchant": ["merchant"]},
    },
    "streams": [ANSWERS, LOGINS],
    "activity": {
        "aggregates": [
            {
                "name": "declines_1h",
                "stream": "answers",
                "by": ["account", "merchant"],
                "where": 'status == "declined"',
                "op": "count",
                "over": "1h",
            }
        ]
    },
    "window": {"size": f"{WINDOW_HOURS}h", "label_delay": "6h", "label_horizon": "45d"},
    "training": {"reservoir_rows": 5000, "cold": {"num_round": 100}, "warm": {"num_round": 20}},
    "gate": LENIENT,
    "retention": {"versions": "45d"},
}
_JSON = {
    "t": "select {payment_id: id, time: iso, amount: amount, risk: risk, account: 'a' || account,"
    " device: 'd' || device, merchant: 'm' || merchant} from hour",
    "answers": "select {payment: id, 'at': iso,"
    " status: if(is_declined, 'declined', 'approved')} from hour",
    "logins": "select {id: 'l' || id, 'at': iso, 'user': 'a' || account} from hour where has_login",
    "disputes": "select {payment_id: id, reported_at: later, fraud: 1} from hour where is_fraud",
}


def hour_of(hour: int, payments: int) -> pa.Table:
    """The merchant m0 has a fifth of them."""
    random, count = np.random.default_rng(hour), -(-payments // HOURS)
    accounts = random.integers(payments // PAYMENTS_AN_ACCOUNT, size=count)
    is_fraud = random.random(count) < FRAUD_SHARE
    times = FIRST_HOUR + hour * HOUR + np.arange(count) * (HOUR // count)
    return pa.table(
        {
            "id": [f"p{hour}-{at}" for at in range(count)],
            "iso": np.datetime_as_string(times.astype("M8[us]")),
            "later": np.datetime_as_string((times + HOUR - SECOND).astype("M8[us]")),
            "amount": random.lognormal(3, 1, count).round(2),
            "risk": (random.normal(size=count) + 2 * is_fraud).round(3),
            "account": accounts,
            "device": 2 * accounts + random.integers(2, size=count),
            "merchant": random.integers(1, 5000, count) * (random.random(count) > HOT_SHARE),
            "is_fraud": is_fraud,
            "is_declined": random.random(count) < 0.05,
            "has_login": random.random(count) < 0.2,
        }
    )


def land(rig: Rig, topic: str, hour: pa.Table) -> None:
    query = f"select to_json(record)::varchar from ({_JSON[topic]}) as sent(record)"
    values = duckdb.connect().register("hour", hour).sql(query).to_arrow_table().column(0)
    if not (count := len(values)):
        return
    first = rig.logs.ingest.state.progress(topic).offsets.get(0, 0)
    sent = {
        "topic": pa.repeat(topic, count),
        "partition": np.zeros(count, np.int32),
        "offset": first + np.arange(count),
        "timestamp": pa.array(np.full(count, now()), TIME),
        "value": values.combine_chunks().cast(pa.binary()),
    }

    def write(door):
        writer = rig.writer.through(door)
        landed = writer.write(writer.parse(pa.record_batch(sent)))
        assert not landed.dead_letters
        return ingest_entry("t", {topic: None}, {topic: {0: (first, first + count)}}, [landed])

    land_through_the_door(rig.logs, write)


def fill(folder: Path, payments: int) -> None:
    rig = Rig(folder, **SETTINGS)
    for hour in range(HOURS):
        if hour == HOURS - 8 * DAY // HOUR:
            rule = WrittenRule("risky", "risk > 2.5", "review")
            rig.act(RulesApplied(checked_rules([rule], rig.config)))
        rows = hour_of(hour, payments)
        for topic in _JSON:
            land(rig, topic, rows)
        if hour % WINDOW_HOURS == 0 or hour == HOURS - 1:
            rig.work()
    assert sum(listed.rows for listed in rig.logs.ingest.state.catalog.rows) >= payments
    (folder / "filled").touch()


def pages_of(folder: Path, payments: int) -> dict[str, list[str]]:
    """Payments and accounts are drawn at random, so that no page finds another's reads cached."""
    config = load_config(folder / "config.yaml", {})
    hasher = KeyHasher(StoreLogs(open_store(config.store)).require_secret())
    random = np.random.default_rng(0)
    hours = [hour_of(hour, payments) for hour in random.integers(HOURS, size=PAGES_OF_A_KIND)]
    rows = [hour.to_pylist() for hour in hours]
    usual = [own[random.integers(len(own))] for own in rows]
    at_the_hot = [next(row for row in own if row["merchant"] == 0) for own in rows]
    latest = hour_of(HOURS - 1, payments).to_pylist()[-PAGES_OF_A_KIND:]

    def key(entity: str, text: str) -> str:
        return f"/keys/{entity}/{hasher.of_key([text]):016x}"

    hot = key("merchant", "m0")
    times = FIRST_HOUR + random.integers(HOURS * HOUR, size=PAGES_OF_A_KIND)
    return {
        "A payment": [f"/payment?id={row['id']}" for row in usual],
        "A payment at the hot merchant": [f"/payment?id={row['id']}" for row in at_the_hot],
        "One of the latest payments": [f"/payment?id={row['id']}" for row in latest],
        "An account": [key("account", f"a{row['account']}") for row in usual],
        "A merchant": [key("merchant", f"m{row['merchant'] or 1}") for row in usual],
        "The hot merchant": [hot] * PAGES_OF_A_KIND,
        "The hot merchant's older events": [f"{hot}?before={each}" for each in times],
        "The review queue": [f"/reviews?page={1 + at % 2}" for at in range(PAGES_OF_A_KIND)],
        "The overview": ["/"] * 3,
    }


def seconds_for(url: str) -> float:
    began = time.perf_counter()
    with urlopen(url, timeout=120) as reply:
        page = unescape(reply.read().decode())
    seconds = time.perf_counter() - began
    assert "<table" in page
    assert "no longer kept</span>" not in page
    assert "cannot be worked out" not in page or "no version that is kept" in page
    return seconds


def main(folder: Path) -> None:
    for payments in SIZES.values():
        if not (folder / str(payments) / "filled").exists():
            fill(folder / str(payments), payments)
    seconds = defaultdict(dict)
    with ExitStack() as stack, Figures("console") as figures:
        for name, payments in SIZES.items():
            own, port = folder / str(payments), free_port()
            pages = pages_of(own, payments)
            command = [*COMMAND, "console", "-c", str(own / "config.yaml"), "--port", str(port)]
            stack.enter_context(child_process(command, own / "console.log", 5))
            url, began = f"http://127.0.0.1:{port}", time.monotonic()
            wait_until(lambda own=own: "read ahead" in (own / "console.log").read_text())
            assert fetched(f"{url}/healthz")
            seconds["Starting and reading ahead"][name] = [time.monotonic() - began]
            for kind, paths in pages.items():
                seconds[kind][name] = [seconds_for(url + path) for path in paths]
        for kind, runs in seconds.items():
            figures.compare(f"{kind}, in seconds", runs)


if __name__ == "__main__":
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch).resolve())
