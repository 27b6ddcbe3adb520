"""Our ingest, with validation, beside bare Spark's from_json into Parquet.

python -m benchmarks.ingest
"""

import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from msgspec.json import decode, encode
from pyspark.sql import SparkSession
from pyspark.sql import functions as sql

from benchmarks.results import REPEATS, Figures, write_config
from benchmarks.synthetic import feature_names, matrix_and_labels
from benchmarks.trainers import send_records
from connectors.kafka.broker import embedded_broker
from connectors.ports import free_port
from connectors.spark.session import borrowed_session
from streamtrain.config.loading import load_config
from streamtrain.config.settings import Config
from streamtrain.store.backends import open_store
from streamtrain.store.logs import StoreLogs
from streamtrain.trainer.loop import Trainer

RECORDS, PART = 1_000_000, 100_000
CARDS, MERCHANTS = 200_000, 5000
FEATURES = feature_names(27)  # and an id, a time and a label
GROUPS = {
    name: FEATURES[at:20:4] for at, name in enumerate(("payment", "card", "merchant", "device"))
}
_FAULTS = ({}, {"time": "soon"}, {"id": None}, {"payment": {"f0": "a lot"}})


def payloads(count: int) -> Iterator[bytes]:
    for start in range(0, count, PART):
        matrix, labels = matrix_and_labels(PART, len(FEATURES), seed=start)
        rows = pd.DataFrame(matrix, columns=FEATURES).assign(label=labels.astype(int))
        rows["id"] = [f"p{number}" for number in range(start, start + PART)]
        rows["time"] = pd.to_datetime(1_740_787_200_000 + start + rows.index, unit="ms", utc=True)
        text = rows.to_json(orient="records", lines=True, date_format="iso", double_precision=4)
        yield from text.encode().splitlines()


def nested_payloads(count: int) -> Iterator[bytes]:
    """A tenth have their numbers in quotes, and one in 100 is bad in one of four ways."""
    for at, payload in enumerate(payloads(count)):
        flat = decode(payload)
        record = {name: flat[name] for name in ("id", "time", "label")}
        for group, names in GROUPS.items():
            record[group] = {name: flat[name] for name in names}
            record[group]["kind"] = f"{group}-{at * len(group) % 37}"
        record["card"]["id"] = f"c{at * 7919 % CARDS}"
        record["merchant"]["id"] = f"m{at * 104_729 % MERCHANTS}"
        if at % 10 == 0:
            record["payment"]["f0"] = str(flat["f0"])
        if at % 100 == 1:
            record |= _FAULTS[at // 100 % 4]
        yield encode(record)[: -9 if at % 400 == 1 else None]


def config_for(folder: Path, broker: str, topic: str, has_activity: bool = False) -> Config:
    schema = {"id": "id", "time": "time", "label": "label", "features": FEATURES}
    if "nested" in topic:
        schema["categorical"] = [f"{group}.kind" for group in GROUPS]
        schema["features"] = [f"{g}.{n}" for g, names in GROUPS.items() for n in (*names, "kind")]
    if has_activity:
        schema["entities"] = {"card": ["card.id"], "merchant": ["merchant.id"]}
    kafka = {"bootstrap_servers": broker, "topic": topic}
    return load_config(
        write_config(Path(tempfile.mkdtemp(dir=folder)), schema=schema, kafka=kafka), {}
    )


def ours(spark: SparkSession, config: Config) -> int:
    logs = StoreLogs(open_store(config.store))
    Trainer(config, logs).run(spark, threading.Event(), once=True)
    return sum(logs.ingest.state.counts.values())


def bare(spark: SparkSession, config: Config) -> int:
    """Its Parquet is as ours: Snappy, with no dictionaries. Spark 3.5 always writes statistics."""
    columns = [f"{name} float" for name in FEATURES]
    if "nested" in config.kafka.topic:
        columns = [
            f"{group} struct<{' float, '.join(names)} float, kind string, id string>"
            for group, names in GROUPS.items()
        ]
    fields = ", ".join(["id string, time timestamp, label int", *columns])
    options = {
        "kafka.bootstrap.servers": config.kafka.bootstrap_servers,
        "subscribe": config.kafka.topic,
        "startingOffsets": "earliest",
        # The same client settings as ours.
        "kafka.fetch.max.wait.ms": "20",
        "kafka.max.poll.records": "10000",
        "kafka.receive.buffer.bytes": "-1",
    }
    records = spark.readStream.format("kafka").options(**options).load()
    parsed = records.select(sql.from_json(sql.col("value").cast("string"), fields).alias("r"))
    writer = parsed.select("r.*").writeStream.trigger(availableNow=True)
    writer = writer.option("parquet.enable.dictionary", "false")
    query = writer.option("checkpointLocation", f"{config.store}-query").start(str(config.store))
    query.awaitTermination()
    return sum(progress["numInputRows"] for progress in query.recentProgress)


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as scratch,
        embedded_broker(Path(scratch, "kafka"), free_port()) as kafka,
        borrowed_session(2, log_file=Path(scratch, "spark.log")) as session,
        Figures("ingest") as figures,
    ):
        for topic, count in {
            "warm-up-nested": 3 * PART,
            "flat": RECORDS,
            "nested": RECORDS,
        }.items():
            records = nested_payloads(count) if "nested" in topic else payloads(count)
            send_records(config_for(Path(scratch), kafka.address, topic), records, 2)
            rates = defaultdict(list)
            sides = [("bare Spark", bare, False), ("streamtrain", ours, False)]
            sides += [("with activity published", ours, True)] * ("nested" in topic)
            for name, side, has_activity in sides * REPEATS:
                config = config_for(Path(scratch), kafka.address, topic, has_activity)
                began = time.perf_counter()
                assert side(session, config) == count
                rates[name].append(count / (time.perf_counter() - began))
            if count == RECORDS:
                figures.compare(f"Records a second, of {count:,} {topic} ones", rates)
