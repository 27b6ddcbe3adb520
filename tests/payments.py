"""Simulated payments, and configs for them that train in moments."""

import json
from datetime import datetime, timedelta

import yaml

from streamtrain.config.loading import load_config
from streamtrain.demo.simulator import SCHEMA, START, STOLEN_CARDS, simulate_hour
from streamtrain.records import times
from streamtrain.records.parser import RecordParser
from streamtrain.records.schema import Schema
from streamtrain.records.tables import to_table

HOUR = 3_600_000_000
FIRST_HOUR = int(START.timestamp()) * 1_000_000
PER_HOUR = 600
COSTS = {"fraud": {"fixed": 15, "share": 1.0}, "wrong_decline": {"fixed": 5, "share": 0.02}}
LENIENT = {"tolerance": 9}
"""A gate that passes the poor models of so few rows."""

_SETTINGS = {
    "name": "payments",
    "store": "./state",
    "schema": SCHEMA,
    "window": {"size": "1h"},
    "training": {"engine": "local", "cold": {"num_round": 8}, "warm": {"num_round": 3}},
    "serving": {"port": 0},
    "metrics": {"port": 0},
}


def write_config(folder, **changes):
    """A section in `changes` is laid over the default one, key by key."""
    merged = {
        key: _SETTINGS.get(key, {}) | value if isinstance(value, dict) else value
        for key, value in changes.items()
    }
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "config.yaml"
    path.write_text(yaml.safe_dump(_SETTINGS | merged))
    return path


def make_config(folder, **changes):
    return load_config(write_config(folder, **changes), environ={})


def payments(hours, count=PER_HOUR, thieves=STOLEN_CARDS):
    return [payment for hour in hours for payment in simulate_hour(hour, count, thieves)]


def as_table(records, config):
    schema = Schema.of(config)
    parser = RecordParser(schema)
    return to_table([parser.record(json.dumps(r).encode(), times.now()) for r in records], schema)


def delayed(record, hours):
    """With its label reported so many hours after it."""
    time = datetime.fromisoformat(record["time"]) + timedelta(hours=hours)
    return record | {"reported_at": time.isoformat()}


def write_lines(path, records):
    path.write_text("".join(f"{json.dumps(record)}\n" for record in records))
    return path
