"""Drives the real trainer against the shared broker and Spark session."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from benchmarks.stores import window_commits
from connectors.kafka.admin import ensure_topics
from connectors.kafka.producer import Producer
from streamtrain.store.backends import open_store
from streamtrain.store.logs import StoreLogs
from streamtrain.trainer.loop import Trainer

PATIENCE_SECONDS = 180
TWO_WORKERS = {"engine": "xgboost4j", "params": {"num_workers": 2}}
"""A config's training section. By default, the stream fits windows this small on one worker."""


def send(config, records, partitions=None, topic=None):
    """Dicts go as JSON; bytes and None go as they are."""
    kafka = config.kafka
    ensure_topics(kafka.access(), config.topics, partitions)
    with Producer(kafka.access(), topic or kafka.topic) as producer:
        for record in records:
            payload = json.dumps(record).encode() if isinstance(record, dict) else record
            producer.send(payload, key=None if payload else b"deleted")


def train(config, spark, stop=None, once=True):
    trainer = Trainer(config, StoreLogs(open_store(config.store)))
    trainer.run(spark, stop or threading.Event(), once)
    return trainer


@contextmanager
def training(config, spark):
    """Yields the future of a trainer that runs until the block ends."""
    stop = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(train, config, spark, stop, once=False)
        try:
            yield running
        finally:
            stop.set()


def wait_until(is_done, running=None):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not is_done():
        if running is not None and running.done():
            running.result()
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)


def commits(config):
    return [commit for _, commit in window_commits(open_store(config.store))]


def booster_checksums(config):
    return [commit.version.model.booster.sha256 for commit in commits(config) if commit.version]
